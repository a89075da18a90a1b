from dataclasses import replace

import pytest

import graphfix
from graphfix import InputError, jobs
from graphfix.testing import model, weights

RELU, SAMPLES = model("y = Relu(x)", x=(1, 4)), weights(3, 4)


@pytest.fixture
def requests(monkeypatch):
    """What reaches the job. It goes on without the board's files."""
    seen, run = [], jobs.run

    def noting(request):
        seen.append(request)
        return run(replace(request, toolchains=(), binary=None, bundle=None))

    monkeypatch.setattr("graphfix.api.toolchains_for", lambda *_: [])
    monkeypatch.setattr("graphfix.jobs.run", noting)
    return seen


@pytest.mark.parametrize(
    ("target", "options", "quantizes"),
    [
        ("vim3", {}, False),
        ("vim3", {"quantize": True}, True),
        ("vim3", {"binary": "m.tflite"}, True),
        ("rk3588", {"bundle": "out"}, True),
        ("rk3588", {"binary": "m.rknn", "half": True}, False),
    ],
)
def test_an_8_bit_file_implies_quantize(requests, tmp_path, monkeypatch, target, options, quantizes):
    monkeypatch.chdir(tmp_path)
    graphfix.run(RELU, target, inputs=SAMPLES, **options)
    assert requests[0].quantize is quantizes


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("vim3", {"quantize": True}, "Give some with --inputs"),
        ("tpu", {"quantize": True, "inputs": SAMPLES}, "does not compute in 8 bits"),
        ("vim3", {"half": True}, "Leave out --half"),
        ("rk3588", {"half": True, "quantize": True, "inputs": SAMPLES}, "only one"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(target, options, words):
    with pytest.raises(InputError, match=words):
        graphfix.run(RELU, target, **options)


def test_a_shape_needs_a_name_only_among_several_inputs():
    one, two = model("y = Relu(x)", x=(1, None)), model("y = Add(x, z)", x=(1, None), z=(1,))
    assert graphfix.run(one, "vim3", input_shapes=[1, 5]).reference.shapes == {"x": (1, 5)}
    with pytest.raises(InputError, match="The inputs are: x, z"):
        graphfix.run(two, "vim3", input_shapes=[1, 5])


def test_progress_counts_the_inputs():
    steps = []
    graphfix.check(RELU, "vim3", inputs=[SAMPLES, SAMPLES], progress=steps.append)
    assert steps[:2] == ["reading input 1 of 2", "reading input 2 of 2"]
