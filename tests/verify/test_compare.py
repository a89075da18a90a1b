import numpy as np
import pytest
from support import FIXTURES

import graphfix
from graphfix.testing import model, weights
from graphfix.verify.tolerance import MODEL, Gap


def error_between(expected, actual):
    return Gap(expected, actual, MODEL).error


def chain(gain, names="abc", offset=0.0):
    a, b, c = names
    text = f"{a} = Tanh(x); {b} = Mul({a}, k); {c} = Sub({b}, o); y = Relu({c})"
    return model(text, x=(1, 32), k=gain, o=offset)


def test_a_result_is_equivalent_to_its_original():
    path = FIXTURES / "jde_op11.onnx"
    assert graphfix.compare(path, graphfix.run(path, "vim3").model).equivalent


@pytest.mark.parametrize("names", ["abc", "pqr"])
def test_the_first_difference_is_named_even_if_another_tool_renamed_the_tensors(names):
    comparison = graphfix.compare(chain(2.0), chain(2.1, names))
    assert not comparison.equivalent
    assert (comparison.first_difference.tensor, comparison.first_difference.op) == ("b", "Mul")


def test_a_dead_output_does_not_hide_a_difference_before_it():
    assert graphfix.compare(chain(2.0, offset=9.0), chain(2.0, offset=9.0)).equivalent
    assert graphfix.compare(chain(2.0, offset=9.0), chain(2.1, offset=9.0)).first_difference.tensor == "b"


def test_a_dead_output_does_not_hide_a_difference_behind_it():
    first, second = (model("s = Sub(x, o); r = Relu(s); y = Mul(r, k)", x=(1, 32), o=900.0, k=k) for k in (2.0, 3.0))
    assert not graphfix.compare(first, second).equivalent


def test_a_near_tie_in_top_k_is_no_difference_but_a_real_one_is():
    def ranked(nudge):
        return model("s = Add(x, n); v, i = TopK(s, k)", x=(1, 4), n=np.float32(nudge), k=[2])

    tie = {"x": [[1, 1, 0, 0]]}
    close = graphfix.compare(ranked([1e-6, 0, 0, 0]), ranked([0, 1e-6, 0, 0]), inputs=tie)
    assert close.equivalent and "near-tie" in close.notes[0]
    assert not graphfix.compare(ranked([0.1, 0, 0, 0]), ranked([0, 0.1, 0, 0]), inputs=tie).equivalent


def test_other_ports_are_named():
    comparison = graphfix.compare(model("y = Relu(x)", x=(1, 2)), model("z = Relu(x)", x=(1, 2)))
    assert not comparison.equivalent and "['z']" in comparison.verdict
    assert "[1, 3]" in graphfix.compare(model("y = Relu(x)", x=(1, 2)), model("y = Relu(x)", x=(1, 3))).verdict


@pytest.mark.parametrize("shape", [(1, 100, 5), (1, 500), (500,)])
def test_large_boxes_do_not_hide_small_scores(shape):
    expected = np.abs(weights(100, 5)) * [600, 600, 600, 600, 1]
    assert error_between(expected.reshape(shape), (expected + np.array([0, 0, 0, 0, 0.005])).reshape(shape)) > MODEL
    assert error_between(expected.reshape(shape), expected.reshape(shape) * (1 + 1e-6)) < 1e-5


def test_nan_and_inf_must_match_in_place():
    expected = np.array([1, np.nan, np.inf], "f")
    assert error_between(expected, expected.copy()) == 0
    assert error_between(expected, np.array([1, 0, np.inf], "f")) == np.inf
    assert error_between(expected, np.array([1, np.nan, -np.inf], "f")) == np.inf


def test_the_noise_in_a_saturated_sigmoid_is_no_difference():
    first, second = (model("s = Sub(x, o); y = Sigmoid(s)", x=(1, 4096), o=o) for o in (16.0, 16.0001))
    assert graphfix.compare(first, second).equivalent


def test_a_model_that_magnifies_rounding_is_compared_stretch_by_stretch():
    def chaotic(divisor):
        text = "; ".join(f"a{i} = Div(t{i}, k); t{i + 1} = Cos(a{i})" for i in range(9))
        return model(text, opset=17, t0=(1, 256), k=divisor)

    result = graphfix.run(chaotic(0.2), "vim3", passes=["arithmetic"])
    assert result.verified and "last bit" in result.comparison.notes[0]
    assert graphfix.compare(chaotic(0.2), chaotic(0.201)).first_difference.tensor == "a0"
