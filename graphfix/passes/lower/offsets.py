"""Gives a fixed shape to a Slice or a Range whose start is known only at run time, and whose length is constant."""

from collections import Counter

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, limits, rule

# A sum of multiples of single elements, each named by its tensor and its place. None stands for the number 1.
Terms = Counter[tuple[Tensor, int] | None]

_RESHAPING_OPS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_DEEPEST = 16
_WITHIN = "A Slice at a run-time offset has a fixed length now, so it must lie within its axis"


@rule("Slice", fixes="shape", open_shapes=True, assumes=_WITHIN)
def slice_at_offset_as_gather(node: Node, op: Builder) -> Outcome:
    """x[i : i + n] is x[i + (0, 1, ..., n - 1)], for a slice that lies within its axis."""
    x, starts, ends = node.inputs[:3]
    if not x.static or not starts.static or not ends.static:
        return None
    axes, steps = node.ints(3, range(starts.size)), node.ints(4, [1] * starts.size)
    for place, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        first, last = _terms(starts, place), _terms(ends, place)
        if _is_number(first) and _is_number(last):
            x = op.Slice(x, [first[None]], [last[None]], [axis], [step])
            continue
        distance = _difference(last, first)
        if distance is None or not 0 < abs(distance) <= x.shape[axis] or distance * step < 0:
            return "its length depends on the data"
        start = op.slice(starts, {0: range(place, place + 1)})
        x = op.Gather(x, op.Add(start, np.arange(0, distance, step)), axis=axis)
    return x


@rule("Range", open_shapes=True)
def range_at_offset_as_sum(node: Node, op: Builder) -> Outcome:
    """range(i, i + n, step) is i + range(0, n, step)."""
    start, limit, delta = node.inputs
    if start.dtype.kind != "i" or not delta.constant or delta.is_all(0):
        return None
    distance = _difference(_terms(limit, 0), _terms(start, 0))
    if distance is None:
        return "its length depends on the data"
    offsets = range(0, distance, node.ints(2)[0])
    return op.Add(start, np.array(offsets, start.dtype)) if len(offsets) <= limits.FOLDED_ELEMENTS else None


def _difference(first: Terms, second: Terms) -> int | None:
    """None unless it is a constant."""
    rest = _sum(first, _times(second, -1))
    return rest[None] if _is_number(rest) else None


def _terms(x: Tensor, place: int, depth: int = _DEEPEST) -> Terms:
    """One element of an integer tensor, followed back through sums, constant factors and moves."""
    if x.constant:
        return Counter({None: int(x.values.flat[place])})
    node, itself = x.producer, Terms({(x, place): 1})
    if node is None or not node.readable or not node.static or not depth:
        return itself
    widens = node.op == "Cast" and node.x.dtype.kind in "iu" and np.can_cast(node.x.dtype, x.dtype)
    if node.op in _RESHAPING_OPS or widens:
        return _terms(node.x, place, depth - 1)
    if node.op == "Concat" and x.rank == 1:
        for part in node.inputs:
            if place < part.size:
                return _terms(part, place, depth - 1)
            place -= part.size
    if node.op in ("Add", "Mul", "Sub") and all(operand.size in (1, x.size) for operand in node.inputs):
        a, b = (_terms(operand, place % operand.size, depth // 2) for operand in node.inputs)
        if node.op != "Mul":
            return _sum(a, b if node.op == "Add" else _times(b, -1))
        if _is_number(a) or _is_number(b):
            return _times(b, a[None]) if _is_number(a) else _times(a, b[None])
    return itself


def _is_number(terms: Terms) -> bool:
    return not any(factor for element, factor in terms.items() if element)


def _sum(first: Terms, second: Terms) -> Terms:
    return Counter({element: first[element] + second[element] for element in {*first, *second}})


def _times(terms: Terms, number: int) -> Terms:
    return Counter({element: factor * number for element, factor in terms.items()})
