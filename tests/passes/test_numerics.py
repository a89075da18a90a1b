"""Lowered arithmetic on the values where formulas break: tails, overflow, large means, NaN and empty tensors."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import operators, outputs_of, profile

import graphfix
from graphfix.passes.lower import (
    activations,
    alternatives,
    arithmetic,
    logic,
    norms,
    quantized,
    recurrent,
    reduce,
)
from graphfix.testing import assert_rewrites, model, weights

MAGNITUDES = np.float32([*np.geomspace(1e-30, 3e38, 300), *np.geomspace(1e-3, 80, 200), 0])
ANYTHING = np.concatenate([MAGNITUDES, -MAGNITUDES])[None]
UNIT = np.float32([*ANYTHING[np.abs(ANYTHING) < 1], 1 - 2**-24, 2**-24 - 1])[None]


def agrees(rules, text, target, feeds, rtol=5e-5, atol=0.0, opset=21, **tensors):
    """The result, which is ready and right on values that graphfix did not see."""
    ports = {name: (values.dtype.name, *values.shape) for name, values in feeds.items()}
    original = model(text, opset, **ports | tensors)
    result = assert_rewrites(rules, original, target)
    assert result.ready, result.blockers
    onnx.checker.check_model(result.model, full_check=True)
    for want, have in zip(outputs_of(original, feeds), outputs_of(result.model, feeds), strict=True):
        assert want.shape == have.shape
        np.testing.assert_allclose(have.astype(float), want.astype(float), rtol, atol)
    return result.model


def advice_for(text, target, opset=21, **tensors):
    result = graphfix.run(model(text, opset, **tensors), target)
    assert not result.ready and not result.undone
    return " ".join(blocker.advice for blocker in result.blockers)


def test_softplus_keeps_its_tail_and_does_not_overflow():
    agrees(activations.softplus_by_log, "y = Softplus(x)", "tda4vm", {"x": ANYTHING}, atol=1e-37)


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize(
    ("rule", "op", "x"),
    [
        (arithmetic.inverse_hyperbolic_by_log, "Asinh", ANYTHING),
        (arithmetic.inverse_hyperbolic_by_log, "Atanh", UNIT),
        (arithmetic.inverse_hyperbolic_by_log, "Acosh", ANYTHING[ANYTHING > 1][None]),
        (arithmetic.inverse_trigonometry_by_series, "Atan", np.append(ANYTHING, np.float32([[np.inf, -np.inf]]), 1)),
        (arithmetic.inverse_trigonometry_by_series, "Asin", UNIT),
        (arithmetic.inverse_trigonometry_by_series, "Acos", UNIT),
        (arithmetic.hyperbolic_by_exp, "Sinh", np.append(ANYTHING, np.float32([[89.3]]), 1)),
        (arithmetic.hyperbolic_by_exp, "Cosh", ANYTHING),
    ],
)
def test_functions_are_right_at_every_magnitude(rule, op, x, target):
    agrees(rule, f"y = {op}(x)", target, {"x": x})


@pytest.mark.parametrize("op", ["Atan", "Asinh"])
def test_no_square_overflows_in_half_precision(op):
    x = np.float16([[-6e4, -300, -1, 1e-3, 0.3, 2, 257, 6e4]])
    lowered = agrees([], f"y = {op}(x)", "rk3588", {"x": x.astype("f")})
    inner = [onnx.ValueInfoProto(name=node.output[0]) for node in lowered.graph.node]
    lowered.graph.output.extend(inner[:-1])
    assert max(np.abs(values).max() for values in outputs_of(lowered, {"x": x})) <= 6e4


def test_cosh_is_never_below_one():
    x = np.float32(np.geomspace(1e-9, 1e-2, 999))[None]
    assert outputs_of(agrees([], "y = Cosh(x)", "vim3", {"x": x}), {"x": x})[0].min() == 1


@pytest.mark.parametrize(("op", "exact"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_the_operators_that_are_made_for_small_values(op, exact):
    x = ANYTHING[(ANYTHING > -1) & (ANYTHING < 80)][None]
    result = assert_rewrites(arithmetic.offset_by_one, model(f"y = {op}(x)", 29, x=x.shape))
    np.testing.assert_allclose(outputs_of(result.model, {"x": x})[0], exact(x), 5e-5)


@pytest.mark.parametrize("target", ["vim3", "rk3588", "tpu"])
@pytest.mark.parametrize(
    ("rule", "op"),
    [
        (logic.nan_by_comparing, "IsNaN"),
        (logic.inf_by_comparing, "IsInf"),
        (logic.inf_by_comparing, "IsInf<detect_positive=0>"),
        (logic.inf_by_comparing, "IsInf<detect_negative=0>"),
    ],
)
def test_nan_and_infinity_are_told_from_numbers(rule, op, target):
    agrees(rule, f"y = {op}(x)", target, {"x": np.float32([[np.nan, np.inf, -np.inf, 0, 1e-45, 3.4e38, -3.4e38, 1]])})


def test_bfloat16_has_nan_too():
    original = model("h = Cast<to=16>(x); y = IsNaN(h)", 21, x=(1, 4))
    steps = graphfix.Stepper(original, "tpu")
    lowered = steps.step("logic").model
    assert operators(lowered)["Greater"] == operators(lowered)["Less"] == 1


def test_a_power_of_a_base_that_may_be_negative_keeps_its_integer_exponent():
    assert "odd exponent" in advice_for("y = Pow(x, n)", "vim3", x=(1, 4), n=("int32", 1, 4))
    feeds = {"x": np.float32([[-1, -2, 0.5, 3]]), "n": np.uint8([[255, 3, 2, 0]])}
    agrees(arithmetic.power_in_one_type, "m = Cast<to=6>(n); y = Pow(x, m)", "vim3", feeds)


def test_a_divisor_whose_reciprocal_overflows_stays():
    assert "overflows" in advice_for("y = Div(x, k)", "jetson-dla", x=(1, 2), k=[1e-40, 2.0])


def test_one_hot_has_positions_past_the_type_of_its_indices():
    text = "i = Cast<to=3>(x); y = OneHot(i, depth, values)"
    result = assert_rewrites(
        logic.one_hot_by_comparing, model(text, 21, x=(1, 2), depth=300, values=[0.0, 1.0]), "rk3588"
    )
    np.testing.assert_array_equal(outputs_of(result.model, {"x": [[5, -1]]})[0], np.eye(300)[[[5, 299]]])


FAR_FROM_ZERO = weights(2, 4, 3, 8) + 3000
NORMS = [
    (norms.layer_norm_by_means, "LayerNormalization<axis=2>(x, s, b)", (3, 8), (2, 3)),
    (norms.group_norm_by_means, "GroupNormalization<num_groups=1>(x, s, b)", (4,), (1, 2, 3)),
]


@pytest.mark.parametrize(("rule", "call", "shape", "axes"), NORMS)
def test_a_norm_of_a_selection_survives_a_large_mean_and_an_empty_result(rule, call, shape, axes):
    text = f"x = Compress<axis=0>(images, keep); y = {call}"
    gain, bias = np.ones(shape, "f"), np.zeros(shape, "f")
    original = model(text, 21, images=FAR_FROM_ZERO.shape, keep=("bool", 2), s=gain, b=bias)
    result = assert_rewrites(rule, original, "jetson").model
    x = FAR_FROM_ZERO.astype(float)
    want = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    np.testing.assert_allclose(outputs_of(result, {"images": x, "keep": [1, 1]})[0], want, atol=2e-3)
    assert outputs_of(result, {"images": x, "keep": [0, 0]})[0].shape == (0, 4, 3, 8)


@pytest.mark.parametrize("target", ["vim3", "rk3588", "tda4vm"])
def test_mean_variance_normalization_survives_a_large_mean(target):
    agrees(norms.standardize_by_means, "y = MeanVarianceNormalization(x)", target, {"x": FAR_FROM_ZERO}, atol=5e-3)


def test_batch_normalization_survives_a_large_mean():
    statistics = {"s": [0.7, 1.3], "b": [0.1, 0.2], "m": [48.137, 11.575], "v": [2e-7, 3e-7]}
    x = np.float32([[48.137, 11.575]]) + weights(64, 2) / 2000
    text = "y = BatchNormalization<epsilon=1e-9>(x, s, b, m, v)"
    agrees(norms.batch_norm_by_scaling, text, "tda4vm", {"x": x.reshape(64, 2, 1, 1, 1, 1)}, atol=1e-4, **statistics)


@pytest.mark.parametrize(
    ("rule", "op"), [(reduce.reduce_by_sum, "ReduceL2"), (norms.lp_norm_by_reducing, "LpNormalization")]
)
def test_a_length_in_half_precision_does_not_overflow(rule, op):
    result = assert_rewrites(rule, model(f"y = {op}(x)", 22, x=("float16", 1, 3)), "tda4vm")
    want = [[500]] if op == "ReduceL2" else [[0.6, 0, -0.8]]
    np.testing.assert_allclose(outputs_of(result.model, {"x": [[300, 0, -400]]})[0], want, 2e-3)


@pytest.mark.parametrize("target", ["vim3", "tda4vm", "tpu"])
def test_a_vector_whose_squares_underflow_is_not_blown_up(target):
    x = np.float32([[0, 0], [1e-30, -1e-30], [3, 4]])
    agrees(norms.lp_norm_by_reducing, "y = LpNormalization(x)", target, {"x": x})


@pytest.mark.parametrize("target", ["rk3588", "tda4vm", "tpu"])
def test_log_sum_exp_beside_masks_and_large_values(target):
    x = np.float32([[1000, 999, -3.4e38], [-1e9, -1e9, -1e9], [-200, -201, -np.inf]])
    agrees(reduce.reduce_by_sum, "y = ReduceLogSumExp(x, axes)", target, {"x": x}, axes=[1])


def test_a_definition_that_overflows_is_not_used_where_the_shape_is_open():
    original = model("a = Compress<axis=0>(x, keep); y = Softplus(a)", 17, x=(2,), keep=("bool", 2))
    result = graphfix.run(original, "tda4vm")
    assert outputs_of(result.model, {"x": [100, 1], "keep": [1, 0]})[0] == [100]


@given(st.integers(1, 9), st.integers(0, 2), st.integers(0, 1), st.integers(0, 1), st.data())
def test_a_running_sum_spreads_a_nan_only_forward(length, axis, exclusive, reverse, data):
    x = np.moveaxis(weights(length, 2, 3), 0, axis).copy()
    x.flat[data.draw(st.integers(0, x.size - 1))] = np.nan
    text = f"a = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis); y = Add(a, z)"
    agrees(reduce.cumulate_in_steps, text, "rk3588", {"x": x, "z": weights(*x.shape)}, atol=1e-6, axis=axis)


@pytest.mark.parametrize("options", ["", "<exclusive=1, reverse=1>"])
def test_a_long_running_sum_stays_small(options):
    x = np.round(weights(1, 8, 48000) * 3)
    result = agrees(reduce.cumulate_in_blocks, f"y = CumSum{options}(x, axis)", "rk3588", {"x": x}, axis=-1)
    assert result.ByteSize() < 100_000


@pytest.mark.parametrize("reverse", [0, 1])
def test_a_running_product_overflows_only_where_the_operator_does(reverse):
    order = -1 if reverse else 1
    original = model(f"y = CumProd<reverse={reverse}>(x, axis)", 26, x=(1, 4), axis=1)
    result = assert_rewrites(reduce.cumulate_in_order, original)
    x = np.float32([[1e-30, 1e30, 1e30, 0]])
    np.testing.assert_array_equal(outputs_of(result.model, {"x": x[:, ::order]})[0][:, ::order], np.cumprod(x, 1))


def test_a_large_triangle_is_not_stored():
    x = weights(1, 1500, 1500)
    x[0, 9, 0] = np.inf
    assert agrees(logic.triangle_by_mask, "y = Trilu(x)", "vim3", {"x": x}).ByteSize() < 100_000


def test_large_integers_are_not_counted_in_floats():
    original = model("y = ArgMax<axis=1>(x)", 17, x=("int32", 1, 2))
    assert outputs_of(graphfix.run(original, "jetson").model, {"x": [[2**24, 2**24 + 1]]})[0] == 1


@pytest.mark.parametrize("depth", [8, 3001])
def test_an_integer_product_is_exact_past_2_to_the_24(depth, tmp_path):
    target = profile(tmp_path, 'extends = "vim3"\nquantizes = false')
    w = np.uint8(200 + 50 * weights(depth, 3))
    x = np.uint8(200 + 50 * weights(1, depth))
    agrees(quantized.integer_product_in_floats, "y = MatMulInteger(x, w)", target, {"x": x}, rtol=0, w=w)


def test_a_sequence_of_no_steps_ends_as_in_onnxruntime():
    text = "y, last, cell = LSTM<hidden_size=2>(x, w, r, b, n, h, h)"
    constants = {"w": weights(1, 8, 3), "r": weights(1, 8, 2), "b": weights(1, 16), "h": weights(1, 2, 2)}
    x = weights(2, 2, 3)
    x[:, 0] = np.nan
    agrees(recurrent.unroll_over_time, text, "vim3", {"x": x, "n": np.int32([0, 2])}, atol=1e-5, **constants)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_sign_of_integers(dtype):
    agrees(alternatives.sign_by_where, "y = Sign(x)", "rk3588", {"x": np.array([[-(2**31), -3, 0, 7]], dtype)})


@given(st.sampled_from([4097, 4099, 5000]), st.integers(0, 2), st.integers(0, 1), st.integers(0, 1))
@settings(max_examples=8)
def test_a_running_sum_in_blocks(length, axis, exclusive, reverse):
    x = np.moveaxis(np.round(weights(length, 2, 2) * 3), 0, axis).copy()
    x.flat[x.size // 3] = np.inf
    text = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    agrees(reduce.cumulate_in_blocks, text, "rk3588", {"x": x}, axis=axis)


@pytest.mark.parametrize("target", ["rk3588", "tda4vm", "tpu"])
def test_a_product_over_axes(target):
    text = "y = ReduceProd<keepdims=0>(x, axes)"
    agrees(reduce.product_by_running_product, text, target, {"x": weights(1, 3, 2, 4) * 3}, axes=[1, -1])


def test_a_mean_rounds_as_onnxruntime_does():
    feeds = {name: np.round(weights(index + 1, 99)[:1] * 9) for index, name in enumerate("abc")}
    agrees(arithmetic.one_pair_at_a_time, "y = Mean(a, b, c)", "vim3", feeds, rtol=0)


@pytest.mark.parametrize("base", [2.0, 3.0, 7.0])
def test_a_whole_power_stays_whole_before_a_floor(base):
    x = np.arange(8, dtype="f")[None]
    agrees(arithmetic.power_of_computed_base, "p = Pow(b, x); y = Floor(p)", "vim3", {"x": x}, rtol=0, b=base)
    assert "a rounding follows" in advice_for("p = Pow(b, x); y = Floor(p)", "tda4vm", x=x.shape, b=base)


@pytest.mark.parametrize("target", ["rk3588", "tda4vm", "gaudi"])
@pytest.mark.parametrize("text", ["y = Asinh(x)", "y = Atanh(x)", "y = Softplus(x)", "y = Pow(ten, x)"])
def test_long_formulas_keep_the_digits_of_half_precision(text, target):
    x = np.linspace(-0.99, 0.99, 200, dtype="f2")[None]
    agrees([], text, target, {"x": x}, 2e-3, ten=np.float16(10))


@pytest.mark.parametrize(
    "text",
    [
        "a = Div(x, k); b = Mul(a, j); y = Floor(b)",
        "a = Div(x, k); y = Mod<fmod=1>(a, j)",
        "a = Div(x, k); y = Round(a)",
        "a = Div(x, k); y = Sin(a)",
    ],
)
def test_a_division_before_a_rounding_or_a_sine_does_not_become_a_product(text):
    original = model(text, 17, x=(1, 64), k=82.0, j=3.0)
    result = graphfix.run(original, "jetson-dla")
    assert not result.undone and any(" follows" in blocker.advice for blocker in result.blockers)
    feeds = {"x": 41 * np.arange(64)[None]}
    np.testing.assert_array_equal(outputs_of(result.model, feeds), outputs_of(original, feeds))


def test_a_reciprocal_before_a_rounding_is_not_merged():
    original = model("a = Reciprocal(x); b = Mul(a, x); y = Floor(b)", 17, x=(1, 64))
    feeds = {"x": np.arange(1, 65)[None]}
    result = graphfix.run(original, "jetson-dla")
    np.testing.assert_array_equal(outputs_of(result.model, feeds), outputs_of(original, feeds))


@pytest.mark.parametrize("power", [-0.5, -1.5, -2.5])
def test_a_negative_half_power_at_minus_zero_and_past_the_range_of_its_product(power, tmp_path):
    target = profile(tmp_path, 'extends = "gaudi"\n[limits.power]\nops = ["Pow"]\nwhen = "True"\nwhy = "a test"')
    x = np.float16([[-0.0, 0, 0.25, 100, 2000]])
    agrees(arithmetic.power_by_products, "y = Pow(x, p)", target, {"x": x}, 2e-3, p=np.float16(power))


@pytest.mark.parametrize("target", ["tpu", "rk3588"])
@pytest.mark.parametrize(
    "text",
    [
        "y = Gelu(x)",
        "y = HardSwish(x)",
        "y = Mean(x, x, x)",
        "y = CumSum(x, last)",
        'y = Resize<mode="cubic">(x, "", scales)',
    ],
)
def test_half_precision_does_not_overflow_on_the_way_to_a_result_that_fits(text, target):
    x = np.float16([[[[-5e4, 5e4, 5e4, -5e4]]]])
    agrees([], text, target, {"x": x}, 2e-3, 0.1, last=3, scales=[1, 1, 1, 1.5])
