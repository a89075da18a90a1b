"""conv, pool, resize and sampling."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed

from graphfix.passes.lower import conv, pool, resize, roi, sampling
from graphfix.testing import weights


@st.composite
def windows(draw, dilated=True):
    axes = draw(st.integers(1, 3))
    kernel = [draw(st.integers(1, 3)) for _ in range(axes)]
    attrs = f"strides={[draw(st.integers(1, 3)) for _ in kernel]}"
    if draw(st.integers(0, 3)):
        attrs += f", pads={[draw(st.integers(0, size - 1)) for size in kernel * 2]}"
        attrs += f", dilations={[draw(st.integers(1, 2)) for _ in kernel]}" * dilated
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
    fixed(conv.even_out_dilations, "y = Conv<dilations=[2,3]>(x, w)", x=(1, 2, 9, 9), w=weights(3, 2, 3, 2))


@given(windows(), st.integers(0, 1))
def test_any_max_pool(window, ceil):
    shape, kernel, attrs = window
    fixed([], f"y = MaxPool<kernel_shape={kernel}, ceil_mode={ceil * ('pads' in attrs)}, {attrs}>(x)", x=shape)


@given(windows(dilated=False), st.integers(0, 1), st.integers(0, 1))
def test_any_average_pool(window, ceil, counted):
    shape, kernel, attrs = window
    options = f"kernel_shape={kernel}, ceil_mode={ceil * ('pads' in attrs)}, count_include_pad={counted}"
    fixed([], f"y = AveragePool<{options}, {attrs}>(x)", x=shape)


def test_the_pools_that_acuity_miscomputes():
    fixed(pool.average_as_conv, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=(1, 2, 5, 5))
    fixed(pool.max_over_shifts, "y = MaxPool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,1,1]>(x)", x=(1, 2, 6, 7))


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
    fixed(roi.roi_align_by_matmul, f"y = RoiAlign<{options}>(x, r, i)", x=(1, 2, 8, 9), r=boxes, i=[0] * len(boxes))
