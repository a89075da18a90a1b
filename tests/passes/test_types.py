"""mend, fold, dtypes and quantized."""

import numpy as np
import onnx
import pytest
from support import assert_same, fixed, operators, outputs_of, profile

import graphfix
from graphfix.passes.lower import dtypes, quantized
from graphfix.testing import model, weights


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
