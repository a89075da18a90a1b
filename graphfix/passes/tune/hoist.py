"""Computes before a repeat rather than after it, and takes a two-way Softmax as a Sigmoid."""

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS, REDUCE_OPS, UNARY_OPS

from ..helpers.movement import expand
from ..helpers.parameters import aligned, broadcasts, permutation, reduced_axes, slice_ranges
from ..helpers.small_values import MAGNIFIED, small_values_matter


@rule(*UNARY_OPS, *BROADCASTING_OPS, *REDUCE_OPS, "Softmax", "LpNormalization", always=True)
def compute_before_repeating(node: Node, op: Builder) -> Outcome:
    """f(repeat(x)) is repeat(f(x)), for an f that treats all copies alike."""
    inputs = [_one_copy(op, x) for x in node.inputs]
    if node.op not in BROADCASTING_OPS:
        if not node.attr("keepdims", 1):
            return None
        if any(inputs[0].shape[axis] != node.x.shape[axis] for axis in _combined_axes(node)):
            return "it combines the copies"
        inputs[1:] = node.inputs[1:]
    if inputs == node.inputs:
        return None
    result = op.like(node, inputs)[0]
    return expand(op, result, node.y.shape) if result.size < node.y.size else None


@rule("Slice", always=True)
def one_of_two_by_sigmoid(node: Node, op: Builder) -> Outcome:
    """softmax(a, b)[1] is sigmoid(b - a)."""
    turned = node.x.made_by("Transpose")
    softmax = (turned.x if turned else node.x).made_by("Softmax")
    if softmax is None or softmax.x.shape[softmax.axis] != 2 or node.x.uses > 1 or softmax.y.uses > 1:
        return None
    perm = permutation(turned) if turned else list(range(node.x.rank))
    ranges = {perm[axis]: positions for axis, positions in slice_ranges(node).items()}
    if len(ranges.get(softmax.axis, ())) != 1:
        return None
    if small_values_matter(node.y):  # runtimes approximate Sigmoid's tail coarsely
        return MAGNIFIED
    chosen = ranges[softmax.axis][0]
    this, other = (op.slice(softmax.x, ranges | {softmax.axis: range(i, i + 1)}) for i in (chosen, 1 - chosen))
    return op.transpose(op.Sigmoid(op.Sub(this, other)), perm)


def _combined_axes(node: Node) -> list[int]:
    if node.op in UNARY_OPS:
        return []
    return reduced_axes(node) if node.op in REDUCE_OPS else [node.axis]


def _one_copy(op: Builder, x: Tensor) -> Tensor:
    repeat = x.made_by("Tile", "Expand")
    if repeat is None or x.constant:
        return x
    shape = aligned(repeat.x, x.rank)
    return op.reshape(repeat.x, shape) if broadcasts(shape, x.shape) else x
