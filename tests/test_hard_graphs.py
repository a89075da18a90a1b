"""Graphs on which other rewriters crash or give wrong results."""

import numpy as np
import onnx
import pytest
from support import assert_same, operators, outputs_of

import graphfix
from graphfix.testing import model, weights


def ready(original, **options):
    result = graphfix.run(original, "vim3", **options)
    assert result.ready and not result.undone, (result.blockers, result.undone)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(original, result.model)
    return result.model


def test_constant_with_value_int_or_value_float():
    text = "i = Constant<value_int=1>(); f = Constant<value_float=0.1>(); a = Gather<axis=1>(x, i); y = Mul(a, f)"
    fixed = ready(model(text, x=(1, 3, 4)))
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in fixed.graph.initializer}


def test_shape_with_start():
    fixed = ready(model("s = Shape<start=-2>(x); f = Cast<to=1>(s); y = Mul(x, f)", x=(1, 3, 5, 2)))
    assert onnx.numpy_helper.to_array(fixed.graph.initializer[0]).tolist() == [5, 2]


@pytest.mark.parametrize("integer", [6, 7])
def test_float_to_int_to_float_still_truncates(integer):
    fixed = ready(model(f"i = Cast<to={integer}>(x); y = Cast<to=1>(i)", x=(1, 4)))
    assert outputs_of(fixed, {"x": [[-1.7, -0.2, 0.9, 2.5]]})[0].tolist() == [[-1, 0, 0, 2]]


def test_slice_of_a_slice_with_negative_steps():
    bounds = {"a": [-1], "b": [-100], "c": [5], "d": [0], "i": [1], "back": [-1], "skip": [-2]}
    fixed = ready(model("t = Slice(x, a, b, i, back); y = Slice(t, c, d, i, skip)", x=(1, 8), **bounds))
    assert operators(fixed) == {"Slice": 1}
    assert outputs_of(fixed, {"x": [range(8)]})[0].tolist() == [[2, 4, 6]]


def test_one_constant_concat_feeding_two_reshapes():
    text = "s = Concat<axis=0>(a, b); y = Reshape(x, s); w = Reshape(z, s)"
    fixed = ready(model(text, x=(1, 12), z=(1, 6), a=[3], b=[-1]))
    assert operators(fixed) == {"Reshape": 2}


def test_pad_with_computed_pads():
    text = "s = Shape(x); m = Mod(s, two); e = Mul(m, mask); p = Concat<axis=0>(zero, e); y = Pad(x, p)"
    fixed = ready(model(text, x=(1, 3, 5, 4), two=2, mask=[0, 0, 1, 1], zero=[0, 0, 0, 0]))
    assert operators(fixed) == {"Pad": 1}


def test_squeeze_exported_as_if():
    text = """s = Shape(x); n = Gather(s, one); c = Equal(n, one)
        y = If(c)<then_branch = a () => (float p) { p = Squeeze(x, one) },
                  else_branch = b () => (float q) { q = Identity(x) }>
        z = Relu(y)"""
    original = model(text, x=(2, 1, 3), one=[1])
    original.graph.output[0].type.tensor_type.ClearField("shape")
    for branch in original.graph.node[3].attribute:
        branch.g.output[0].type.tensor_type.ClearField("shape")
    assert operators(ready(original)) == {"Reshape": 1, "Relu": 1}


def test_an_int64_value_past_int32_is_not_narrowed():
    original = model(
        "b = Greater(x, z); i = Cast<to=7>(b); m = Mul(i, big); y = Cast<to=1>(m)", x=(1, 6), z=0.0, big=1 << 40
    )
    result = graphfix.run(original, "vim3")
    assert result.verified and not result.ready
    assert "int64" in result.blockers[0].reason
    assert outputs_of(result.model, {"x": np.ones((1, 6))})[0].max() == 1 << 40


@pytest.mark.parametrize("consumer", ["Add(x, t)", "Concat<axis=1>(x, t)"])
def test_a_tile_of_a_tiny_constant_into_millions_keeps_the_file_small(consumer):
    fixed = ready(
        model(f"t = Tile(c, r); y = {consumer}", x=(1, 1, 2000, 2000), c=weights(1, 1, 2, 2), r=[1, 1, 1000, 1000])
    )
    assert fixed.ByteSize() < 2 << 20


def test_softmax_on_axis_1_from_opset_13_to_11():
    fixed = ready(model("y = Softmax<axis=1>(x)", opset=13, x=(1, 3, 4, 5)))
    np.testing.assert_allclose(outputs_of(fixed, {"x": weights(1, 3, 4, 5)})[0].sum(1), 1, rtol=1e-5)


def test_softmax_at_opset_11_still_covers_all_later_axes():
    fixed = ready(model("y = Softmax<axis=1>(x)", opset=11, x=(1, 3, 4, 5)))
    np.testing.assert_allclose(outputs_of(fixed, {"x": weights(1, 3, 4, 5)})[0].sum(), 1, rtol=1e-5)


def test_a_long_chain_stored_backwards():
    original = model("; ".join(f"t{i + 1} = Tanh(t{i})" for i in range(1500)), t0=(1, 2))
    backwards = list(original.graph.node)[::-1]
    del original.graph.node[:]
    original.graph.node.extend(backwards)
    assert operators(ready(original)) == {"Tanh": 1500}
