import numpy as np
import onnxruntime
import pytest
from support import operators

import graphfix
from graphfix.passes.lower import operands
from graphfix.testing import assert_rewrites, model, weights

X = weights(1, 4)


def choice(then, otherwise, kind="float[1,4]", after="y = Identity(r)", opset=17, **tensors):
    """Takes `then`, which gives p, if x sums to more than 0. `otherwise` gives q."""
    branches = f"then_branch = a() => ({kind} p) {{ {then} }}, else_branch = b() => ({kind} q) {{ {otherwise} }}"
    text = f"m = ReduceSum<keepdims=0>(x); c = Greater(m, zero); r = If(c) <{branches}>; {after}"
    return model(text, opset, ["y"], x=(1, 4), zero=0.0, **tensors)


def outputs(proto, **feeds):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)[0]


NESTED = """d = Greater(m, one); p = If(d) <then_branch = e() => (float[1,4] u) {{ {} }},
    else_branch = f() => (float[1,4] v) {{ v = Tanh(x) }}>"""
CHOICES = {
    "plain": choice("p = Relu(x)", "q = Sigmoid(x)"),
    "old opset": choice("p = Softmax(x)", "q = Clip(x, zero)", opset=11),
    "NaN not taken": choice("p = Log(x)", "n = Neg(x); q = Sqrt(n)"),
    "Inf not taken": choice("t = Relu(x); p = Div(one, t)", "q = Neg(x)", one=1.0),
    "nested": choice(NESTED.format("u = Exp(x)"), "q = Neg(x)", one=1.0),
    "known indices": choice("p = Gather<axis=1>(x, i)", "q = Identity(x)", i=[3, -4, 0, 0]),
    "flags": choice("p = Less(x, one)", "q = Less(one, x)", "bool[1,4]", "y = Cast<to=1>(r)", one=0.5),
}


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("name", CHOICES)
def test_both_branches_run_and_the_right_one_is_chosen(name, target):
    result = graphfix.run(CHOICES[name], target)
    assert result.verified and not result.undone
    assert "If" not in operators(result.model)
    for x in (np.abs(X) + 1, np.abs(X) / 8, -np.abs(X)):
        expected = outputs(CHOICES[name], x=x)
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(outputs(result.model, x=x), expected, rtol=1e-5)


LOOP = """p = Loop({}, "", x) <body = l(int64 n, bool on, float[1,4] s) => (bool still, float[1,4] t) {{
    still = Identity(on); t = Tanh(s) }}>"""
UNSAFE = {
    "Loop": choice("t = Abs(m); steps = Cast<to=7>(t); " + LOOP.format("steps"), "q = Neg(x)"),
    "RandomUniformLike": choice("p = RandomUniformLike<seed=1.0>(x)", "q = Neg(x)"),
}
# For a negative x, each index is far out of range, and each divisor is 0.
INDEX = "t = Min(x, zero); big = Mul(t, many); i = Cast<to=7>(big)"
GUARDED = {
    "an index": choice(f"{INDEX}; p = Gather(table, i)", "q = Neg(x)", table=weights(3), many=1e4),
    "an index in a nested branch": choice(
        NESTED.format(f"{INDEX}; u = GatherElements<axis=1>(x, i)"), "q = Neg(x)", one=1.0, many=1e4
    ),
    "a divisor": choice(
        "t = Relu(m); u = Ceil(t); i = Cast<to=7>(u); j = Div(k, i); p = Cast<to=1>(j)", "q = Neg(x)", k=[[9, 8, 7, 6]]
    ),
    "a loop that ends": choice(LOOP.format("steps"), "q = Neg(x)", steps=3),
}


@pytest.mark.parametrize("name", GUARDED)
def test_the_branch_not_taken_cannot_fail(name):
    samples = [{"x": x} for x in (np.abs(X) + 1, np.abs(X) / 8, -np.abs(X))]
    result = graphfix.run(GUARDED[name], "rk3588", inputs=samples)
    assert result.verified and not result.undone and not {"If", "Loop"} & set(operators(result.model))
    for sample in samples:
        np.testing.assert_allclose(outputs(result.model, **sample), outputs(GUARDED[name], **sample), rtol=1e-5)


@pytest.mark.parametrize("op", UNSAFE)
def test_a_branch_that_could_fail_stays_behind_its_condition(op):
    result = graphfix.run(UNSAFE[op], "rk3588", inputs={"x": -np.abs(X)})
    assert operators(result.model)["If"] == 1
    assert any(f"its {op} is not safe" in blocker.advice for blocker in result.blockers)


def test_branches_of_different_shapes_stay():
    original = choice("p = ReduceMax<axes=[1]>(x)", "q = Neg(x)", "float[1,N]")
    result = graphfix.run(original, "rk3588")
    assert not result.ready and operators(result.model)["If"] == 1


def test_a_target_that_has_branches_keeps_them():
    result = graphfix.run(CHOICES["plain"], "jetson")
    assert result.ready and operators(result.model)["If"] == 1


@pytest.mark.parametrize("shape", [(), (1, 1), (1, 4), (3, 1)])
def test_a_single_number_is_not_chosen_alone(shape):
    text = "c = Greater(x, zero); m = ReduceMin<keepdims=0>(x); n = Neg(m); r = Sqrt(n); y = Where(c, x, r)"
    original = model(text, 19, x=shape, zero=0.0)
    result = assert_rewrites(operands.spread_single_choices, original, "rk3588")
    assert result.ready
    for x in (np.full(shape, 4, np.float32), np.full(shape, -4, np.float32)):
        np.testing.assert_array_equal(outputs(result.model, x=np.atleast_1d(x)), outputs(original, x=x))
