"""Turns Reciprocal into Div, and merges it into a product that follows."""

from graphfix import Builder, Node, Outcome, rule

from ..helpers.parameters import either_order
from ..helpers.readers import ROUNDING_FOLLOWS, is_rounded_later


@rule("Reciprocal", open_shapes=True)
def reciprocal_to_div(node: Node, op: Builder) -> Outcome:
    """reciprocal(x) is 1 / x."""
    return op.Div(1, node.x)


@rule("Mul", always=True)
def divide_directly(node: Node, op: Builder) -> Outcome:
    """a * (1 / x) is a / x, where nothing else needs 1 / x."""
    for a, inverse in either_order(node):
        division = inverse.made_by("Div")
        if division and inverse.uses == 1 and a.dtype.kind == "f" and division.x.size == 1 and division.x.is_all(1):
            if is_rounded_later(node.y):
                return ROUNDING_FOLLOWS
            return op.reshape(op.Div(a, division.inputs[1]), node.y.shape)
    return None
