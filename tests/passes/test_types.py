"""mend, fold, dtypes and quantized."""

import numpy as np
import onnx
import pytest
from support import assert_same, fixed, operators, outputs_of, profile

import graphfix
from graphfix.passes.lower import dtypes, quantized
from graphfix.testing import assert_rewrites, model, weights


def test_float_indices_are_mended_and_the_report_says_what_was_checked():
    original = model("f = Abs(x); y = Gather(t, i)", outputs=["y"], x=(1, 3), t=weights(5, 2), i=[0])
    original.graph.node[1].input[1] = "f"
    original.graph.output[0].type.tensor_type.ClearField("shape")
    result = graphfix.run(original, "vim3", inputs={"x": [[0, -4, 2]]})
    assert result.ready and "only from the repair on" in result.comparison.notes[0]
    np.testing.assert_array_equal(outputs_of(result.model, {"x": [[1, 3, -2]]})[0], weights(5, 2)[[[1, 3, 2]]])


def test_random_operators_are_never_folded_or_merged():
    result = graphfix.run(
        model("a = RandomUniformLike(c); b = RandomUniformLike(c); y = Sum(x, a, b)", opset=17, x=(1, 4), c=weights(4)),
        "vim3",
    )
    assert result.verified and operators(result.model)["RandomUniformLike"] == 2


def test_token_inputs_become_int32_and_the_report_says_so():
    original = model("a = Add(x, one); y = Gather(t, a)", x=("int64", 1, 6), one=1, t=weights(9, 4))
    result = graphfix.run(original, "vim3")
    assert result.ready and [(port.name, port.after) for port in result.ports] == [("x", "int32")]
    assert_same(original, result.model)


def test_a_port_stays_int64_if_the_users_sample_needs_it():
    result = graphfix.run(model("y = Cast<to=1>(x)", x=("int64", 1, 2)), "vim3", inputs={"x": [[1 << 40, 1]]})
    assert result.verified and not result.ports and "int64" in result.blockers[0].reason


def test_integers_that_provably_fit_are_narrowed():
    text = "i = ArgMax<axis=2>(x); m = Mul(i, k); y = Add(m, k)"
    result = fixed(dtypes.compute_in_substitute_type, text, x=(1, 3, 9), k=1000)
    assert result.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.INT32


def test_an_inverted_attention_mask():
    fixed(dtypes.offset_in_floats, "a = Sub(one, x); y = Cast<to=1>(a)", x=("int64", 1, 6), one=1)


@pytest.mark.parametrize("target", ["vim3", "tpu"])
def test_an_offset_is_exact_past_2_to_the_24(target):
    original = model("a = Sub(x, k); f = Cast<to=1>(a); y = Sub(f, c)", 17, x=("int64", 1, 4), k=1000, c=2.0**24)
    result = assert_rewrites(dtypes.offset_in_floats, original, target)
    assert result.ready
    assert_same(original, result.model, {"x": [[2**24 + 1, 2**24 + 3, -(2**31), 5]]}, 1e-6)


def test_integers_that_may_overflow_are_not():
    result = graphfix.run(model("m = Mul(x, k); y = Cast<to=1>(m)", x=("int64", 1, 3), k=100000), "vim3")
    assert not result.ready
    assert outputs_of(result.model, {"x": [[1 << 30, 0, 0]]})[0].max() == np.float32(100000 << 30)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_other_floats_become_float32(dtype):
    original = model(
        "a = Conv(x, w); b = Reciprocal(a); y = Tanh(b)", x=(dtype, 1, 2, 4, 4), w=weights(3, 2, 1, 1).astype(dtype)
    )
    result = graphfix.run(original, "vim3")
    assert result.ready and not result.undone and set(operators(result.model)) == {"Conv", "Div", "Tanh"}
    assert {port.after for port in result.ports} == {"float32"}


QDQ = """q = QuantizeLinear(x, s, z); a = DequantizeLinear(q, s, z); w = DequantizeLinear<axis=0>(k, ks)
    y = Conv(a, w)"""
QUANTIZED = {"s": 0.1, "z": np.uint8(3), "k": (weights(2, 3, 1, 1) * 99).astype("int8"), "ks": [0.01, 0.02]}


def test_a_qdq_model_keeps_its_rounding_on_a_target_that_computes_in_floats(tmp_path):
    target = profile(tmp_path, 'extends = "vim3"\nquantizes = false')
    fixed([quantized.quantize_by_rounding, quantized.dequantize_by_scaling], QDQ, target, x=(1, 3, 4, 4), **QUANTIZED)


