import numpy as np
import pytest
from support import operators, outputs_of

import graphfix
from graphfix.testing import model, weights


def input_shapes(proto):
    return {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in proto.graph.input}


def test_state_gets_a_first_axis_and_can_be_fed_back(tmp_path):
    original = model("s = Add(x, state); y = Tanh(s)", x=(1, 8), state=(2, 1, 8))
    result = graphfix.run(original, "vim3", output=tmp_path / "out.onnx")
    assert result.ready and input_shapes(result.model) == {"x": [1, 8], "state": [1, 2, 1, 8]}
    assert [(port.name, port.before, port.after) for port in result.ports] == [("state", "[2, 1, 8]", "[1, 2, 1, 8]")]
    assert graphfix.check(tmp_path / "out.onnx", "vim3").ready
    assert graphfix.compare(original, tmp_path / "out.onnx").equivalent
    want = have = np.zeros((2, 1, 8), np.float32)
    for x in weights(5, 1, 8):
        (want,) = outputs_of(original, {"x": x, "state": want})
        (have,) = outputs_of(result.model, {"x": x, "state": have[None]})
    np.testing.assert_array_equal(have, want)


@pytest.mark.parametrize(
    ("target", "given", "wanted"),
    [
        ("vim3", [(2, 8), (2, 1, 8)], [(2, 8), (2, 1, 8)]),
        ("vim3", [(3, 8), (2, 3, 8)], [(1, 3, 8), (1, 2, 3, 8)]),
        ("vim3", [(1, 8), (2, 2, 3, 8)], [(1, 8), (1, 2, 2, 3, 8)]),
        ("vim3", [(), ()], [(1,), (1,)]),
        ("rk3588", [(2, 8), ()], [(2, 8), (1,)]),
        ("jetson", [(2, 8), ()], [(2, 8), ()]),
    ],
)
def test_only_what_the_target_needs_changes(target, given, wanted):
    original = model("y = Sub(a, b)", a=given[0], b=given[1])
    samples = [{"a": weights(*given[0]) + step, "b": weights(*given[1]) * step} for step in range(6)]
    result = graphfix.run(original, target, inputs=samples)
    assert result.ready and list(map(tuple, input_shapes(result.model).values())) == wanted
    assert graphfix.check(original, target).fixable


def test_an_input_may_change_its_type_and_its_shape():
    original = model("y = Gather(table, i); z = Relu(x)", x=(1, 4), i=("int64", 3), table=weights(5, 4))
    result = graphfix.run(original, "vim3", inputs={"x": weights(1, 4), "i": np.array([4, -1, 0])})
    assert result.ready and [port.after for port in result.ports] == ["int32", "[1, 3]"]


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("y = Relu(x)", (1, 4)),
        ("a = Concat<axis=1>(other, x); y = Relu(a)", (1, 0)),
        ("a = ReduceSum(other); y = Add(x, a)", (1, 0)),
    ],
)
def test_an_input_that_the_toolchain_would_drop_is_removed_and_reported(text, other):
    original = model(text, other=other, x=(1, 8))
    result = graphfix.run(original, "rk3588")
    assert result.ready and list(input_shapes(result.model)) == ["x"]
    assert [(port.name, port.after) for port in result.ports] == [("other", "gone")]

    kept = graphfix.run(original, "tpu")
    assert kept.ready and list(input_shapes(kept.model)) == ["other", "x"]
    assert not any("other" in node.input for node in kept.model.graph.node)


def test_a_constant_output_gets_a_node():
    original = model("y = Add(x, grid); priors = Sigmoid(grid)", x=(1, 8), grid=weights(1, 8))
    result = graphfix.run(original, "vim3")
    assert result.ready and operators(result.model) == {"Add": 1, "Reshape": 1}
