"""Spells each normalization as the compiler expects it, so that it becomes one operation."""

from graphfix import Builder, Node, Outcome, rule

from ..helpers.parameters import reduced_axes


@rule("Mul", always=True)
def square_by_pow(node: Node, op: Builder) -> Outcome:
    """c * c is pow(c, 2), for the centred values c of a normalization."""
    centring = node.x.made_by("Sub")
    if centring is None or node.inputs[1] is not node.x or not centring.inputs[1].made_by("ReduceMean"):
        return None
    return op.Pow(node.x, 2.0) if node.x.dtype.kind == "f" else None


@rule("Div", always=True)
def divide_by_unsqueezed_length(node: Node, op: Builder) -> Outcome:
    """x / norm(x, keepdims=1) is x / unsqueeze(norm(x, keepdims=0))."""
    x, divisor = node.inputs
    length = divisor.made_by("ReduceL2")
    if length is None or length.x is not x or divisor.uses > 1 or not length.attr("keepdims"):
        return None
    axes = reduced_axes(length)
    if not axes:
        return "no axis is reduced, and an empty list of axes would mean all of them"
    return op.Div(x, op.keep(op.Unsqueeze(op.keep(op.ReduceL2(x, axes, keepdims=0)), axes)))
