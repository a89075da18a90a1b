import shlex

import numpy as np
import onnx
import pytest
from support import outputs_of

import graphfix
from graphfix import InputError
from graphfix.files.constants import parse_value, value_option
from graphfix.testing import model, weights

# The branches differ in shape, so only a fixed rate removes the If.
BY_RATE = model(
    "wide = Equal(rate, high); y = If(wide) <then_branch = a () => (float[] p) { p = Relu(x) }, "
    "else_branch = b () => (float[] q) { q = Concat<axis = 1>(x, x) }>",
    x=(1, 4),
    rate=("int64",),
    high=16000,
)


def test_a_constant_input_removes_its_blocker():
    assert not graphfix.check(BY_RATE, "vim3").fixable
    assert graphfix.check(BY_RATE, "vim3", input_values={"rate": 16000}).fixable
    result = graphfix.run(BY_RATE, "vim3", input_values={"rate": 16000})
    assert result.ready and [port.name for port in result.model.graph.input] == ["x"]
    assert len(BY_RATE.graph.input) == 2
    np.testing.assert_array_equal(outputs_of(result.model, {"x": weights(1, 4)})[0], weights(1, 4).clip(0))
    assert graphfix.compare(BY_RATE, result.model, input_values={"rate": 16000}).equivalent
    assert graphfix.compare(result.model, BY_RATE, input_values={"rate": 16000}).equivalent
    assert not graphfix.compare(BY_RATE, result.model, input_values={"rate": 8000}).equivalent


@pytest.mark.parametrize("rate", [None, 16000, [16000] * 3, np.full((3, 1), 16000.0)])
def test_samples_may_still_hold_it(tmp_path, rate):
    np.savez(tmp_path / "s.npz", x=weights(3, 4), **({} if rate is None else {"rate": rate}))
    result = graphfix.run(BY_RATE, "vim3", inputs=tmp_path / "s.npz", input_values={"rate": 16000})
    assert result.ready and [list(sample) for sample in result.reference.samples] == [["x"]] * 3


def test_samples_that_disagree_are_refused():
    samples = {"x": weights(3, 4), "rate": [16000, 16000, 8000]}
    with pytest.raises(InputError, match=r"holds \[8000\] for input 'rate'"):
        graphfix.run(BY_RATE, "vim3", inputs=samples, input_values={"rate": 16000})


@pytest.mark.parametrize(
    ("shape", "value", "expected"),
    [
        (("batch", "tokens"), 2, np.full((1, 3), 2)),
        (("rows", 3), 2, np.full((1, 3), 2)),
        ((2, 3), [1, 2, 3, 4, 5, 6], [[1, 2, 3], [4, 5, 6]]),
        (("rows", 3), [1, 2, 3, 4, 5, 6], [[1, 2, 3], [4, 5, 6]]),
        (("rows", "columns"), [[1], [2]], [[1, 1, 1], [2, 2, 2]]),
        ((4096, 3), 2, np.full((4096, 3), 2)),
    ],
)
def test_the_value_takes_the_inputs_shape(shape, value, expected):
    original = model("y = Mul(x, mask)", x=("float32", "batch", "tokens"), mask=("float32", *shape))
    result = graphfix.run(original, "tpu", input_shapes=[1, 3], input_values={"mask": value})
    np.testing.assert_array_equal(outputs_of(result.model, {"x": np.ones((1, 3))})[0], expected)
    assert graphfix.compare(result.model, original, input_values={"mask": value}).equivalent


def test_a_given_shape_is_filled():
    original = model("y = Add(x, z)", x=(1, 1), z=(2, None))
    options = {"input_values": {"z": 1}, "input_shapes": {"z": [2, 3]}}
    assert outputs_of(graphfix.run(original, "tpu", **options).model, {"x": [[1]]})[0].tolist() == [[2] * 3] * 2
    with pytest.raises(InputError, match="positive whole numbers"):
        graphfix.run(original, "tpu", **options | {"input_shapes": {"z": [2, -1]}})


def test_it_overrides_a_default():
    original = model("y = Mul(x, gain)", x=(1, 2), gain=2.0)
    original.graph.input.append(onnx.helper.make_tensor_value_info("gain", onnx.TensorProto.FLOAT, []))
    result = graphfix.run(original, "vim3", input_values={"gain": 3})
    assert outputs_of(result.model, {"x": [[1, 2]]})[0].tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("port", "values", "words"),
    [
        (("int32", 1), {"zz": 1}, "Did you mean 'z'"),
        (("int32", 1), {"z": 0.5}, "int32 cannot hold"),
        (("int32", 1), {"z": 1 << 40}, "int32 cannot hold"),
        (("bool", 1), {"z": 2}, "bool cannot hold"),
        (("float16", 1), {"z": 1e9}, "float16 cannot hold"),
        ((1,), {"z": "fast"}, "which takes float32"),
        ((2, 3), {"z": [1, 2]}, "one for each"),
        ((2, 3), {"z": np.ones((3, 2))}, "one for each"),
        ((2, "n"), {"z": 0}, "--input-shape z:2,D1"),
        ((1 << 20, 1 << 20), {"z": 0}, "GiB"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(port, values, words):
    with pytest.raises(InputError, match=words):
        graphfix.check(model("y = Relu(x); w = Identity(z)", x=(1, 4), z=port), "vim3", input_values=values)


@pytest.mark.parametrize(
    ("text", "value"),
    [("-.5", -0.5), ("True", True), ("1e3", 1000), ("480, 640", [480, 640]), ("[[1,2],[3,4]]", [[1, 2], [3, 4]])],
)
def test_values_as_they_are_typed(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize("text", ["", "fast", "1 2", "[1,2", "1,,2"])
def test_what_is_no_value(text):
    assert parse_value(text) is None


@pytest.mark.parametrize("value", [np.int64([2**62 + 1, -1]), np.float32([0.1, -np.inf]), np.array([True, False])])
def test_the_advised_option_reads_back(value):
    name, _, text = shlex.split(value_option("a b:0", value))[1].rpartition(":")
    assert name == "a b:0" and np.array(parse_value(text), value.dtype).tolist() == value.tolist()
