"""Reads operators' parameters into one plain form, whatever spelling the exporter chose."""

from collections.abc import Sequence

from graphfix import Node, Tensor


def slice_ranges(node: Node) -> dict[int, range]:
    """The positions that a Slice takes, for each axis that it names."""
    starts, ends = node.ints(1), node.ints(2)
    axes, steps = node.ints(3, range(len(starts))), node.ints(4, [1] * len(starts))
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = node.x.shape[axis]
        start, end = (index + size if index < 0 else index for index in (start, end))
        lowest_end, highest = (0, size) if step > 0 else (-1, size - 1)
        ranges[axis % node.x.rank] = range(min(max(start, 0), highest), min(max(end, lowest_end), highest), step)
    return ranges


def permutation(node: Node) -> list[int]:
    return [axis % node.x.rank for axis in node.attr("perm", reversed(range(node.x.rank)))]


def reduced_axes(node: Node) -> list[int]:
    axes = sorted({axis % node.x.rank for axis in node.ints(1)})
    return axes if axes or node.attr("noop_with_empty_axes") else list(range(node.x.rank))


def pad_widths(node: Node) -> dict[int, tuple[int, int]]:
    """What a Pad adds before and after, for each axis that it changes."""
    pads, axes = node.ints(1), node.ints(3, range(node.x.rank))
    widths = zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True)
    return {axis % node.x.rank: width for axis, width in widths if any(width)}


def resizes_whole_frame(node: Node) -> bool:
    """Whether a Resize stretches all of its input over all of its output."""
    cropped = node.attr("coordinate_transformation_mode").startswith("tf_")
    return not cropped and node.attr("keep_aspect_ratio_policy") == "stretch"


def aligned(tensor: Tensor, rank: int) -> tuple[int, ...]:
    """The shape as broadcasting sees it."""
    return (1,) * (rank - tensor.rank) + tensor.shape


def either_order(node: Node) -> list[tuple[Tensor, Tensor]]:
    """The operands of a commutative operator, both ways round."""
    a, b = node.inputs
    return [(a, b), (b, a)]


def broadcasts(small: Sequence[int], large: Sequence[int]) -> bool:
    return all(size in (1, full) for size, full in zip(small, large, strict=True))
