"""What --quantize adds: steps that change the float model, and a run that fails if 8 bits ruin it."""

import numpy as np
import onnx
import pytest
from quantize.networks import in_8_bits, normal, samples_for, snr_db, sound_run, two_heads
from support import cli, operators

import graphfix
from graphfix.quantize.inexact import steps
from graphfix.quantize.inexact.changes import Changes
from graphfix.testing import model


def kernels_of(proto):
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    return [stored[node.input[1]] for node in proto.graph.node if node.op_type == "Conv"]


def kept(result):
    return [step.name for step in result.quantization.steps if step.kept]


def coarse_grid():
    """Two large weights that cancel on smooth inputs make the grid coarse for all others."""
    kernels = {"v": normal(0, 16, 4, 3, 3), "w": normal(1, 8, 16, 3, 3)}
    kernels["v"][0, 0, 0, :2] = 30, -30
    return model("a = Conv(x, v); r = Relu(a); y = Conv(r, w)", opset=13, x=(1, 4, 12, 12), **kernels)


def smooth_samples(count, seed=0):
    """Neighbouring pixels are alike, as in a photo."""
    random = np.random.default_rng(seed)
    pictures = random.normal(size=(count, 1, 4, 12, 12)).cumsum(3).cumsum(4) / 60 + random.normal(
        size=(count, 1, 4, 1, 1)
    )
    return [{"x": picture.astype("f")} for picture in pictures]


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
def test_rounded_weights_lie_on_the_grid_that_their_own_extremes_give(target):
    result = sound_run(coarse_grid(), target, smooth_samples(24), quantize=True)
    assert "rounding" in kept(result)
    for kernel in kernels_of(result.model):
        rows = kernel.reshape(len(kernel) if target == "rk3588" else 1, -1)
        levels = 255 * rows / (rows.max(1, keepdims=True, initial=0) - rows.min(1, keepdims=True, initial=0))
        np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)


def test_rounding_helps_in_onnxruntimes_own_8_bits():
    original, samples = coarse_grid(), smooth_samples(24)
    exact, refined = (graphfix.run(original, "vim3", inputs=samples, quantize=flag) for flag in (False, True))
    unseen = [{"x": sample["x"] / 2} for sample in smooth_samples(8, seed=1)]
    before, after = (snr_db(original, in_8_bits(run.model, samples), unseen) for run in (exact, refined))
    assert after > before + 2
    assert refined.inexact and not refined.report()["equivalent"] and refined.quantization.float_outputs
    assert exact.report()["equivalent"] and not exact.quantization.steps


def test_biases_are_corrected_where_no_weights_can_be_rounded():
    kernel = np.abs(normal(0, 8, 2, 2, 2)) / 100
    kernel[0, 0, 0, 0] = 5
    original = model("y = ConvTranspose(x, w)", opset=13, x=(1, 8, 12, 12), w=kernel)
    samples = [{"x": np.concatenate([s["x"][:, :1] / 100, s["x"][:, 1:] + 9], 1)} for s in samples_for(original, 8)]
    result = sound_run(original, "vim3", samples, quantize=True, skip=["subpixel"])
    assert kept(result) and len(result.model.graph.node[0].input) == 3
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(result.model.graph.initializer[0]), kernel)


def rare_peaks(count):
    """What follows a Relu saturates, so its rare high values say nothing."""
    kernels = {"v": np.abs(normal(0, 4, 2, 1, 1)) + 0.5, "w": np.abs(normal(1, 4, 4, 1, 1)) / 4}
    text = "a = Conv(x, v); r = Relu(a); b = Conv(r, w); y = Clip(b, zero, six)"
    original = model(text, opset=13, x=(1, 2, 12, 12), zero=0.0, six=6.0, **kernels)
    samples = samples_for(original, count)
    for sample in samples:
        sample["x"][0, :, 0, 0] = 60
    return original, samples


def test_rare_outliers_are_clipped():
    original, samples = rare_peaks(24)
    result = sound_run(original, "vim3", samples, quantize=True)
    assert "clipping" in kept(result) and operators(result.model) == {"Conv": 2, "Clip": 2}
    assert snr_db(original, in_8_bits(result.model, samples), samples) > 3 + snr_db(
        original, in_8_bits(original, samples), samples
    )


@pytest.mark.parametrize(("count", "tried"), [(3, set()), (8, {"rounding", "refitting", "biases"})])
def test_few_samples_do_less(count, tried):
    original, samples = rare_peaks(count)
    names = {step.name for step in sound_run(original, "vim3", samples, quantize=True).quantization.steps}
    assert names <= tried and bool(names) == bool(tried)


def test_steps_that_do_not_help_are_taken_back_whole(monkeypatch):
    """Each step does its real work, and its weights are then spoilt."""
    make = Changes.make

    def spoil(changes, graph):
        changes.constants = {place: values + 1 for place, values in changes.constants.items()}
        return make(changes, graph)

    monkeypatch.setattr(Changes, "make", spoil)
    original, samples = rare_peaks(24)
    result = graphfix.run(original, "vim3", inputs=samples, quantize=True, skip=["equalize"])
    assert [step.name for step in result.quantization.steps] == ["clipping", "rounding", "refitting", "biases"]
    assert not kept(result) and result.report()["equivalent"]
    assert result.model == graphfix.run(original, "vim3", inputs=samples, skip=["equalize"]).model


def test_a_step_that_is_taken_back_leaves_nothing_for_the_next(monkeypatch):
    original, samples = rare_peaks(24)
    clip = steps.clip_outliers

    def spoilt(*arguments):
        changes = clip(*arguments)
        return Changes({place: values * 9 for place, values in changes.constants.items()}, changes.clipped)

    tried = []
    for clipping in (spoilt, lambda *_: Changes()):
        monkeypatch.setattr(steps, "clip_outliers", clipping)
        tried.append(graphfix.run(original, "vim3", inputs=samples, quantize=True).quantization.steps)
    (first, *later), without = tried
    assert first.name == "clipping" and not first.kept
    assert later and later == without


def test_the_saved_file_is_the_refined_model(tmp_path):
    result = graphfix.run(
        coarse_grid(), "vim3", inputs=smooth_samples(8), quantize=True, output=tmp_path / "first.onnx"
    )
    result.save(tmp_path / "second.onnx")
    assert result.inexact
    assert onnx.load(tmp_path / "first.onnx").graph == onnx.load(tmp_path / "second.onnx").graph == result.model.graph


def test_a_ruined_model_gets_no_binary_and_advice_that_works(tmp_path):
    original = two_heads()
    onnx.save(original, tmp_path / "in.onnx")
    np.savez(tmp_path / "in.npz", x=np.concatenate([sample["x"] for sample in samples_for(original, 8)]))
    command = ["run", "in.onnx", "--target", "vim3", "--inputs", "in.npz", "--binary", "out.tflite"]
    ruined = cli(*command, cwd=tmp_path)
    assert ruined.returncode == 1 and not (tmp_path / "out.tflite").exists()
    assert "8 bits ruin" in ruined.stdout and "--split" in ruined.stdout
    assert cli(*command, "--split", "-o", "out.onnx", cwd=tmp_path).returncode == 0
    assert (tmp_path / "out.tflite").exists()


def test_ruin_fails_only_a_run_that_aims_at_8_bits():
    original = two_heads()
    exact, refined = (
        graphfix.run(original, "vim3", inputs=samples_for(original, 4), quantize=q) for q in (False, True)
    )
    assert exact.ready and exact.float_only and refined.verified and not refined.ready
