"""Windows and data movement on infinite values, whole numbers, long axes and empty tensors."""

import numpy as np
import onnx
import pytest
from support import fixed, operators, outputs_of, random_feeds

import graphfix
from graphfix.passes.lower import kernels
from graphfix.passes.lower.empty import empty_result_as_constant
from graphfix.testing import model, weights

IMAGE = (1, 2, 18, 20)
BOXES = [[1.2, 0.5, 17, 15], [-9, -7, 5, 6.5], [30, 30, 40, 40]]
CORNERS = 'coordinate_transformation_mode="align_corners"'
ALL_TARGETS = ["vim3", "rk3588", "tda4vm", "jetson", "jetson-dla", "gaudi", "tpu"]

# The targets on which each is rewritten, its text, and its operands.
LOCAL_OPERATORS = {
    "linear": (
        "vim3 rk3588 tda4vm jetson-dla tpu",
        f'Resize<mode="linear", {CORNERS}>(x, "", s)',
        {"s": [1, 1, 1.5, 1.33]},
    ),
    "cubic": ("vim3 rk3588 tda4vm jetson jetson-dla tpu", 'Resize<mode="cubic">(x, "", s)', {"s": [1, 1, 2.0, 0.7]}),
    "antialias": ("vim3 tda4vm gaudi", 'Resize<mode="linear", antialias=1>(x, "", s)', {"s": [1, 1, 0.25, 0.3]}),
    "average": ("vim3 rk3588 tda4vm jetson-dla", "AveragePool<kernel_shape=[17,17], pads=[8,8,8,8]>(x)", {}),
    "small average": ("tda4vm", "AveragePool<kernel_shape=[4,5], strides=[3,3]>(x)", {}),
    "norm": ("vim3 tda4vm gaudi tpu", "LpPool<kernel_shape=[3,3], strides=[2,2]>(x)", {}),
    "dilations": ("vim3", "Conv<dilations=[2,3]>(x, w)", {"w": weights(3, 2, 3, 3)}),
    "dilated transpose": ("vim3 tda4vm jetson-dla", "ConvTranspose<dilations=[2,2]>(x, w)", {"w": weights(2, 3, 2, 2)}),
    "strides": ("tda4vm jetson-dla", "Conv<strides=[2,9]>(x, w)", {"w": weights(3, 2, 3, 10)}),
    "depthwise": ("tda4vm", "Conv<group=2>(x, w)", {"w": weights(2, 1, 4, 6)}),
    "align": (
        "vim3 rk3588 tda4vm jetson-dla tpu",
        "RoiAlign<output_height=4, output_width=3>(x, r, i)",
        {"r": BOXES, "i": [0] * 3},
    ),
    "boxes": ("rk3588 tda4vm tpu", "MaxRoiPool<pooled_shape=[3,3]>(x, r)", {"r": [[0, *box] for box in BOXES]}),
    "grid": ("vim3 gaudi", "GridSample(x, g)", {"g": weights(1, 9, 9, 2) * 3}),
    "nearest grid": ("vim3 gaudi", 'GridSample<mode="nearest">(x, g)', {"g": weights(1, 9, 9, 2) * 3}),
    "fold": ("vim3 jetson tpu", "Col2Im<strides=[2,1]>(x, n, k)", {"x": (1, 6, 12), "n": [7, 5], "k": [3, 2]}),
    "short transform": ("vim3 tpu", "DFT(x, n)", {"x": (1, 12, 1), "n": 8}),
}


def ready(text, target, **tensors):
    original = model(text, opset=21, **tensors)
    result = graphfix.run(original, target)
    assert result.ready, result.blockers
    assert not result.undone
    onnx.checker.check_model(result.model, full_check=True)
    return original, result.model


