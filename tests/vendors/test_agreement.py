import numpy as np
import pytest

from graphfix.files.load import load
from graphfix.testing import model, weights
from graphfix.vendors.agreement import agreement, compare_output, matched

PRECISIONS = [(1e-2, "float32"), (5e-2, "float16")]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def test_outputs_are_matched_whatever_their_order_and_shape():
    expected = [weights(2, 3), weights(3, 2)]
    found = matched(expected, [expected[1].ravel(), expected[0].ravel()])
    assert found == [1, 0]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [(1, 1000), (1, 4, 50, 50)])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
@pytest.mark.parametrize("huge", [-1e9, -1e4, -np.inf, "varied"])
def test_huge_values_hide_no_wrong_one(huge, share, shape, precision):
    logits, masked = normal(*shape), np.random.default_rng(1).random(shape) < share
    mask = np.where(masked, 1e9 * normal(*shape, seed=2) if huge == "varied" else huge, 0).astype(np.float32)
    assert not compare_output("y", logits + mask, logits * 1.001 + mask, *precision).fault
    assert compare_output("y", logits + mask, logits * 1.3 + mask, *precision).fault


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("rows", [1, 300])
def test_boxes_hide_no_score(rows, precision):
    want = np.abs(weights(rows, 6)) * np.float32([600, 600, 80, 80, 0.02, 1])
    assert "'y' are off" in compare_output("y", want, want * [1, 1, 1, 1, 1.5, 1], *precision).fault


@pytest.mark.parametrize("shape", [(1, 10), (1, 1000), (1, 8, 20, 20)])
@pytest.mark.parametrize("last", [np.positive, lambda y: np.maximum(y, 0)])
def test_half_precision_passes_and_its_error_is_given(shape, last):
    x, w = normal(64), normal(*shape, 64, seed=1)
    found = compare_output("y", last(w @ x), last(np.float16(w) @ np.float16(x)).astype(float), *PRECISIONS[1])
    assert not found.fault and 1e-4 < found.error < 5e-2


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 0.0])
def test_one_wrong_value_fails_a_small_output(wrong):
    assert compare_output("y", np.float32([1, 2, 3]), np.array([1, wrong, 3]), *PRECISIONS[0]).fault


def test_an_index_must_be_exact():
    assert compare_output("y", np.array([900, 901]), np.array([900.0, 902.0]), *PRECISIONS[0]).fault


def test_a_rare_flip_passes_and_is_counted():
    want = np.floor(normal(5000) * 3)
    found = compare_output("y", want, want + (np.arange(5000) == 7), *PRECISIONS[0])
    assert (found.fault, found.outliers) == ("", 1)


@pytest.mark.parametrize(("text", "after"), [("y = Sigmoid(x)", np.positive), ("s = Sigmoid(x); y = Log(s)", np.log)])
def test_a_precise_sigmoid_tail_passes_and_a_wrong_one_fails(text, after):
    x = normal(1, 8, 400) - 15
    scores, loaded = 1 / (1 + np.exp(-x.astype(float))), load(model(text, opset=11, x=x.shape))
    assert not agreement(loaded, {"x": x}, [after(scores)], *PRECISIONS[0]).fault
    assert agreement(loaded, {"x": x}, [after(scores * 3)], *PRECISIONS[0]).fault


def test_a_missing_output_is_named():
    loaded = load(model("y = Relu(x); z = Neg(x)", x=(1, 3)))
    assert "'z'" in agreement(loaded, {"x": np.ones((1, 3), "f")}, [np.ones(3)], *PRECISIONS[0]).fault


def test_the_noise_that_half_precision_must_make_passes_and_no_more():
    x, w, shift = normal(1, 64), normal(64, 1000, seed=1), np.float32(40)
    loaded = load(model("a = Add(x, k); b = Sub(a, k); y = MatMul(b, w)", opset=11, x=x.shape, k=shift, w=w))
    in_half = ((np.float16(x + shift) - np.float16(shift)) @ w).astype(float)
    assert compare_output("y", x @ w, in_half, *PRECISIONS[1]).fault
    found = agreement(loaded, {"x": x}, [in_half], *PRECISIONS[1])
    assert not found.fault and found.outliers
    assert agreement(loaded, {"x": x}, [in_half + normal(1, 1000, seed=2) / 2], *PRECISIONS[1]).fault
    assert agreement(loaded, {"x": x}, [in_half], *PRECISIONS[0]).fault


def test_noise_as_large_as_the_values_excuses_nothing():
    x, shift = normal(1, 1000), np.float32(2000)
    loaded = load(model("a = Add(x, k); y = Sub(a, k)", opset=11, x=x.shape, k=shift))
    assert agreement(loaded, {"x": x}, [np.float16(x + shift) - shift], *PRECISIONS[1]).fault


@pytest.mark.parametrize("rows", [1, 300])
def test_the_noise_of_boxes_excuses_no_score(rows):
    want = np.abs(weights(rows, 6)) * np.float32([600, 600, 80, 80, 0.02, 1])
    assert compare_output("y", want, want * [1, 1, 1, 1, 1.5, 1], *PRECISIONS[1], noise=want * 1e-3).fault