def test_a_qdq_model_is_named_as_a_blocker_where_the_toolchain_quantizes():
    result = graphfix.run(model(QDQ, opset=21, x=(1, 3, 4, 4), **QUANTIZED), "vim3")
    assert result.verified and [blocker.op for blocker in result.blockers] == ["QuantizeLinear"]
    assert "float model" in result.blockers[0].advice


def doubles(**values):
    return {name: np.array(value, np.float64) for name, value in values.items()}


TIMES = 1_700_000_000 + 10 * np.arange(8, dtype="int32")[None]
ROW = weights(1, 8)


@pytest.mark.parametrize("target", ["vim3", "tpu", "gaudi"])
@pytest.mark.parametrize(
    ("text", "x", "constants"),
    [
        ("b = Sub(a, k)", TIMES, {"k": 1.7e9}),
        ("m = ReduceMean(a); b = Sub(a, m)", TIMES, {}),
        ("m = Mul(a, k); b = Sin(m)", TIMES, {"k": 0.1}),
        ("m = Div(a, k); b = Floor(m)", TIMES, {"k": 60}),
        ("m = Sub(a, k); b = Div(m, s)", 48.137 + ROW / 2000, {"k": 48.137, "s": 0.0005}),
        ("s = Mul(a, a); q = ReduceMean(s); m = ReduceMean(a); n = Mul(m, m); b = Sub(q, n)", ROW + 3000, {}),
        ("e = Exp(a); s = ReduceSum(e); b = Log(s)", ROW + 200, {}),
        ("m = Add(a, k); b = Log(m)", np.abs(ROW) * 1e-8, {"k": 1}),
        ("m = Max(a, k); b = Log(m)", ROW, {"k": 1e-300}),
        ("b = MatMul(a, k)", TIMES[:, :2], {"k": [[1], [-1]]}),
        ("b = ReduceSum(a)", np.float32([[1e8, 1, -1e8]]), {}),
        ("s = Mul(a, a); b = Sqrt(s)", ROW * 1e25, {}),
        ("m = Sub(a, k); b = Reciprocal(m)", 48.137 + ROW / 1000, {"k": 48.137}),
        ("m = Greater(a, k); b = Cast<to=11>(m)", np.float32([[0.1, 0]]), {"k": 0.1}),
    ],
)
def test_float64_that_the_model_needs_stays(text, x, constants, target):
    text = f"a = Cast<to=11>(x); {text}; y = Cast<to=1>(b)"
    original = model(text, 17, x=(x.dtype.name, *x.shape), **doubles(**constants))
    result = graphfix.run(original, target)
    assert not result.undone and any("float32" in blocker.advice for blocker in result.blockers)
    np.testing.assert_allclose(outputs_of(result.model, {"x": x})[0], outputs_of(original, {"x": x})[0], 1e-5)


def test_a_float64_port_stays_if_a_large_offset_comes_off_it():
    original = model("a = Sub(x, start); y = Cast<to=1>(a)", 17, x=("float64", 1, 8), **doubles(start=1.7e9))
    result = graphfix.run(original, "vim3")
    assert not result.ready and not result.ports
    assert_same(original, result.model, {"x": TIMES})


@pytest.mark.parametrize(
    ("text", "x", "constants"),
    [
        ("m = Div(a, k); d = Sub(m, c); b = Div(d, s)", np.uint8([[0, 124, 255]]), {"k": 255, "c": 0.485, "s": 0.229}),
        ("m = Mul(a, k); b = Tanh(m)", ROW, {"k": 0.1}),
        ("m = Mul(a, k); b = Sqrt(m)", TIMES, {"k": 1e-9}),
        ("m = Add(a, k); d = Div(m, c); b = Floor(d)", np.uint8([[0, 6, 13, 255]]), {"k": 1, "c": 7}),
    ],
)
def test_inner_float64_that_does_no_good_goes(text, x, constants):
    text = f"a = Cast<to=11>(x); {text}; y = Cast<to=1>(b)"
    fixed(dtypes.compute_in_substitute_type, text, feeds={"x": x}, x=(x.dtype.name, *x.shape), **doubles(**constants))


