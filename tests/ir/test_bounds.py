import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import outputs_of

from graphfix import bounds
from graphfix.files.load import load
from graphfix.ir.importer import import_graph
from graphfix.testing import model

STEPS = [
    "Add({}, k)",
    "Sub(k, {})",
    "Mul({}, k)",
    "Div({}, k)",
    "Mod({}, k)",
    "Mod<fmod=1>({}, k)",
    "Neg({})",
    "Abs({})",
]
STEPS += ["Max({}, k)", "Min({}, k)", 'Clip({}, "", k)', "CumSum({}, axis)", "Pad({}, pads)"]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.integers(-300, 300).filter(bool))
def test_every_value_lies_within_the_proven_bounds(steps, k):
    text = "t0 = Cast<to=7>(x); " + "; ".join(f"t{i + 1} = {step.format(f't{i}')}" for i, step in enumerate(steps))
    proto = model(text, x=("int8", 256), k=k, axis=0, pads=[1, 0])
    low, high = bounds(import_graph(load(proto), {"x": (256,)}).outputs[0])
    values = outputs_of(proto, {"x": np.arange(-128, 128)})[0]
    assert -(1 << 62) < low <= values.min() and values.max() <= high < 1 << 62


def bounds_of(text, **tensors):
    return bounds(import_graph(load(model(text, **tensors)), {"x": (4,)}).outputs[0])


def test_bounds_round_as_floats_do():
    text = "c = Clip(x, tenth, tenth); m = Mul(c, ten); y = Ceil(m)"
    assert bounds_of(text, x=(4,), tenth=0.1, ten=10.0) == (1, 1)
    assert bounds_of("y = Cast<to=1>(x)", x=("int32", 4)) == (-(2**31), 2**31)
    assert bounds_of("y = Cast<to=10>(x)", x=("int32", 4)) == (-np.inf, np.inf)


def test_the_maximum_of_what_may_be_empty_has_the_bounds_of_its_type():
    assert bounds_of("i = NonZero(x); y = ReduceMax(i)", x=(4,))[0] == -(2**63)


def test_nan_in_a_constant_hides_no_bound():
    assert bounds_of("y = Gather(table, x)", x=("int64", 4), table=[np.nan, -2.0, 5.0]) == (-2, 5)
