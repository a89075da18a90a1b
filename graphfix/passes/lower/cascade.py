"""Turns pooling with a large window into a cascade of small ones."""

from collections.abc import Iterator
from dataclasses import replace

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.placement import first_taken
from ..helpers.windows import Window, placement, windows

_LARGEST_STAGE = 8


@rule("AveragePool", "MaxPool", fixes="form")
def pool_in_stages(node: Node, op: Builder) -> Outcome:
    """A maximum is the maximum of its parts' maxima, and an average is the average of its equal tiles' averages."""
    along, averaging = windows(node), node.op == "AveragePool"
    if node.x.rank != 4 or len(node.outputs) > 1 or any(w.dilation > 1 or w.overhang for w in along):
        return None
    if averaging and any(w.before or w.after for w in along):
        return None

    def first_stage(stages: list[tuple[Window, Window]]) -> tuple[Tensor, list[Window]]:
        first, rest = map(list, zip(*stages, strict=True))
        return op.like(node, [node.x], **placement(node, first), ceil_mode=None)[0], rest

    found = first_taken(op, _cascades(along, overlapping=not averaging), first_stage)
    if found is None:
        return None
    x, rest = found
    if any(w.kernel > 1 or w.stride > 1 for w in rest):
        x = op.like(node, [x], **placement(node, rest), ceil_mode=None)[0]
    return op.slice(x, {axis: range(w.count) for axis, w in enumerate(along, 2)})


def _cascades(along: list[Window], overlapping: bool) -> Iterator[list[tuple[Window, Window]]]:
    """The ways to split every axis's window in two stages, those with the longest first stride first."""
    for stride in range(_LARGEST_STAGE, 0, -1):
        kernels = range(_LARGEST_STAGE, stride - 1, -1) if overlapping else [stride]
        for kernel in kernels:
            stages = [pair for w in along if (pair := _stages(w, kernel, stride))]
            if len(stages) == len(along) and any(first.kernel > 1 for first, _ in stages):
                yield stages


def _stages(window: Window, kernel: int, stride: int) -> tuple[Window, Window] | None:
    """A first window of this kernel and stride, and the second one that makes up the whole."""
    if window.kernel == 1:
        kernel = stride = 1
    steps, spare = divmod(window.kernel - kernel, stride)
    if steps < 0 or spare or (window.count > 1 and window.stride % stride):
        return None
    # The second window can share the padding only if the first skips nothing.
    shared = steps if stride == 1 else 0
    before, after = (min(max(width - kernel // 2, 0), shared) for width in (window.before, window.after))
    first = replace(window, kernel=kernel, stride=stride, before=window.before - before, after=window.after - after)
    if max(first.before, first.after) >= kernel or first.before + first.size + first.after < kernel:
        return None
    # A window with one place never moves, so any stride will do.
    onward = window.stride // stride if window.count > 1 else min(steps + 1, 2)
    return first, replace(window, kernel=steps + 1, stride=onward, before=before, after=after)
