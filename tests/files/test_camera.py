import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import operators, outputs_of

import graphfix
from graphfix import InputError
from graphfix.files.planes import as_planes
from graphfix.passes.tune import camera
from graphfix.testing import assert_rewrites, model, weights

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
IMAGENET = {"mean": MEAN, "std": STD, "camera": True}
FOLDING = camera.fold_normalization_into_conv


def frames(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def stem(pad=1, stride=1, size=8, channels=3, groups=1):
    text = f"y = Conv<pads = {[pad] * 4}, strides = {[stride] * 2}, group = {groups}>(x, w, b)"
    return model(text, x=(1, channels, size, size), w=weights(12, channels // groups, 3, 3), b=weights(12))


def assert_takes_frames(original, result, frame, mean=MEAN, std=STD, bgr=False, axes=(0, 3, 1, 2)):
    (port,) = result.model.graph.input
    assert port == onnx.helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, frame.shape)
    shape = [dim.dim_value for dim in original.graph.input[0].type.tensor_type.shape.dim]
    fed = ((frame[..., :: -1 if bgr else 1] - np.float32(mean)) / np.float32(std)).transpose(axes).reshape(shape)
    for want, have in zip(outputs_of(original, {"x": fed}), outputs_of(result.model, {"x": frame}), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-4, atol=2e-5 * np.abs(want).max())


@given(
    pad=st.integers(0, 2),
    stride=st.integers(1, 2),
    size=st.sampled_from([7, 64]),
    groups=st.sampled_from([1, 3]),
    bgr=st.booleans(),
    normalization=st.sampled_from([(MEAN, STD), (0, 255), (127.5, 127.5), (MEAN, 1), (255, -255)]),
    target=st.sampled_from(["vim3", "rk3588"]),
)
def test_the_result_is_the_original_fed_the_normalized_frame(pad, stride, size, groups, bgr, normalization, target):
    original, (mean, std) = stem(pad, stride, size, groups=groups), normalization
    result = assert_rewrites([], original, target, mean=mean, std=std, bgr=bgr, camera=True)
    assert result.ready and not operators(result.model).keys() & {"Sub", "Div", "Slice"}
    assert_takes_frames(original, result, frames(1, size, size, 3), mean, std, bgr)


@pytest.mark.parametrize(
    ("original", "options", "convolutions"),
    [
        (stem(pad=0), IMAGENET | {"bgr": True}, 1),
        (stem(pad=1), {"mean": 0, "std": 255, "bgr": True, "camera": True}, 1),
        (stem(pad=1), IMAGENET, 2),
        (stem(pad=1, stride=2, size=64), IMAGENET | {"bgr": True}, 2),  # as many as without a camera
    ],
)
def test_only_a_mean_before_padding_costs_a_node(original, options, convolutions):
    result = assert_rewrites(FOLDING, original, **options)
    assert operators(result.model) == {"Cast": 1, "Transpose": 1, "Conv": convolutions}


@pytest.mark.parametrize("level", [0, 116, 255])
def test_a_flat_frame_undoes_nothing(level):
    frame = np.full((1, 8, 8, 3), level, np.uint8)
    assert_rewrites(FOLDING, stem(), inputs=frame, mean=116, std=STD, camera=True)


def test_a_models_own_scaling_and_layout_fold_too():
    text = "a = Mul(x, s); b = Add(a, t); c = Transpose<perm = [0, 3, 1, 2]>(b); y = Conv(c, w)"
    original = model(text, x=(1, 8, 9, 3), s=2.0, t=[-1.0, -0.5, 0.0], w=weights(4, 3, 3, 3))
    result = assert_rewrites(FOLDING, original, mean=0, std=255, bgr=True, camera=True)
    assert operators(result.model) == {"Cast": 1, "Transpose": 1, "Conv": 1}
    assert_takes_frames(original, result, frames(1, 8, 9, 3), 0, 255, bgr=True, axes=(0, 1, 2, 3))


def test_it_folds_in_a_detector_that_normalizes_single_images():
    text = """i = Gather(x, first); a = Sub(i, m); b = Div(a, s); c = Unsqueeze(b, axes); d = Conv(c, w);
        y, order = TopK(d, k)"""
    per_channel = np.float32([0.2, 0.3, 0.4]).reshape(3, 1, 1)
    original = model(
        text, x=(1, 3, 8, 8), first=0, m=per_channel, s=per_channel, axes=[0], w=weights(4, 3, 3, 3), k=[2]
    )
    result = assert_rewrites(FOLDING, original, mean=0, std=255, camera=True)
    assert [node.op_type for node in result.model.graph.node[:3]] == ["Cast", "Transpose", "Conv"]
    assert_takes_frames(original, result, frames(1, 8, 8, 3), 0, 255)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (MEAN, STD)])
