"""alternatives, axes, cascade, concat, kernels and slices: the rewrites that tight limits call for."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import fixed, operators, profile, shapes

import graphfix
from graphfix.passes.lower import alternatives, axes, cascade, concat, kernels, rank, roi, select, shuffle, slices
from graphfix.testing import model, weights

small = st.integers(1, 3)


@given(st.sampled_from([[2, 1], [1, 2], [3, 2], [4, 4]]), small, small, st.integers(0, 2), st.sampled_from([1, 2, 4]))
def test_strides(strides, rows, columns, pad, group):
    text = f"y = Conv<strides={strides}, group={group}, pads=[{pad},0,1,{pad}]>(x, w, b)"
    w = weights(4, 4 // group, rows, columns)
    assume(w.size > 4)
    fixed(kernels.strides_into_channels, text, "tda4vm", x=(1, 4, 9, 10), w=w, b=weights(4))


@given(st.sampled_from([(1, 1), (2, 2), (3, 1), (1, 5), (4, 6)]), st.integers(1, 2), st.integers(0, 1))
def test_small_depthwise_kernels(kernel, stride, pad):
    text = f"y = Conv<group=3, strides=[{stride},{stride}], pads=[{pad},0,0,{pad}]>(x, w)"
    fixed([], text, "tda4vm", x=(1, 3, 8, 9), w=weights(3, 1, *kernel))


def test_a_depthwise_kernel_of_one_tap_is_a_product():
    text = "y = Conv<group=3>(x, w, b)"
    result = fixed(kernels.single_tap_as_mul, text, "tda4vm", x=(1, 3, 4, 4), w=weights(3, 1, 1, 1), b=weights(3))
    assert operators(result) == {"Mul": 1, "Add": 1}


def test_a_dilated_depthwise_convolution_with_strides():
    text = "y = Conv<group=2, strides=[2,2], dilations=[2,2], pads=[2,2,2,2]>(x, w)"
    result = fixed(kernels.stride_by_slicing, text, x=(1, 2, 9, 10), w=weights(2, 1, 3, 3))
    assert operators(result) == {"Conv": 1, "Slice": 1}


@pytest.mark.parametrize(
    ("rows", "columns", "pad"), [(8, 1, 0), (8, 2, 1), (9, 9, 4), (15, 4, 2), (13, 15, 3), (1, 8, 0)]
)
def test_large_depthwise_kernels(rows, columns, pad):
    text = f"y = Conv<group=2, pads=[{pad},{pad},0,{pad}]>(x, w, b)"
    fixed(kernels.conv_in_tiles, text, "tda4vm", x=(1, 2, 16, 17), w=weights(2, 1, rows, columns), b=weights(2))


@pytest.mark.parametrize(
    ("dilation", "rule", "count"), [(12, kernels.pad_before_conv, 1), (36, kernels.conv_in_tiles, 9)]
)
def test_wide_dilations_do_not_inflate_the_kernel(dilation, rule, count):
    text = f"y = Conv<dilations={[dilation] * 2}, pads={[dilation] * 4}>(x, w, b)"
    result = fixed(rule, text, "jetson-dla", x=(1, 2, 40, 40), w=weights(3, 2, 3, 3), b=weights(3))
    assert operators(result)["Conv"] == count


def test_padding_wider_than_the_kernel():
    fixed(
        kernels.pad_before_conv, "y = Conv<pads=[2,0,3,1]>(x, w)", "jetson-dla", x=(1, 2, 4, 5), w=weights(3, 2, 2, 2)
    )


@given(st.sampled_from(["tda4vm", "jetson-dla"]), st.integers(9, 14), small, st.data())
def test_large_max_pool(target, size, stride, data):
    pads = [data.draw(st.integers(0, size - 1)) for _ in range(4)]
    text = f"y = MaxPool<kernel_shape=[{size},{size}], strides=[{stride},{stride}], pads={pads}>(x)"
    fixed(cascade.pool_in_stages, text, target, x=(1, 2, 15, 18))


@given(st.sampled_from(["tda4vm", "jetson-dla"]), st.sampled_from([10, 12, 16]), st.integers(0, 20), st.integers(0, 20))
def test_large_average_pool(target, size, more_rows, more_columns):
    text = f"y = AveragePool<kernel_shape=[{size},{size}], strides=[{size},{size}]>(x)"
    fixed(cascade.pool_in_stages, text, target, x=(1, 2, size + more_rows, size + more_columns))


def test_the_pooling_of_yolo_is_a_plain_cascade():
    text = "y = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)"
    assert operators(fixed(cascade.pool_in_stages, text, "tda4vm", x=(1, 2, 20, 20))) == {"MaxPool": 6}


@given(shapes(max_rank=4, smallest=2), st.data())
def test_concat_on_any_axis(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    assume((len(shape), axis) != (4, 1))
    other = tuple(size + (index == axis) for index, size in enumerate(shape))
    fixed(concat.concat_on_another_axis, f"y = Concat<axis={axis}>(x, z, x)", "jetson-dla", x=shape, z=other)


@given(shapes(smallest=2), st.sampled_from(["ArgMax", "ArgMin"]), st.data())
def test_arg_max_on_any_axis(shape, name, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    fixed(axes.run_on_another_axis, f"y = {name}<axis={axis}, keepdims=0>(x)", "tda4vm", x=shape)


@given(shapes(min_rank=2, smallest=2))
def test_gather_on_a_later_axis(shape):
    fixed(axes.run_on_another_axis, "y = Gather<axis=-1>(x, i)", "tda4vm", x=shape, i=("int64", 3))


def test_softmax_on_the_channels_alone(tmp_path):
    target = profile(tmp_path, 'opset = 17\n[limits.a]\nops = ["Softmax"]\nwhen = "axis != 1 or x.rank != 4"')
    fixed(axes.run_on_another_axis, "y = Softmax(x)", target, x=(2, 3, 5))


@given(
    shapes(min_rank=3, smallest=2), st.sampled_from(["ReduceMax", "ReduceMin"]), st.sampled_from([[0], [-1], [0, 2]])
)
def test_extremes_on_any_axes(shape, name, reduced):
    fixed(axes.reduce_on_another_axis, f"y = {name}<keepdims=0>(x, a)", "tda4vm", x=shape, a=reduced)


@given(shapes(min_rank=2, largest=11), st.sampled_from(["ReduceMax", "ReduceMean", "ReduceSum"]), st.data())
def test_reductions_without_reduce(shape, name, data):
    reduced = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1, max_size=2)))
    fixed([] if name == "ReduceSum" else axes.reduce_by_pooling, f"y = {name}(x, a)", "jetson-dla", x=shape, a=reduced)


@given(shapes(smallest=3, largest=8), st.sampled_from([1, 2, 3, -1, -2]), st.integers(0, 2))
def test_any_slice(shape, step, start):
    count = len(shape)
    bounds = {"b": [start or 1] * count, "e": [99 if step > 0 else -99] * count, "s": [step] * count}
    fixed(slices.slice_axis_by_axis, "y = Slice(x, b, e, a, s)", "tda4vm", x=shape, a=list(range(count)), **bounds)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(0, 7, 1), (1000, 1030, 1), (1024, 3072, 1), (5, 9990, 1), (9300, 9999, 1), (900, 2500, 3), (1100, 0, -1)],
)
def test_a_slice_of_a_long_axis(start, end, step, axis, tmp_path):
    target = profile(tmp_path, 'opset = 17\n[limits.a]\nops = ["Slice"]\nwhen = "max(x.shape) > 8192"')
    shape = (1, 9999, 3) if axis == 1 else (1, 3, 9999)
    bounds = {"b": [start], "e": [end], "a": [axis], "s": [step]}
    fixed(slices.slice_long_axis_in_rows, "y = Slice(x, b, e, a, s)", target, x=shape, **bounds)


@given(st.lists(st.integers(-4, 20), min_size=4, max_size=4), small, small, st.sampled_from(["tda4vm", "rk3588"]))
def test_roi_pool_on_any_box(corners, rows, columns, target):
    text = f"y = MaxRoiPool<pooled_shape=[{rows},{columns}]>(x, r)"
    boxes = np.array([[0, *corners], [0, 2, 2, 1 + 2 * columns, 1 + 2 * rows]], np.float32)
    fixed(roi.roi_pool_by_maxima, text, target, x=(1, 2, 12, 14), r=boxes)


def test_a_gather_on_a_target_without_one():
    indices = np.random.default_rng(0).integers(-30, 30, (5, 8))
    fixed(select.gather_by_concat, "y = Gather<axis=1>(x, i)", "jetson-dla", x=(1, 30, 2), i=indices)


def test_a_transpose_of_many_tiny_blocks():
    text = "a = Reshape(x, s); y = Transpose<perm=[0,2,1,3]>(a)"
    fixed(shuffle.transpose_blocks_by_gather, text, "rk3588", x=(1, 6, 4, 4), s=[12, 2, 2, 2])


def test_a_transpose_that_brings_the_last_of_five_axes_forward():
    fixed(rank.transpose_in_steps, "y = Transpose<perm=[4,1,3,2,0]>(x)", "tda4vm", x=(2, 3, 2, 4, 5))


def test_reshape_without_allowzero():
    fixed(shuffle.spell_out_shape, "y = Reshape<allowzero=1>(x, s)", "tda4vm", x=(2, 6), s=[3, 4])


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (alternatives.negate_by_product, "Neg(x)"),
        (alternatives.subtract_by_adding, "Sub(x, z)"),
        (alternatives.divide_by_product, "Div(x, k)"),
        (alternatives.divide_by_product, "Div(x, z)"),
        (alternatives.extreme_by_its_opposite, "Min(x, z)"),
        (alternatives.extreme_by_its_opposite, "Max(x, k)"),
        (alternatives.abs_by_max, "Abs(x)"),
        (alternatives.round_the_other_way, "Floor(x)"),
        (alternatives.round_the_other_way, "Ceil(x)"),
        (alternatives.sign_by_where, "Sign(x)"),
        (alternatives.compare_the_other_way, "Greater(x, z)"),
    ],
)
def test_arithmetic_without_one_operator(rule, text, tmp_path):
    name = text.partition("(")[0]
    target = profile(tmp_path, f'opset = 17\nforbid = ["{name}"]')
    assert name not in operators(fixed(rule, f"y = {text}", target, x=(2, 5), z=(2, 5), k=0.3))


def test_a_constant_divisor_needs_no_reciprocal():
    result = fixed(alternatives.divide_by_product, "y = Div(x, k)", "jetson-dla", x=(1, 3), k=[0.3, 2.0, -7.0])
    assert operators(result) == {"Mul": 1}


def test_small_integers_are_ranked_in_floats():
    text = "best, i = TopK(x, k); v, j = TopK<largest=0>(i, k)"
    fixed(alternatives.count_in_floats, text, "jetson", outputs=["v", "j"], x=(1, 16), k=[6])


def test_flags_are_counted_in_floats():
    fixed(alternatives.count_in_floats, "a = Cast<to=6>(x); y = CumSum(a, k)", "jetson", x=("bool", 2, 5), k=1)


@given(shapes(smallest=2, largest=7), st.sampled_from(["Max", "Min", "Sum"]), st.booleans())
def test_reductions_in_pairs(shape, name, everything):
    text, reduced = f"y = Reduce{name}(x, a)", list(range(len(shape) if everything else 1))
    fixed(axes.reduce_in_pairs, text, "jetson", x=("int32", *shape), a=reduced)


def test_a_sum_in_pairs_saturates_as_the_operator_does():
    feeds = {"x": [[2**31 - 1, 5, 0], [-(2**31), -5, 0], [2**31 - 1, 5, -9]]}
    fixed(axes.reduce_in_pairs, "y = ReduceSum(x, a)", "jetson", feeds, x=("int32", 3, 3), a=[1])


def test_a_product_of_integers_goes_in_pairs_only_if_it_cannot_overflow():
    text = "c = Cast<to=6>(x); f = Add(c, k); y = ReduceProd(f)"
    fixed(axes.reduce_in_pairs, text, "jetson", x=("bool", 1, 7), k=np.int32(2))
    (blocker,) = graphfix.run(model(text, x=("bool", 1, 7), k=np.int32(100)), "jetson").blockers
    assert "may overflow" in blocker.advice
