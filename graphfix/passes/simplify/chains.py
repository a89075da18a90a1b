"""Merges chains of Reshape, Transpose, Slice and Concat."""

from itertools import accumulate

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import inverse
from ..helpers.parameters import permutation, slice_ranges


@rule("Squeeze", "Unsqueeze", "Flatten", always=True)
def spell_as_reshape(node: Node, op: Builder) -> Outcome:
    """Squeeze, Unsqueeze and Flatten are a Reshape to their result's shape."""
    return op.reshape(node.x, node.y.shape)


@rule("Reshape", always=True)
def merge_reshapes(node: Node, op: Builder) -> Outcome:
    """reshape(reshape(x, a), b) is reshape(x, b)."""
    first = node.x.made_by("Reshape")
    return None if first is None else op.reshape(first.x, node.y.shape)


@rule("Transpose", always=True)
def merge_transposes(node: Node, op: Builder) -> Outcome:
    """transpose(transpose(x, p), q) is transpose(x, p[q]), and moving only axes of size 1 is a Reshape."""
    perm = permutation(node)
    if first := node.x.made_by("Transpose"):
        return op.transpose(first.x, [permutation(first)[axis] for axis in perm])
    moved = [axis for axis in perm if node.x.shape[axis] != 1]
    return op.transpose(node.x, perm) if moved == sorted(moved) else None


@rule("Slice", always=True)
def merge_slices(node: Node, op: Builder) -> Outcome:
    """x[a][b] is x[a[b]], for ranges a and b."""
    first = node.x.made_by("Slice")
    if first is None or not node.y.size:
        return None
    ranges = slice_ranges(first)
    for axis, inner in slice_ranges(node).items():
        outer = ranges.get(axis, range(first.x.shape[axis]))
        step = outer.step * inner.step
        ranges[axis] = range(outer[inner[0]], outer[inner[-1]] + step, step)
    return op.slice(first.x, ranges)


@rule("Slice", always=True)
def slice_the_parts(node: Node, op: Builder) -> Outcome:
    """A Slice of concat(a, b) is the concat of Slices of the parts that it covers."""
    concat = node.x.made_by("Concat")
    if concat is None or not node.y.size:
        return None
    axis, ranges = concat.axis, slice_ranges(node)
    wanted = ranges.get(axis)
    if wanted is None or wanted.step != 1:
        return None
    pieces = []
    starts = accumulate((part.shape[axis] for part in concat.inputs), initial=0)
    for part, start in zip(concat.inputs, starts, strict=False):
        if covered := range(max(wanted.start - start, 0), min(wanted.stop - start, part.shape[axis])):
            pieces.append((part, covered))
    stays = node.x.is_output or any(reader.op != "Slice" for reader in node.x.consumers)
    if len(pieces) > 1 and stays:
        return "it would add a Concat, as the first is still needed"
    return op.concat([op.slice(part, ranges | {axis: covered}) for part, covered in pieces], axis)


@rule("Concat", always=True)
def merge_concats(node: Node, op: Builder) -> Outcome:
    """concat(concat(a, b), c) is concat(a, b, c), and concat(x[i:j], x[j:k]) is x[i:k].

    Empty parts are dropped.
    """
    axis = node.axis
    parts: list[Tensor] = []
    for x in node.inputs:
        inner = x.made_by("Concat")
        nested = inner.inputs if inner and inner.axis == axis and x.uses == 1 else [x]
        for part in nested:
            joined = _joined(op, parts[-1], part, axis) if parts else None
            if joined is not None:
                parts[-1] = joined
            elif part.size or not node.y.size:
                parts.append(part)
    return None if parts == node.inputs else op.concat(parts, axis)


@rule("Transpose", always=True)
def concat_in_place(node: Node, op: Builder) -> Outcome:
    """concat(aᵀ, bᵀ)ᵀ is concat(a, b) along the other axis."""
    concat, perm = node.x.made_by("Concat"), permutation(node)
    if concat is None:
        return None
    back = inverse(perm)
    parts = [_untransposed(op, part, back) for part in concat.inputs]
    lacking = [part for part, plain in zip(concat.inputs, parts, strict=True) if plain is None]
    if len(lacking) > 1:
        return None
    if lacking and (2 * lacking[0].size > node.x.size or node.x.uses > 1):
        return "one part would need a Transpose of its own, which saves too little"
    parts = [
        op.transpose(part, perm) if plain is None else plain for part, plain in zip(concat.inputs, parts, strict=True)
    ]
    return op.concat([part for part in parts if part is not None], back[concat.axis])


def _untransposed(op: Builder, x: Tensor, perm: list[int]) -> Tensor | None:
    """The tensor that `perm` turns into x, if that takes no Transpose at run time."""
    if x.constant or x.rank - x.shape.count(1) <= 1:
        return op.transpose(x, inverse(perm))
    cut = x.made_by("Slice")
    turned = (cut.x if cut else x).made_by("Transpose")
    if turned is None or permutation(turned) != perm:
        return None
    return op.slice(turned.x, {perm[axis]: r for axis, r in slice_ranges(cut).items()}) if cut else turned.x


def _joined(op: Builder, left: Tensor, right: Tensor, axis: int) -> Tensor | None:
    a, b = left.made_by("Slice"), right.made_by("Slice")
    if a is None or b is None or a.x is not b.x:
        return None
    if not all(x.constant for x in (*a.inputs[1:], *b.inputs[1:]) if x.name):
        return None
    first, second = slice_ranges(a), slice_ranges(b)
    head, tail = first.pop(axis, None), second.pop(axis, None)
    if not head or not tail or first != second or head.step != 1 or tail.step != 1 or head.stop != tail.start:
        return None
    return op.slice(a.x, first | {axis: range(head.start, tail.stop)})