@pytest.mark.parametrize(
    ("name", "target"), [(name, target) for name, case in LOCAL_OPERATORS.items() for target in case[0].split()]
)
def test_one_value_that_is_not_finite_spoils_only_the_results_that_read_it(name, target):
    _, text, tensors = LOCAL_OPERATORS[name]
    original, result = ready(f"y = {text}", target, **{"x": IMAGE} | tensors)
    feeds = random_feeds(original)
    for place, value in ((0, np.inf), (feeds["x"].size // 3, -np.inf), (-1, np.inf)):
        x = feeds["x"].copy()
        x.flat[place] = value
        (want,), (have,) = outputs_of(original, {"x": x}), outputs_of(result, {"x": x})
        ordinary = np.abs(want) < 1e30
        np.testing.assert_allclose(have[ordinary], want[ordinary], rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_point_that_is_not_a_number_leaves_the_others_right(padding):
    original, result = ready(f'y = GridSample<padding_mode="{padding}">(x, g)', "vim3", x=IMAGE, g=(1, 1, 6, 2))
    feeds = random_feeds(original)
    (want,) = outputs_of(original, feeds)
    feeds["g"][0, 0, :2, 0] = np.nan, np.inf
    (have,) = outputs_of(result, feeds)
    np.testing.assert_allclose(have[..., 2:], want[..., 2:], atol=1e-5)


@pytest.mark.parametrize("target", ["vim3", "rk3588", "tda4vm"])
@pytest.mark.parametrize("size", [5, 7, 17])
def test_a_window_of_ones_averages_to_exactly_one(size, target):
    text = f"a = AveragePool<kernel_shape=[{size},{size}], pads={[size // 2] * 4}>(x); y = Floor(a)"
    _, result = ready(text, target, x=IMAGE)
    assert (outputs_of(result, {"x": np.ones(IMAGE)})[0] == 1).all()


def test_a_sum_of_whole_numbers_stays_whole():
    counts = np.tri(41)[None]
    _, result = ready("y = ReduceSum<keepdims=0>(x, a)", "jetson-dla", x=counts.shape, a=[2])
    assert (outputs_of(result, {"x": counts})[0] == counts.sum(2)).all()


def test_a_half_precision_average_of_large_values_does_not_overflow():
    text, feeds = "y = AveragePool<kernel_shape=[17,17], pads=[8,8,8,8]>(x)", {"x": np.full(IMAGE, 2048)}
    fixed([], text, "rk3588", feeds=feeds, x=("float16", *IMAGE))


@pytest.mark.parametrize(
    ("text", "target", "tensors"),
    [
        ("AveragePool<kernel_shape=[400], strides=[160], pads=[200,200]>(x)", "rk3588", {}),
        ("AveragePool<kernel_shape=[4001], pads=[2000,2000]>(x)", "vim3", {}),
        ("MaxPool<kernel_shape=[1000], dilations=[2], pads=[500,500]>(x)", "vim3", {}),
        ("LpPool<kernel_shape=[400], strides=[160]>(x)", "tpu", {}),
        ('Resize<mode="linear">(x, "", s)', "vim3", {"s": [1, 1, 2.0]}),
        ('Resize<mode="linear">(x, "", s)', "tpu", {"s": [1, 1, 0.37]}),
        ('Resize<mode="cubic">(x, "", s)', "jetson", {"x": (1, 1, 1, 24000), "s": [1, 1, 1, 1.1]}),
        ('Pad<mode="reflect">(x, p)', "tda4vm", {"p": [0, 0, 200, 0, 0, 200]}),
        ("DFT<onesided=1>(x)", "vim3", {"x": (1, 16384, 1)}),
        ("STFT(x, s, w)", "vim3", {"x": (1, 24000, 1), "s": 512, "w": np.hanning(2048).astype("f")}),
        ("Col2Im<strides=[1,512]>(x, n, k)", "vim3", {"x": (1, 2048, 20), "n": [1, 11776], "k": [1, 2048]}),
    ],
)
def test_a_long_signal_needs_no_large_constant(text, target, tensors):
    assert fixed([], f"y = {text}", target, **{"x": (1, 1, 24000)} | tensors).ByteSize() < 2e6


def test_a_long_transform_of_prime_length_stays_and_says_why():
    (blocker,) = graphfix.run(model("y = DFT(x)", x=(1, 4099, 1)), "vim3").blockers
    assert "4099 points would be too large" in blocker.advice


def test_padding_that_has_no_agreed_meaning_stays_and_says_why():
    text = 'y = MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)'
    (blocker,) = graphfix.check(model(text, x=IMAGE), "vim3").blockers[-1:]
    assert "disagree" in blocker.advice


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize(
    ("text", "tensors"),
    [
        ("Conv<dilations=[2,3]>(e, w)", {"w": weights(2, 2, 2, 2)}),
        ("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(e)", {}),
        ('Resize<mode="cubic">(e, "", s)', {"s": [1, 1, 1.5, 1.5]}),
        ("Tile(e, r)", {"r": [2, 1, 2, 1]}),
        ("SpaceToDepth<blocksize=2>(e)", {}),
        ("GatherND(x, i)", {"i": np.zeros((0, 1), np.int64)}),
        ("RoiAlign(x, r, i)", {"r": np.zeros((0, 4), np.float32), "i": np.zeros(0, np.int64)}),
    ],
)
def test_an_empty_result(text, tensors, target):
    text = f"e = Slice(x, z, z); t = {text}; f = Reshape(t, flat); a = Reshape(x, flat); y = Concat<axis=1>(a, f)"
    fixed([], text, target, outputs=["y"], x=(1, 2, 6, 6), z=[0], flat=[1, -1], **tensors)


def test_an_empty_result_is_a_constant():
    text = "e = Slice(x, z, z); t = Tile(e, r); y = Concat<axis=0>(x, t)"
    fixed(empty_result_as_constant, text, x=(1, 4), z=[0], r=[3, 1])


@pytest.mark.parametrize(
    ("taps", "stride", "pads", "groups"),
    [(256, 1, [0, 0], 1), (128, 2, [63, 64], 2), (101, 3, [5, 0], 1), (70, 8, [0, 0], 1)],
)
def test_a_long_filter_is_folded_into_rows_and_spreads_no_inf(taps, stride, pads, groups):
    text = f"y = Conv<strides=[{stride}], pads={pads}, group={groups}>(x, w, b)"
    tensors = {"x": (1, 2, 601), "w": weights(4, 2 // groups, taps), "b": weights(4)}
    result = fixed(kernels.long_kernel_in_rows, text, "rk3588", **tensors)
    assert operators(result)["Conv"] <= 2
    x = weights(1, 2, 601)
    x[0, 0, 300] = np.inf
    (want,), (have,) = (outputs_of(proto, {"x": x}) for proto in (model(text, 21, **tensors), result))
    np.testing.assert_array_equal(np.isfinite(have), np.isfinite(want))
