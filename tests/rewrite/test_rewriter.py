from support import operators, profile

import graphfix
from graphfix import rule
from graphfix.passes.lower.reciprocal import reciprocal_to_div
from graphfix.testing import model


@rule("Div")
def div_to_reciprocal(node, op):
    return op.Mul(node.x, op.Reciprocal(node.inputs[1]))


def test_a_rule_runs_only_on_what_the_target_refuses(tmp_path):
    original, both = model("a = Reciprocal(x); y = Div(a, x)", x=(1, 4)), [div_to_reciprocal, reciprocal_to_div]
    for forbidden, left in (("Div", {"Reciprocal", "Mul"}), ("Reciprocal", {"Div"})):
        result = graphfix.run(original, profile(tmp_path, f'opset = 13\nforbid = ["{forbidden}"]'), passes=both)
        assert result.ready and set(operators(result.model)) == left


def test_opposite_rules_do_not_go_round_for_ever(tmp_path):
    target = profile(tmp_path, 'opset = 13\nforbid = ["Div", "Reciprocal"]')
    result = graphfix.run(model("y = Reciprocal(x)", x=(1, 4)), target, passes=[div_to_reciprocal, reciprocal_to_div])
    assert result.verified and "leads back" in result.blockers[0].advice


def test_a_rule_that_always_fires_again_is_stopped():
    again = rule("Relu", always=True)(lambda node, op: op.Relu(op.Relu(node.x)))
    result = graphfix.run(model("y = Relu(x)", x=(1, 2)), "vim3", passes=[again])
    assert result.verified and operators(result.model)["Relu"] <= 1 << 12


def test_outputs_keep_their_names_and_order_whatever_they_turn_out_to_be():
    text = "a = Relu(x); twin = Relu(x); copy = Identity(x); fixed = Shape(x); alias = Identity(a)"
    names = ["fixed", "twin", "copy", "alias", "a"]
    result = graphfix.run(model(text, outputs=names, x=(1, 3)), "vim3")
    assert result.ready and [port.name for port in result.model.graph.output] == names


def test_the_reason_for_declining_reaches_the_blocker():
    result = graphfix.run(model("y = ScatterND(x, i, u)", x=(1, 3), i=("int64", 1, 1), u=(1, 3)), "vim3")
    blocker = next(blocker for blocker in result.blockers if blocker.op == "ScatterND")
    assert blocker.node == "y" and "is not a constant" in blocker.advice


def test_what_a_users_rule_emits_is_legalised_in_turn():
    by_inverse = rule("Softsign", always=True)(
        lambda node, op: op.Mul(node.x, op.Reciprocal(op.Add(op.Abs(node.x), 1)))
    )
    result = graphfix.run(model("y = Softsign(x)", x=(1, 4)), "vim3", rules=by_inverse)
    assert result.ready and operators(result.model) == {"Abs": 1, "Add": 1, "Div": 1}


def test_a_users_rule_that_sees_no_node_is_told_why():
    result = graphfix.run(model("y = Div(x, k)", x=(1, 4), k=2.0), "vim3", rules=div_to_reciprocal)
    assert "always=True" in result.notes[0]
