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
