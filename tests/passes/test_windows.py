"""conv, pool, resize and sampling."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators

from graphfix.passes.lower import conv, kernels, pool, resize, roi, sampling, spectral
from graphfix.testing import weights


@st.composite
def windows(draw, dilated=True):
    axes = draw(st.integers(1, 3))
    kernel = [draw(st.integers(1, 3)) for _ in range(axes)]
    attrs = f"strides={[draw(st.integers(1, 3)) for _ in kernel]}"
    if draw(st.integers(0, 3)):
        attrs += f", pads={[draw(st.integers(0, size - 1)) for size in kernel * 2]}"
        if dilated:
            attrs += f", dilations={[draw(st.integers(1, 2)) for _ in kernel]}"
    else:
        side = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER"]))
        attrs = f'strides={[min(size, 2) for size in kernel]}, auto_pad="{side}"'
    return (1, 4, *(draw(st.integers(5, 7)) for _ in kernel)), kernel, attrs


@given(windows(), st.sampled_from([1, 2, 4]))
def test_any_conv(window, group):
    shape, kernel, attrs = window
    fixed(
        conv.give_zero_bias if len(shape) == 4 else [],
        f"y = Conv<group={group}, {attrs}>(x, w)",
        x=shape,
        w=weights(8, 4 // group, *kernel),
    )


@given(windows(), st.sampled_from([1, 2]))
def test_any_conv_transpose(window, group):
    shape, kernel, attrs = window
    fixed(
        [],
        f"y = ConvTranspose<group={group}, {attrs}>(x, w, b)",
        x=shape,
        w=weights(4, 3, *kernel),
        b=weights(3 * group),
    )


def test_weights_computed_at_run_time():
    fixed(conv.conv_as_matmul, "y = Conv<pads=[1,0,1,0], strides=[1,2]>(x, w)", x=(1, 3, 5, 6), w=(1, 3, 3, 2))


def test_unequal_dilations():
    fixed(kernels.conv_in_tiles, "y = Conv<dilations=[2,3]>(x, w)", x=(1, 2, 9, 9), w=weights(3, 2, 3, 2))
    fixed(conv.even_out_dilations, "y = Conv<dilations=[2,3]>(x, w)", x=(1, 2, 9, 9), w=weights(3, 2, 1, 2))


@pytest.mark.parametrize(
    ("rule", "text", "target", "shape", "kernel"),
    [
        (conv.conv_1d_as_2d, "Conv<dilations=[2]>", "vim3", (1, 2, 9), (3, 2, 3)),
        (conv.conv_3d_as_2d, "Conv", "vim3", (1, 2, 4, 4, 4), (3, 2, 2, 3, 2)),
        (conv.spell_out_conv_padding, 'Conv<auto_pad="SAME_LOWER">', "vim3", (1, 2, 5, 5), (3, 2, 2, 2)),
        (conv.repeat_channels_first, "Conv<group=2>", "vim3", (1, 2, 5, 5), (6, 1, 1, 3)),
        (conv.crop_after_conv_transpose, "ConvTranspose<pads=[1,0,1,2]>", "jetson-dla", (1, 2, 5, 5), (2, 3, 3, 3)),
        (conv.conv_transpose_as_conv, "ConvTranspose<strides=[3,2], group=2>", "tpu", (1, 4, 3, 4), (4, 3, 3, 2)),
    ],
)
def test_convolutions_in_another_form(rule, text, target, shape, kernel):
    fixed(rule, f"y = {text}(x, w)", target, x=shape, w=weights(*kernel))


@given(windows(), st.integers(0, 1))
def test_any_max_pool(window, ceil):
    shape, kernel, attrs = window
    fixed([], f"y = MaxPool<kernel_shape={kernel}, ceil_mode={ceil if 'pads' in attrs else 0}, {attrs}>(x)", x=shape)


@given(windows(dilated=False), st.integers(0, 1), st.integers(0, 1))
def test_any_average_pool(window, ceil, counted):
    shape, kernel, attrs = window
    options = f"kernel_shape={kernel}, ceil_mode={ceil if 'pads' in attrs else 0}, count_include_pad={counted}"
    fixed([], f"y = AveragePool<{options}, {attrs}>(x)", x=shape)


def test_the_pools_that_acuity_miscomputes():
    fixed(pool.average_as_conv, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=(1, 2, 5, 5))
    fixed(pool.max_over_shifts, "y = MaxPool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,1,1]>(x)", x=(1, 2, 6, 7))


@pytest.mark.parametrize(
    ("rule", "text", "shape"),
    [
        (pool.global_pool_as_2d, "y = GlobalMaxPool(x)", (1, 2, 3, 4, 5)),
        (pool.lp_pool_as_sum, "y = GlobalLpPool<p=3>(x)", (1, 2, 3, 4)),
        (pool.lp_pool_as_sum, "y = LpPool<kernel_shape=[3,5], strides=[2,2], pads=[1,0,1,2]>(x)", (1, 2, 7, 9)),
        (pool.pool_as_2d, "y = AveragePool<kernel_shape=[2,2,3]>(x)", (1, 2, 3, 4, 5)),
        (pool.drop_unused_indices, "y, i = MaxPool<kernel_shape=[2,2]>(x)", (1, 2, 4, 4)),
        (pool.spell_out_pool_padding, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", (1, 2, 5, 5)),
    ],
)
def test_pools_in_another_form(rule, text, shape):
    fixed(rule, text, outputs=["y"], x=shape)


@given(st.integers(2, 40), st.integers(1, 12), st.integers(1, 3), st.data())
def test_a_long_window_takes_few_steps(kernel, stride, dilation, data):
    pads = [data.draw(st.integers(0, kernel - 1)) for _ in range(2)]
    text = f"y = MaxPool<kernel_shape=[{kernel}], strides=[{stride}], dilations=[{dilation + 1}], pads={pads}>(x)"
    assert operators(fixed(pool.max_over_shifts, text, x=(1, 2, 170)))["Max"] < 2 * kernel.bit_length()


@pytest.mark.parametrize(
    ("rule", "target"), [(pool.average_axis_by_axis, "vim3"), (pool.average_over_shifts, "tda4vm")]
)
@given(st.integers(16, 21), st.integers(1, 6), st.integers(1, 15), st.integers(0, 1), st.integers(0, 1))
def test_a_large_padded_average(rule, target, size, stride, pad, ceil, counted):
    window = f"kernel_shape=[{size},17], strides=[{stride},2], pads=[{pad},0,3,{pad}]"
    text = f"y = AveragePool<{window}, ceil_mode={ceil}, count_include_pad={counted}>(x)"
    fixed(rule, text, target, x=(1, 2, 25, 22))


@given(
    st.sampled_from(
        ['mode="cubic"', 'mode="linear", antialias=1', 'nearest_mode="ceil"', 'nearest_mode="round_prefer_ceil"']
    ),
    st.sampled_from(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]),
    st.lists(st.sampled_from([0.5, 0.7, 1.5, 2.0, 3.0]), min_size=2, max_size=2),
)
def test_any_resize(mode, mapping, scales):
    text = f'y = Resize<{mode}, coordinate_transformation_mode="{mapping}">(x, "", s)'
    fixed(resize.resize_by_its_weights, text, x=(1, 2, 5, 6), s=[1.0, 1.0, *scales])


def test_a_resize_that_crops():
    text = """y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0>(x, r, "", z)"""
    fixed(resize.resize_by_its_weights, text, x=(1, 2, 5, 6), r=[0, 0, 0.3, -0.2, 1, 1, 1.4, 0.8], z=[1, 2, 4, 6])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("options", ['mode="linear"', 'mode="cubic", align_corners=1', 'mode="nearest"'])
def test_grid_sample(padding, options):
    text = f'g = Mul(z, k); y = GridSample<padding_mode="{padding}", {options}>(x, g)'
    fixed(sampling.grid_sample_by_gather, text, x=(2, 3, 4, 5), z=(2, 3, 6, 2), k=1.7)


BOXES = st.lists(st.tuples(*[st.integers(-2, 6)] * 2, *[st.integers(1, 9)] * 2), min_size=1, max_size=3).map(
    lambda boxes: [[x + 0.3, y, x + w, y + h + 0.3] for x, y, w, h in boxes]
)


@given(BOXES, st.sampled_from(["half_pixel", "output_half_pixel"]), st.integers(0, 2))
def test_roi_align_on_constant_boxes(boxes, mapping, ratio):
    options = f'output_height=2, output_width=3, sampling_ratio={ratio}, coordinate_transformation_mode="{mapping}"'
    fixed(roi.roi_align_by_weights, f"y = RoiAlign<{options}>(x, r, i)", x=(1, 2, 8, 9), r=boxes, i=[0] * len(boxes))


def test_deform_conv():
    text = "y = DeformConv<pads=[1,0,1,0], strides=[1,2], offset_group=2>(x, w, o, b, m)"
    operands = {"w": weights(3, 4, 3, 2), "o": (1, 24, 5, 3), "b": weights(3), "m": (1, 12, 5, 3)}
    fixed(sampling.deform_conv_by_gather, text, x=(1, 4, 5, 6), **operands)


@pytest.mark.parametrize(
    ("options", "parts"), [("", 1), ("", 2), ("<onesided=1>", 1), ("<inverse=1>", 2), ("<inverse=1, onesided=1>", 2)]
)
@pytest.mark.parametrize(
    ("rule", "size", "length"),
    [(spectral.dft_as_matmul, 7, 10), (spectral.dft_as_matmul, 12, 9), (spectral.dft_by_factors, 1500, 2048)],
)
def test_dft(rule, size, length, options, parts):
    if "inverse=1, onesided=1" in options:
        size = min(size, length // 2 + 1)
    fixed(rule, f"y = DFT{options}(x, n, a)", x=(1, size, 2, parts), n=length, a=1)


@pytest.mark.parametrize(
    ("rule", "length", "hop"),
    [(spectral.stft_as_conv, 16, 6), (spectral.stft_by_frames, 1024, 300), (spectral.stft_by_frames, 1024, 1100)],
)
def test_stft(rule, length, hop):
    fixed(rule, "y = STFT(x, s, w)", x=(1, length + 3 * hop + 5, 1), s=hop, w=weights(length))
