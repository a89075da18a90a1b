import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import assert_same, fixed, operators, profile, shapes

import graphfix
from graphfix.passes.lower.operands import separate_operands
from graphfix.passes.tune import affine, algebra, engines, fused, hoist, layout, pointwise, strides, subpixel
from graphfix.testing import model, weights

STEPS = st.lists(
    st.sampled_from(["Mul({}, k)", "Add({}, v)", "Sub(v, {})", "Div({}, v)", "BatchNormalization({}, g, b, m, s)"]),
    min_size=1,
    max_size=3,
)
CONSTANTS = {
    "k": 3.0,
    "v": weights(4, 1, 1) + 2,
    "g": weights(4),
    "b": weights(4) + 1,
    "m": weights(4) - 1,
    "s": weights(4) + 2,
}


def run_of(steps):
    return "; ".join(f"t{i + 1} = {step.format(f't{i}')}" for i, step in enumerate(steps))


@given(STEPS, st.sampled_from(["Conv", "ConvTranspose"]), st.sampled_from([1, 2]))
def test_scales_fold_into_the_convolution_before(steps, op, group):
    text = f"t0 = {op}<group={group}>(x, w); {run_of(steps)}"
    result = fixed(affine.fold_into_weights_before, text, x=(1, 4, 5, 5), w=weights(4, 4 // group, 2, 2), **CONSTANTS)
    assert operators(result) == {op: 1}


@given(STEPS, st.sampled_from([1, 2, 4]))
def test_scales_fold_into_the_convolution_after(steps, group):
    text = f"h = Tanh(x); t0 = Mul(h, v); {run_of(steps)}; y = Conv<group={group}>(t{len(steps)}, w)"
    result = fixed(affine.fold_into_weights_after, text, x=(1, 4, 5, 5), w=weights(4, 4 // group, 2, 2), **CONSTANTS)
    assert operators(result) == {"Tanh": 1, "Conv": 1}


def test_a_shift_before_padding_becomes_a_convolution_of_its_own():
    text = "a = Mul(x, k); b = Add(a, v); y = Conv<pads=[1,1,1,1]>(b, w)"
    result = fixed(engines.scale_by_conv, text, x=(1, 4, 48, 48), w=weights(2, 4, 3, 3), k=3.0, v=CONSTANTS["v"])
    assert operators(result) == {"Conv": 2}


def test_forms_that_the_compiler_fuses_keep_their_last_factors():
    text = "a = HardSwish(x); b = Conv(a, w); c = Gelu(b); y = Conv(c, w)"
    assert {"Div": 2, "Mul": 3}.items() <= operators(fixed([], text, x=(1, 4, 3, 3), w=weights(4, 4, 1, 1))).items()
    norm = fixed(fused.square_by_pow, "y = LayerNormalization(x, g, b)", x=(1, 3, 4), g=np.ones(4, "f"), b=weights(4))
    assert [node.op_type for node in norm.graph.node][2::5] == ["Pow", "Mul"]


@pytest.mark.parametrize("shape", [(1, 12, 6), (3, 4, 6), (1, 3, 4, 6)])
def test_a_two_layer_block_keeps_one_layout(shape):
    text = "a = MatMul(x, w); b = Add(a, c); d = Gelu(b); y = MatMul(d, v)"
    rules = [pointwise.biased_product_as_conv, pointwise.product_as_conv, layout.compute_before_transposing]
    found = operators(fixed(rules, text, x=shape, w=weights(6, 9), c=weights(9), v=weights(9, 6)))
    assert (found["Conv"], found["Transpose"]) == (2, 2)


@given(shapes(3, 4, smallest=2), st.data())
def test_transposes_merge_across_a_reshape(shape, data):
    first = data.draw(st.permutations(range(len(shape))))
    turned = [shape[axis] for axis in first]
    joined = [math.prod(turned[:2]), *turned[2:]]
    second = data.draw(st.permutations(range(len(joined))))
    assume(first != sorted(first) and second != sorted(second))
    text = f"a = Transpose<perm={first}>(x); b = Reshape(a, s); y = Transpose<perm={second}>(b)"
    assert operators(fixed(layout.cut_then_transpose_once, text, x=shape, s=joined))["Transpose"] <= 1


def test_packed_projections_are_cut_and_scaled_in_their_weights():
    text = """p = MatMul(x, w); q = Slice(p, i0, i1, a); k = Slice(p, i1, i2, a); s = Mul(q, c)
        t = Transpose<perm=[0,2,1]>(k); y = MatMul(s, t)"""
    constants = {"w": weights(6, 8), "i0": [0], "i1": [4], "i2": [8], "a": [2], "c": 0.3}
    found = operators(fixed(affine.convolve_only_these_filters, text, x=(1, 9, 6), **constants))
    assert not {"Slice", "Mul"} & set(found)


@pytest.mark.parametrize(
    ("rule", "text", "left"),
    [
        (algebra.merge_scales, "a = Mul(x, k); b = Add(a, v); c = Div(b, k); y = Sub(c, v)", {"Mul": 1, "Add": 1}),
        (algebra.add_constants_first, "a = Add(x, v); y = Add(row, a)", {"Add": 1}),
        (algebra.factor_out_gate, "a = Mul(x, z); y = Add(a, x)", {"Add": 1, "Mul": 1}),
    ],
)
def test_small_operands_go_first(rule, text, left):
    constants = {"k": 3.0, "v": weights(4, 1, 1), "row": weights(3, 5)}
    found = operators(fixed(rule, text, x=(1, 4, 3, 5), z=(1, 4, 1, 1), **constants))
    assert found.items() <= left.items()


def test_a_split_moves_before_its_transpose():
    text = "t = Transpose<perm=[0,2,1]>(x); a, b = Split<axis=2, num_outputs=2>(t); y = Mul(a, b)"
    result = fixed(layout.split_by_cuts, text, x=(1, 4, 5))
    assert [node.op_type for node in result.graph.node] == ["Slice", "Slice", "Mul", "Transpose"]


def test_work_is_done_before_a_repeat():
    text = "t = Tile(x, r); n = ReduceL2(t, a); e = Exp(t); y = Concat<axis=2>(n, e)"
    result = fixed(hoist.compute_before_repeating, text, x=(1, 1, 5), r=[1, 4, 1], a=[2])
    assert all(node.input[0] == "x" for node in result.graph.node if node.op_type in ("Exp", "ReduceL2"))


@pytest.mark.parametrize("index", [0, 1])
def test_one_of_two_softmax_values(index):
    result = fixed(
        hoist.one_of_two_by_sigmoid, "s = Softmax<axis=1>(x); y = Gather<axis=1>(s, i)", x=(1, 2, 7), i=index
    )
    assert "Softmax" not in operators(result)


def test_an_activation_moves_next_to_its_convolution():
    text = "c = Conv(x, w); r = Reshape(c, s); y = Relu(r)"
    result = fixed(affine.compute_before_reshaping, text, x=(1, 2, 3, 3), w=weights(4, 2, 1, 1), s=[1, 4, 9])
    assert [node.op_type for node in result.graph.node] == ["Conv", "Relu", "Reshape"]


def test_transposed_parts_are_joined_and_transposed_once():
    text = "a = Transpose<perm=[0,2,1]>(x); b = Transpose<perm=[0,2,1]>(z); y = Concat<axis=2>(a, u, b)"
    result = fixed(layout.concat_before_transposing, text, x=(1, 2, 5), z=(1, 3, 5), u=(1, 5, 1))
    assert operators(result)["Transpose"] == 1


def test_tables_are_stacked_column_by_column():
    text = "a = Concat<axis=2>(x, z); b = Concat<axis=2>(u, v); y = Concat<axis=1>(a, b)"
    fixed(layout.join_rows_before_columns, text, x=(1, 3, 2), z=(1, 3, 5), u=(1, 4, 2), v=(1, 4, 5))


@pytest.mark.parametrize(
    ("rules", "text", "shape", "kernel"),
    [
        (
            [engines.split_wide_depthwise, engines.activate_before_concat],
            "a = Conv<group=200>(x, w, b); y = Relu(a)",
            (1, 200, 6, 6),
            (200, 1, 5, 5),
        ),
        (strides.one_way_stride_by_slice, "y = Conv<strides=[2,1], group=4>(x, w, b)", (1, 4, 8, 5), (4, 1, 3, 3)),
        (engines.give_row_kernel_height, "y = Conv<strides=[2], pads=[1,1]>(x, w, b)", (1, 4, 9), (4, 4, 3)),
        (engines.channel_sum_as_conv, "y = ReduceL2(x, i)", (1, 8, 32, 33), (1,)),
        (engines.channel_sum_as_conv, "y = ReduceSum<keepdims=0>(x, i)", (1, 8, 32, 33), (1,)),
        (engines.channel_sum_as_conv, "t = Transpose<perm=[3,1,0,2]>(x); y = ReduceL2(t, i)", (1, 8, 32, 33), (1,)),
        (
            engines.gate_by_relu6,
            "c = Conv(x, w, b); g = HardSigmoid<alpha=0.9>(c); m = Mul(g, x); y = Conv(m, w, b)",
            (1, 4, 6, 6),
            (4, 4, 1, 1),
        ),
        (engines.add_as_images, "t = Tanh(x); y = Add(t, x)", (1, 70, 64), (1,)),
        (engines.plane_mean_as_conv, "y = GlobalAveragePool(x)", (1, 120, 7, 7), (1,)),
    ],
)
def test_work_moves_onto_the_convolution_cores(rules, text, shape, kernel):
    fixed(rules, text, x=shape, w=weights(*kernel), b=weights(kernel[0]), i=[1])


@given(st.sampled_from([32, 33]), st.sampled_from([33, 34]), st.integers(0, 1))
def test_a_stride_with_few_filters_follows_its_convolution(rows, columns, pad):
    text = f"c = Conv<strides=[2,2], pads={[pad] * 4}>(x, w, b); y = Relu(c)"
    result = fixed(strides.stride_after_conv, text, x=(1, 8, rows, columns), w=weights(8, 8, 3, 3), b=weights(8))
    assert [node.op_type for node in result.graph.node] == ["Conv", "Relu", "Slice"]


@given(shapes(2, 2, 91, 94), shapes(2, 2, 3, 7), st.integers(2, 3), st.sampled_from([1, 3]))
def test_a_stride_with_many_filters_precedes_its_convolution(image, kernel, pad, channels):
    text = f"y = Conv<strides=[2,2], pads={[pad] * 4}>(x, w, b)"
    fixed(strides.stride_before_conv, text, x=(1, channels, *image), w=weights(8, channels, *kernel), b=weights(8))


@given(st.permutations(range(4)))
def test_the_corners_of_a_focus_layer_are_read_at_once(order):
    cuts = "; ".join(f"c{corner} = Slice(x, s{corner}, e, a, two)" for corner in order)
    text = f"{cuts}; c = Concat<axis=1>({', '.join(f'c{corner}' for corner in order)}); y = Conv(c, w)"
    constants = {f"s{corner}": list(divmod(corner, 2)) for corner in order} | {"e": [9, 9], "a": [2, 3], "two": [2, 2]}
    result = fixed(strides.gather_corners_by_conv, text, x=(1, 3, 6, 8), w=weights(5, 12, 3, 3), **constants)
    assert operators(result) == {"Conv": 2}


@given(st.sampled_from([(1, 1), (3, 3), (2, 1)]), st.sampled_from(["", ", b"]), st.sampled_from(["", ", c"]))
def test_two_convolutions_without_an_activation_become_one(kernel, first_bias, second_bias):
    text = f"h = Conv<pads=[1,0,1,1]>(x, w{first_bias}); y = Conv(h, v{second_bias})"
    constants = {"w": weights(6, 3, *kernel), "b": weights(6), "v": weights(4, 6, 1, 1), "c": weights(4)}
    assert operators(fixed(algebra.multiply_weights_first, text, x=(1, 3, 5, 5), **constants)) == {"Conv": 1}


@given(st.sampled_from(["nearest", "linear"]), st.sampled_from(["half_pixel", "align_corners"]), st.permutations("uvz"))
def test_joined_maps_are_mixed_before_their_upsampling(mode, corners, order):
    resize = f'Resize<mode="{mode}", coordinate_transformation_mode="{corners}">'
    text = f'u = {resize}(x, "", s); v = {resize}(t, "", "", n); c = Concat<axis=1>({", ".join(order)})'
    constants = {"s": [1.0, 1, 2, 2], "n": [1, 4, 8, 8], "w": weights(3, 10, 1, 1), "b": weights(3)}
    inputs = {"x": (1, 4, 4, 4), "t": (1, 4, 2, 2), "z": (1, 2, 8, 8)}
    fixed(subpixel.mix_channels_before_upsampling, f"{text}; y = Conv(c, w, b)", **inputs, **constants)


@pytest.mark.parametrize(("before", "fuses"), [("Conv(x, w)", True), ("Tanh(x)", False)])
def test_a_normalization_is_spelt_for_fusing_only_after_a_convolution(before, fuses):
    original = model(f"h = {before}; n = ReduceL2(h, a); y = Div(h, n)", x=(1, 4, 3, 3), w=weights(4, 4, 1, 1), a=[1])
    result = graphfix.run(original, "vim3")
    assert result.ready
    assert_same(original, result.model)
    assert ("Unsqueeze" in operators(result.model)) == fuses


def test_a_convolution_moves_before_its_upsampling():
    text = """u = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s)
        c = Conv<pads=[1,1,1,1]>(u, w, b); y = Relu(c)"""
    rules = [subpixel.convolve_before_upsampling, subpixel.activate_before_rearranging]
    fixed(rules, text, x=(1, 4, 3, 5), s=[1.0, 1, 2, 2], w=weights(2, 4, 3, 3), b=weights(2))


def test_tuning_runs_only_where_a_profile_asks(tmp_path):
    original = model("a = Conv(x, w); y = Mul(a, k)", x=(1, 2, 3, 3), w=weights(2, 2, 1, 1), k=2.0)
    assert "Mul" in operators(graphfix.run(original, profile(tmp_path, "opset = 13")).model)
    assert "Mul" not in operators(graphfix.run(original, profile(tmp_path, 'opset = 13\noptimize = ["affine"]')).model)


def test_a_transposed_flattening_stays_apart_from_the_products_that_share_it():
    text = "t = Transpose<perm=[0, 2, 1]>(x); f = Flatten<axis=0>(t); y = MatMul(f, v); z = MatMul(f, w)"
    result = fixed(separate_operands, text, x=(1, 2, 6), v=weights(12, 4), w=weights(12, 2))
    made_by = {node.output[0]: node.op_type for node in result.graph.node}
    assert [made_by[node.input[0]] for node in result.graph.node if node.op_type in ("MatMul", "Gemm")] == ["Neg"] * 2