@pytest.mark.parametrize("target", ["vim3", "tpu", "gaudi", "jetson"])
@pytest.mark.parametrize(("dtype", "to", "lowest"), [("float64", 11, -1e9), ("float16", 10, -1e4)])
def test_a_masked_attention_block_in_another_float_type(dtype, to, lowest, target):
    text = f"""e = Gather(table, ids); f = Cast<to={to}>(mask); o = Sub(one, f); m = Mul(o, lowest)
        t = Transpose<perm=[0,2,1]>(e); s = MatMul(e, t); a = Add(s, m); c = Add(a, causal); p = Softmax(c)
        v = MatMul(p, e); r = Add(v, e); y = LayerNormalization(r, gain); best = ArgMax<axis=2>(y)"""
    constants = {"table": weights(9, 4), "one": 1, "lowest": lowest, "gain": weights(4)}
    constants["causal"] = np.triu(np.full((5, 5), -1e4), 1) + weights(5, 5)
    constants = {name: np.array(value, dtype) for name, value in constants.items()}
    original = model(text, 17, ["y", "best"], ids=("int64", 1, 5), mask=("int64", 1, 5), **constants)
    result = graphfix.run(original, target)
    assert result.ready and not result.undone, (result.blockers, result.undone)
    feeds = {"ids": [[3, 8, 0, 1, 1]], "mask": [[1, 1, 1, 0, 0]]}
    assert_same(original, result.model, feeds, 2e-4 if dtype == "float64" else 1e-2)


def test_a_negative_input_still_wraps_in_an_unsigned_type():
    original = model("u = Cast<to=12>(x); y = Cast<to=1>(u)", 17, x=("int32", 1, 2))
    result = graphfix.run(original, "vim3")
    assert not result.undone
    assert_same(original, result.model, {"x": [[-1, 1]]})


def test_int32_arithmetic_wraps_as_the_cast_does():
    text = "a = Cast<to=7>(x); m = Mul(a, k); s = ReduceSum(m); y = Cast<to=6>(s)"
    original = model(text, 17, x=("int32", 1, 4), k=1_000_003)
    result = graphfix.run(original, "vim3")
    assert result.ready and not result.undone
    assert_same(original, result.model, {"x": [[2000, 2001, 2002, 2**30]]}, 0)


def test_a_pad_with_int64_axes():
    fixed([], 'y = Pad(x, pads, "", axes)', x=(1, 3, 4), pads=[1, 1], axes=[2])


def test_a_rounding_to_half_precision_stays_if_its_error_is_the_result():
    original = model("h = Cast<to=10>(x); f = Cast<to=1>(h); y = Sub(x, f)", 17, x=(1, 8))
    assert_same(original, graphfix.run(original, "vim3").model, {"x": ROW * 999})


@pytest.mark.parametrize("target", ["vim3", "tpu"])
@pytest.mark.parametrize(
    ("text", "x", "unchanged"),
    [
        ("y = IsInf(f)", [[1, 7e4]], [[False, True]]),
        ("d = Sub(f, f); y = IsNaN(d)", [[1, 7e4]], [[False, True]]),
        ("n = Neg(f); y = Floor(n)", [[1, 2049.5]], [[-1, -2050]]),
    ],
)
def test_a_rounding_to_half_precision_stays_before_a_step(text, x, unchanged, target):
    result = graphfix.run(model(f"h = Cast<to=10>(x); f = Cast<to=1>(h); {text}", 17, x=(1, 2)), target)
    assert not result.undone
    np.testing.assert_array_equal(outputs_of(result.model, {"x": x})[0], unchanged)


@pytest.mark.parametrize(
    ("text", "k"),
    [
        ("a = Sub(x, k)", 1_700_000_000_000),
        ("a = Div(x, k)", 1000),
        ("t = Transpose(x); a = Mod(t, k)", 86_400_000),
        ("a = Greater(x, k)", 1 << 40),
        ("f = Cast<to=11>(x); a = Sub(f, k)", np.float64(1.7e12)),
    ],
)
def test_an_input_stays_int64_if_the_constants_are_those_of_timestamps(text, k):
    original = model(f"{text}; y = Cast<to=1>(a)", 17, x=("int64", 1, 8), k=k)
    result = graphfix.run(original, "vim3")
    assert not result.ready and not result.ports and not result.undone
    assert_same(original, result.model, {"x": TIMES.astype("int64") * 1000}, 0)


@pytest.mark.parametrize(
    ("text", "k"),
    [
        ("a = Equal(x, k)", 250_001),
        ("a = Div(x, k)", 1920),
        ("f = Cast<to=1>(x); a = Mul(f, k)", -1e12),
        ("a = Slice(x, first, k, first)", [2**63 - 1]),
    ],
)
def test_ids_masks_and_indices_still_become_int32(text, k):
    result = graphfix.run(model(f"{text}; y = Cast<to=1>(a)", 17, x=("int64", 1, 8), k=k, first=[1]), "vim3")
    assert [port.after for port in result.ports] == ["int32"]
