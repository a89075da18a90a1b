"""What a rule may offer, read and touch."""

import numpy as np
import pytest
from support import assert_same, operators, profile

import graphfix
from graphfix import rule
from graphfix.rewrite import fixpoint
from graphfix.testing import model, weights


@rule("Div")
def several_forms(node, op):
    inverse = op.Reciprocal(node.inputs[1])
    yield op.Mul(node.x, inverse)
    yield op.Mul(node.x, op.Pow(node.inputs[1], -1.0))


@pytest.mark.parametrize(("forbidden", "left"), [("Pow", "Reciprocal"), ("Reciprocal", "Pow")])
def test_the_first_legal_form_is_taken(tmp_path, forbidden, left):
    original = model("y = Div(x, z)", x=(1, 4), z=(1, 4))
    result = graphfix.run(
        original, profile(tmp_path, f'opset = 13\nforbid = ["Div", "{forbidden}"]'), passes=[several_forms]
    )
    assert result.ready and operators(result.model) == {"Mul": 1, left: 1}
    assert_same(original, result.model)


def test_a_later_form_may_build_on_one_that_failed():
    @rule("Sub", always=True)
    def by_negating(node, op):
        negated = op.Neg(node.inputs[1])
        yield op.Mul(node.x, negated)
        yield op.Add(node.x, negated)

    result = graphfix.run(model("y = Sub(x, z)", x=(1, 4), z=(1, 4)), "rk3588", passes=[by_negating])
    assert operators(result.model) == {"Add": 1, "Neg": 1} and len(result.undone) == 1


def test_before_a_step_an_exact_form_wins_over_an_earlier_one(tmp_path):
    @rule("Div")
    def halves(node, op):
        yield op.Mul(node.x, 1 / node.inputs[1].values)
        yield op.cast(op.Mul(op.cast(node.x, "d"), 1 / node.inputs[1].values.astype("d")), "f")

    target = profile(tmp_path, 'opset = 13\nforbid = ["Div"]')
    original = model("t = Div(x, k); y = Floor(t)", x=(1, 500), k=41.0)
    result = graphfix.run(original, target, passes=[halves])
    assert result.ready and not result.notes
    assert_same(original, result.model, {"x": np.arange(500)[None]})

    inexact = graphfix.run(original, target, passes=[rule("Div")(lambda node, op: halves(node, op))])
    assert inexact.ready and "leaves no exact form" in inexact.notes[0]


def set_item(container, key, value):
    container[key] = value


@pytest.mark.parametrize(
    "edit",
    [
        lambda node: set_item(node.x.producer.attrs, "alpha", 0.9),
        lambda node: node.attrs.clear(),
        lambda node: set_item(node.attr("pads"), 0, 0),
        lambda node: set_item(node.inputs, 0, node.x.producer.x),
        lambda node: node.inputs.pop(),
        lambda node: node.x.outputs.clear(),
        lambda node: setattr(node.x.producer, "op", "Elu"),
        lambda node: setattr(node.y, "name", "other"),
        lambda node: setattr(node.inputs[1], "values", weights(2, 2, 3, 3) * 2),
        lambda node: set_item(node.inputs[1].values, 0, 0),
    ],
)
def test_an_edit_in_place_is_undone_and_explained(edit):
    original = model(
        "t = LeakyRelu<alpha=0.1>(x); y = Conv<pads=[1,1,1,1]>(t, w)", x=(1, 2, 4, 4), w=weights(2, 2, 3, 3)
    )
    result = graphfix.run(original, "rk3588", passes=[rule("Conv", always=True)(lambda node, op: edit(node))])
    assert "in place" in result.undone[0].reason or "read-only" in result.undone[0].reason
    assert result.model == graphfix.run(original, "rk3588", passes=[]).model


@pytest.mark.parametrize("count", [2, 9])
def test_a_rule_reads_statistics_of_all_samples(count):
    seen = []

    @rule("Relu", always=True)
    def looking(node, op):
        seen.extend([op.statistics(node.x), op.statistics(node.x, axis=1)])

    samples = np.random.default_rng(0).standard_normal((count, 1, 3, 5)).astype("f")
    original = model("t = Neg(x); y = Relu(t)", x=(1, 3, 5))
    graphfix.run(original, "rk3588", passes=[looking])
    assert not seen
    graphfix.run(original, "rk3588", passes=[looking], inputs=[{"x": x} for x in samples])
    assert (seen[0].minimum, seen[0].maximum) == (-samples.max(), -samples.min())
    np.testing.assert_allclose(seen[1].mean, -samples.mean((0, 1, 3)), rtol=1e-5)
    np.testing.assert_array_equal(seen[1].peak, np.abs(samples).max((0, 1, 3)))


def test_reaching_a_bound_is_never_silent(monkeypatch):
    again = rule("Relu", always=True)(lambda node, op: op.Relu(node.x))
    original = model("y = Relu(x)", x=(1, 2))
    assert "its own result 12 times" in graphfix.run(original, "vim3", passes=[again]).notes[0]
    monkeypatch.setattr(fixpoint, "MOST_RESTARTS", 1)
    assert "1 restarts" in graphfix.run(original, "vim3", passes=[again]).notes[0]


def test_a_rewrite_that_no_stress_value_reaches_is_named():
    again = rule("Tile", always=True, open_shapes=True)(
        lambda node, op: None if node.lineage else op.Tile(*node.inputs)
    )
    original = model("y = Tile(row, repeats)", row=weights(4), repeats=("int64", 1))
    assert "samples alone" in graphfix.run(original, "rk3588", passes=[again], inputs={"repeats": [2]}).notes[0]
