"""Wrong rules must be caught, undone and named."""

import numpy as np
import pytest
from support import assert_same, operators

import graphfix
from graphfix import rule
from graphfix.testing import assert_rewrites, model, weights


def caught(wrong, original, **options):
    result = graphfix.run(original, "vim3", passes=[wrong], **options)
    assert [(undone.rule, undone.node) for undone in result.undone] == [(wrong.name, "t")]
    assert result.verified
    assert operators(result.model) == operators(original)
    assert_same(original, result.model)
    return result.undone[0].reason


def test_a_slice_off_by_one():
    @rule("Gather", always=True)
    def off_by_one(node, op):
        return op.slice(node.x, {1: range(2, 4)})

    assert "sample input" in caught(off_by_one, model("t = Gather<axis=1>(x, i)", x=(1, 6, 4), i=[1, 2]))


def test_swapped_channels():
    @rule("Concat", always=True)
    def swapped(node, op):
        return op.concat(node.inputs[::-1], 1)

    caught(swapped, model("t = Concat<axis=1>(x, z)", x=(1, 2, 4, 4), z=(1, 2, 4, 4)))


def test_an_error_only_on_negative_values():
    @rule("Abs", always=True)
    def abs_is_relu(node, op):
        return op.Relu(node.x)

    assert "stress values" in caught(abs_is_relu, model("t = Abs(x)", x=(1, 8)), inputs={"x": np.ones((1, 8))})


@pytest.mark.parametrize("rows", [1, 3, 200])
def test_an_error_only_in_the_small_scores_beside_large_boxes(rows):
    @rule("Mul", always=True)
    def nudged(node, op):
        return op.Mul(node.x, node.inputs[1].values * [1, 1, 1, 1, 1.01])

    caught(nudged, model("t = Mul(x, c)", x=(1, rows, 5), c=[600.0, 600, 600, 600, 0.5]))


def test_an_error_that_a_dead_output_hides():
    @rule("Tanh", always=True)
    def sigmoid_for_tanh(node, op):
        return op.Sigmoid(node.x)

    caught(sigmoid_for_tanh, model("t = Tanh(x); s = Sub(t, k); y = Relu(s)", x=(1, 8), k=5.0))


def test_an_error_that_a_dead_input_hides():
    @rule("Mul", always=True)
    def doubled(node, op):
        return op.Mul(node.x, 2)

    caught(doubled, model("s = Sub(x, k); r = Relu(s); t = Mul(r, k)", x=(1, 8), k=500.0))


def test_a_mask_that_lets_an_overwritten_nan_through():
    @rule("Where", always=True)
    def by_multiplying(node, op):
        return op.Mul(node.inputs[1], node.x.values)

    assert "stress" in caught(by_multiplying, model("t = Where(m, x, z)", x=(1, 64), m=weights(64) > 0, z=0.0))


def test_an_error_on_token_ids_other_than_zero():
    @rule("Gather", always=True)
    def first_row(node, op):
        return op.Gather(node.x, op.Mul(node.inputs[1], 0))

    caught(first_row, model("t = Gather(table, x)", x=("int32", 1, 6), table=weights(50, 4)))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda node, op: 1 / 0, "ZeroDivisionError"),
        (lambda node, op: op.Flatten(node.x), "float32[1, 8]"),
        (lambda node, op: [np.ones(3)], "not a tensor"),
        (lambda node, op: op.Relu(node.y), "reads the node that it replaces"),
    ],
)
def test_a_broken_rule_does_not_end_the_run(body, reason):
    assert reason in caught(rule("Relu", always=True)(body), model("t = Relu(x)", x=(1, 2, 4)))


def test_the_testing_helper_fails_on_a_wrong_or_idle_rule():
    original = model("y = Abs(x)", x=(1, 4))
    with pytest.raises(AssertionError, match="was undone"):
        assert_rewrites(rule("Abs", always=True)(lambda node, op: op.Relu(node.x)), original)
    with pytest.raises(AssertionError, match="never fired"):
        assert_rewrites(rule("Neg", always=True)(lambda node, op: node.x), original)