def test_without_a_convolution_to_fold_into_it_is_one(mean, std):
    original = model("y = MaxPool<kernel_shape = [2, 2]>(x)", x=(1, 3, 8, 8))
    result = assert_rewrites(camera.normalize_frames_by_conv, original, mean=mean, std=std, bgr=True, camera=True)
    assert operators(result.model) == {"Cast": 1, "Transpose": 1, "Conv": 1, "MaxPool": 1}
    assert_takes_frames(original, result, frames(1, 8, 8, 3), mean, std, bgr=True)


@pytest.mark.parametrize("pad", [0, 1])
def test_grey_frames(pad):
    original = stem(pad, channels=1)
    result = assert_rewrites(FOLDING, original, mean=33.3, std=78.6, camera=True)
    assert operators(result.model) == {"Cast": 1, "Reshape": 1, "Conv": 1 + pad}
    assert_takes_frames(original, result, frames(1, 8, 8, 1), 33.3, 78.6)


@pytest.mark.parametrize(
    "original",
    [
        model("a = Conv<pads = [1, 1, 1, 1]>(x, w); y = Add(a, x)", x=(1, 3, 8, 8), w=weights(3, 3, 3, 3)),
        model("y = Conv(x, w)", x=(1, 3, 8, 8), w=weights(3, 3, 1, 1)),
        model("y = Tanh(x)", x=(3, 8, 8)),
        model("y = Cast<to = 1>(x)", x=("float16", 1, 3, 8, 8)),
        model("y = Relu(x)", opset=7, x=(1, 3, 8, 8)),
        model(
            "y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) }, else_branch = b () => (float[] q) "
            "{ q = Neg(x) }>",
            x=(1, 3, 8, 8),
            c=True,
        ),
    ],
)
def test_any_reader_of_the_image(original):
    result = graphfix.run(original, "tpu", mean=128, std=64, camera=True)
    assert result.verified and not result.undone
    assert_takes_frames(original, result, frames(1, 8, 8, 3), 128, 64)


def test_rknn_gets_no_cast_of_bytes():
    result = assert_rewrites(camera.read_bytes_by_dequantizing, stem(), "rk3588", **IMAGENET)
    assert result.ready and graphfix.check(result.model, "rk3588").ready


def test_another_size_than_the_declared_one():
    result = graphfix.run(stem(), "vim3", input_shapes=[1, 3, 6, 10], **IMAGENET)
    assert result.ready and outputs_of(result.model, {"x": frames(1, 6, 10, 3)})[0].shape == (1, 12, 6, 10)


def test_normalized_samples_become_their_frames():
    stack = frames(3, 8, 8, 3)
    values = ((stack[..., ::-1] - MEAN) / STD).transpose(0, 3, 1, 2)
    result = graphfix.run(stem(), "vim3", inputs={"x": values}, bgr=True, **IMAGENET)
    np.testing.assert_array_equal([sample["x"][0] for sample in result.reference.samples], stack, strict=True)
    with pytest.raises(InputError, match="Check --mean and --std"):
        graphfix.run(stem(), "vim3", inputs={"x": values}, mean=0, std=255, camera=True)


def test_a_result_compares_with_its_original_by_the_same_options():
    original = stem()
    result = graphfix.run(original, "vim3", **IMAGENET).model
    assert graphfix.compare(original, result, **IMAGENET).equivalent
    assert graphfix.compare(result, original, inputs=frames(2, 8, 8, 3), **IMAGENET).equivalent
    assert not graphfix.compare(original, result, bgr=True, **IMAGENET).equivalent
    assert not graphfix.compare(original, result, mean=MEAN + 1, std=STD, camera=True).equivalent


def test_an_input_of_bytes_needs_no_mean():
    original = model("y = Cast<to = 1>(x)", x=("uint8", 1, 3, 8, 8))
    assert_takes_frames(original, graphfix.run(original, "vim3", camera=True), frames(1, 8, 8, 3), 0, 1)
    with pytest.raises(InputError, match="as they are"):
        graphfix.run(original, "vim3", **IMAGENET)


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("take_mean", [False, True])
def test_a_vendor_can_take_over_the_frames(target, channels, take_mean):
    result = graphfix.run(stem(channels=channels), target, mean=MEAN[:channels], std=STD[:channels], camera=True)
    planes, frame = as_planes(result.parts["npu"], "x", take_mean), frames(1, 8, 8, channels)
    stripped = planes.model.whole()
    onnx.checker.check_model(stripped, full_check=True)
    assert planes.channels_first and operators(stripped) == {"Conv": 1 if take_mean else 2}
    fed = ((frame - planes.mean) / planes.std).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(outputs_of(stripped, {"x": fed}), outputs_of(result.model, {"x": frame}), atol=1e-4)
    assert as_planes(planes.model, "x", take_mean) is None
