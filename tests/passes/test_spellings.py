"""Rules that say the same in other words: each fires on a small model, and the values agree."""

import numpy as np
import pytest
from support import fixed, operators, outputs_of, profile

from graphfix.passes.lower import (
    activations,
    arithmetic,
    constants,
    dtypes,
    logic,
    matmul,
    norms,
    operands,
    quantized,
    reduce,
)
from graphfix.testing import assert_rewrites, model, weights

IMAGE = (1, 2, 3, 4)
FLAGS = "a = Greater(x, k); b = Less(x, z)"
HALVES = np.float32(np.arange(-12, 12) / 2).reshape(IMAGE)
WHOLE = np.arange(-12, 12).reshape(IMAGE)


@pytest.mark.parametrize(
    ("rule", "target", "text"),
    [
        (activations.hard_swish_by_clip, "vim3", "y = HardSwish(x)"),
        (activations.hard_sigmoid_by_clip, "vim3", "y = HardSigmoid<alpha=0.7, beta=0.1>(x)"),
        (activations.leaky_relu_by_relus, "vim3", "y = LeakyRelu<alpha=2.5>(x)"),
        (activations.clip_by_extremes, "tpu", "y = Clip(x, k, two)"),
        (logic.inclusive_comparison, "vim3", "a = GreaterOrEqual(x, k); y = LessOrEqual(x, z)"),
        (logic.parity_by_and, "vim3", f"{FLAGS}; y = Xor(a, b)"),
        (logic.or_by_and, "rk3588", f"{FLAGS}; y = Or(a, b)"),
        (logic.eye_as_constant, "vim3", "m = Flatten<axis=3>(x); e = EyeLike<k=1>(m); y = Add(m, e)"),
        (norms.spell_out_layer_norm, "rk3588", "y = LayerNormalization(x, four)"),
        (norms.layer_norm_by_means, "vim3", "y, mean, inverse = LayerNormalization(x, four)"),
        (norms.instance_norm_as_2d, "vim3", "r = Reshape(x, rows); y = InstanceNormalization(r, pair, pair)"),
        (reduce.keep_reduced_axes, "vim3", "y = ReduceSum<keepdims=0>(x, axes)"),
        (reduce.reduce_by_sum, "tpu", "a = ReduceL1(x, axes); b = ReduceL2(x, axes); c = ReduceSumSquare(x, axes)"),
        (reduce.reduce_by_sum, "tpu", "e = Exp(x); y = ReduceLogSum(e, axes)"),
        (reduce.min_by_max, "tpu", "y = ReduceMin(x, axes)"),
        (matmul.match_matmul_ranks, "vim3", "a = MatMul(x, four); b = MatMul(matrix, x)"),
        (operands.concat_in_stages, "vim3", "y = Concat<axis=1>(x, z, x, x)"),
        (operands.hand_on_through_one_reader, "vim3", "c = Concat<axis=1>(x, image); a = Relu(c); b = Tanh(c)"),
        (operands.lead_with_full_shape, "vim3", "a = Max(four, x); m = ReduceMax(x, axes); b = Min(m, image)"),
        (operands.give_batch_axis, "vim3", "m = Flatten<axis=3>(x); y = MatMul(m, square)"),
        (operands.separate_operands, "vim3", "y = Add(x, x)"),
        (operands.subtract_the_negative, "vim3", "m = MatMul(x, square); a = Add(m, four); b = Tanh(m)"),
        (constants.copy_shared_constants, "vim3", "a = Mul(x, four); b = Add(z, four)"),
        (dtypes.clamp_slice_bounds, "vim3", "y = Slice(x, one, end, one)"),
        (dtypes.skip_lacking_type, "vim3", "a = Cast<to=7>(x); y = Cast<to=1>(a)"),
    ],
)
def test_floats(rule, target, text):
    known = {"x": IMAGE, "z": IMAGE, "k": -1.0, "two": 2.0, "pair": weights(2), "four": weights(4)}
    known |= {"matrix": weights(5, 3), "square": weights(4, 4), "image": weights(*IMAGE)}
    known |= {"axes": [1, -1], "rows": [1, 2, 12], "one": [1], "end": [2**63 - 1]}
    words = set(text.translate(str.maketrans("(),;", "    ")).split())
    feeds = {"x": HALVES, "z": HALVES[..., ::-1]}
    fixed(rule, text, target, feeds, **{name: value for name, value in known.items() if name in words})


@pytest.mark.parametrize(
    ("rule", "target", "text", "dtype"),
    [
        (arithmetic.extreme_by_where, "vim3", "a = Max(x, k); b = Min(x, k)", "int32"),
        (arithmetic.widen_small_integers, "vim3", "y = Mul(x, k)", "uint8"),
        (logic.complement_by_subtracting, "vim3", "y = BitwiseNot(x)", "int32"),
        (logic.inclusive_comparison, "vim3", "y = GreaterOrEqual(x, k)", "int32"),
        (dtypes.narrow_before_arithmetic, "vim3", "m = Mul(x, k); y = Cast<to=6>(m)", "int64"),
    ],
)
def test_integers(rule, target, text, dtype):
    k = np.array([5, -5, 3, 100]).astype(dtype)
    fixed(rule, text, target, {"x": WHOLE.astype(dtype)}, x=(dtype, *IMAGE), k=k)


def lacking(op, folder):
    return profile(folder, f'extends = "jetson"\n[limits.gone]\nops = ["{op}"]\nwhy = "it has none"\nsource = "table"')


@pytest.mark.parametrize("fmod", [0, 1])
def test_a_remainder_of_either_sign(fmod, tmp_path):
    tensors = {"x": ("int64", *IMAGE), "k": [5, -5, 3, 100]}
    text = f"y = Mod<fmod={fmod}>(x, k)"
    fixed(arithmetic.remainder_by_division, text, lacking("Mod", tmp_path), {"x": WHOLE}, **tensors)


def test_a_choice_between_flags(tmp_path):
    original = model("y = Where(c, a, b)", 17, **dict.fromkeys("cab", ("bool", 8)))
    result = assert_rewrites(logic.choose_flags_by_logic, original, lacking("Where", tmp_path))
    c, a, b = np.indices((2, 2, 2)).reshape(3, 8)
    np.testing.assert_array_equal(outputs_of(result.model, {"c": c, "a": a, "b": b})[0], np.where(c, a, b))


@pytest.mark.parametrize(("op", "shape"), [("QLinearMatMul", (4, 3)), ("QLinearConv", (3, 2, 1, 1))])
def test_a_quantized_product(op, shape, tmp_path):
    target = profile(tmp_path, 'extends = "vim3"\nquantizes = false')
    tensors = {"x": ("uint8", *IMAGE), "w": np.uint8(128 + 99 * weights(*shape)), "zero": np.uint8(128)}
    text = f"y = {op}(x, s, zero, w, s, zero, t, zero)"
    fixed(quantized.quantized_product_in_floats, text, target, {"x": WHOLE * 9 + 128}, s=0.0625, t=0.5, **tensors)


def test_a_large_constant_that_the_target_cannot_compute_is_stored():
    text = "a = Add(row, column); c = Erf(a); y = Mul(x, c)"
    tensors = {"x": (600, 600), "row": weights(600), "column": weights(600, 1)}
    assert operators(fixed(constants.store_large_constant, text, "jetson-dla", **tensors)) == {"Mul": 1}
