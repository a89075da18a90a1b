"""Values outside the range of half precision, on a target that computes in it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import fixed, operators, outputs_of

import graphfix
from graphfix.passes.lower import half
from graphfix.testing import assert_rewrites, model, weights

ROW = weights(1, 4, 64)
CONSTANTS = {
    "w": weights(6, 4, 16),
    "b": weights(6),
    "mel": np.abs(weights(49, 8)),
    "gain": weights(49),
    "variance": [6e4] * 6,
    "two": 2.0,
    "floor": 1e-10,
    "last": [-1],
}
SPECTRUM = "c = Conv(x, w, b); p = Pow(c, two); m = MatMul(p, mel); f = Clip(m, floor); y = Log(f)"
# What the samples are multiplied by, the model, and rules that must fire.
RESCALED = {
    "a loud spectrum": (
        2e4,
        SPECTRUM,
        [half.scale_through_product, half.scale_through_power, half.scale_into_logarithm],
    ),
    "a faint spectrum": (
        1e-4,
        "c = Conv(x, w); p = Mul(c, c); e = Add(p, floor); y = Log(e)",
        [half.scale_through_homogeneous],
    ),
    "a root mean square": (
        3e4,
        "c = Conv(x, w); p = Mul(c, c); m = ReduceMean(p, last); r = Sqrt(m); y = Div(c, r)",
        [half.scale_through_quotient],
    ),
    "a residual stream": (
        3e4,
        "c = Conv(x, w, b); r = Relu(c); s = Add(c, r); y = LayerNormalization(s, gain)",
        [half.scale_into_normalization],
    ),
    "a batch normalization": (
        3e4,
        "c = Conv(x, w); y = BatchNormalization(c, b, b, b, variance)",
        [half.scale_through_batch_norm],
    ),
    "a comparison": (1e3, "p = Mul(x, x); i = ArgMax<axis=2>(p); y = Cast<to=1>(i)", []),
}


@np.errstate(over="ignore")
def in_half_precision(proto):
    """The model with each constant and each node's float result rounded to float16."""
    proto = onnx.shape_inference.infer_shapes(proto)
    graph, nodes = proto.graph, []
    floats = {info.name for info in (*graph.value_info, *graph.output) if info.type.tensor_type.elem_type == 1}
    for tensor in graph.initializer:
        if tensor.data_type == 1:
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    for node in graph.node:
        nodes.append(node)
        if (name := node.output[0]) in floats:
            node.output[0] = f"{name} wide"
            nodes.append(helper.make_node("Cast", [f"{name} wide"], [f"{name} half"], to=10))
            nodes.append(helper.make_node("Cast", [f"{name} half"], [name], to=1))
    proto.graph.CopyFrom(helper.make_graph(nodes, "half", graph.input, graph.output, graph.initializer))
    return proto


def share_right(original, candidate, sample):
    (want,), (have,) = outputs_of(original, sample), outputs_of(in_half_precision(candidate), sample)
    return np.isclose(have, want, rtol=0.02, atol=0.02 * np.median(np.abs(want))).mean()


@pytest.mark.parametrize("name", RESCALED)
def test_rescaled_values_survive_half_precision(name):
    level, text, rules = RESCALED[name]
    original, sample = model(text, 19, x=ROW.shape, **CONSTANTS), {"x": ROW * level}
    result = assert_rewrites(rules, original, "rk3588", inputs=[sample, {"x": ROW[..., ::-1] * level / 2}])
    assert result.ready and any("another scale" in note for note in result.notes)
    assert share_right(original, original, sample) < 0.95 < share_right(original, result.model, sample)


def test_silence_keeps_its_floor():
    original = model(SPECTRUM.replace(", b)", ")"), 19, x=ROW.shape, **CONSTANTS)
    result = graphfix.run(original, "rk3588", inputs={"x": ROW * 2e4})
    assert share_right(original, result.model, {"x": ROW * 0}) == 1


def test_the_loudest_sample_counts_wherever_it_is():
    samples = [{"x": ROW * (2e4 if index == 5 else 1 + index)} for index in range(9)]
    original = model("c = Conv(x, w, b); p = Abs(c); e = Add(p, two); y = Log(e)", 19, x=ROW.shape, **CONSTANTS)
    result = graphfix.run(original, "rk3588", inputs=samples)
    assert result.ready and all(share_right(original, result.model, sample) > 0.99 for sample in samples)


@pytest.mark.parametrize(
    "text",
    [
        "n = Neg(x); e = Exp(n); d = Add(e, one); y = Div(one, d)",
        "y = Softmax(x)",
        "a = Add(x, mask); y = Softmax(a)",
        "y = Add(x, mask)",
        "y = BatchNormalization<epsilon=1e-12>(x, tiny, tiny, tiny, tiny)",
    ],
)
def test_harmless_overflow_and_underflow_are_left_alone(text):
    original = model(
        text, 19, x=ROW.shape, one=1.0, tiny=[1e-8] * 4, mask=np.float32(np.arange(64) > 40) * np.float32(-1e9)
    )
    result = graphfix.run(original, "rk3588", inputs={"x": ROW * 30})
    assert result.ready and not result.notes and operators(result.model) == operators(original)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("c = Conv(x, w, b); y = Exp(c)", "half precision ends at 65504"),
        ("c = Conv(x, w, b); p = Mul(c, c); y = Mul(p, p)", "half precision ends at 65504"),
        ("c = Conv(x, w, b); s = Softmax(c); r = Sqrt(s); y = Log(r)", "too small for half precision"),
    ],
)
def test_what_no_scale_cures_is_a_blocker_that_a_split_leaves_to_the_host(text, words):
    original, sample = model(text, 19, x=ROW.shape, **CONSTANTS), {"x": ROW * 4}
    for found in (graphfix.run(original, "rk3588", inputs=sample), graphfix.check(original, "rk3588", inputs=sample)):
        assert found.blockers and all(words in b.reason and "--split" in b.advice for b in found.blockers)
    split = graphfix.run(original, "rk3588", inputs=sample, split=True)
    assert split.ready and np.isfinite(outputs_of(in_half_precision(split.model), sample)).all()
    assert graphfix.run(original, "jetson", inputs=sample).ready


def test_without_its_pass_an_overflow_is_a_blocker():
    original = model(SPECTRUM, 19, x=ROW.shape, **CONSTANTS)
    assert not graphfix.run(original, "rk3588", inputs={"x": ROW * 2e4}, skip=["half"]).ready


@pytest.mark.parametrize("masking", ["Mul(m, big)", "Mul(big, m)", "Mul(m, huge)", "Div(m, tiny)"])
def test_a_mask_s_factor_makes_no_nan(masking):
    text = f"t = {masking}; a = Add(x, t); y = Softmax(a)"
    tensors = {"x": (1, 8), "m": (1, 8), "big": -1e9, "huge": -1e30, "tiny": -1e-9}
    sample = {"x": weights(1, 8), "m": np.float32([np.arange(8) > 4])}
    original, result = model(text, 19, **tensors), fixed(half.scale_in_steps, text, "rk3588", sample, **tensors)
    assert share_right(original, original, sample) == 0 and share_right(original, result, sample) == 1
