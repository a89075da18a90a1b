"""Turns any Resize into a plain one that gives the same pixels, or else into Gather and weighted sums."""

import math
from typing import Any

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, limits, rule

from ..helpers.movement import along, take
from ..helpers.stable import widened
from ..helpers.taps import Taps, weighted_sums

_MAPPING = "coordinate_transformation_mode"
_LONGEST = 1 << 22


@rule("Resize")
def resize_by_its_weights(node: Node, op: Builder) -> Outcome:
    """Along each axis, a Resize is a weighted sum of a few neighbours, with weights that the data do not affect."""
    x, goal, nearest = node.x, node.y.shape, node.attr("mode") == "nearest"
    crops = node.attr(_MAPPING) == "tf_crop_and_resize"
    settings = node.attrs | {"extrapolation_value": None, "axes": None, "keep_aspect_ratio_policy": None}
    taps = {}
    for axis, size in enumerate(x.shape):
        if size != goal[axis] or _scale(node, axis) != 1 or (crops and _region(node, axis) != [0, 1]):
            taps[axis] = _measure(op, size, _reach(node, axis), settings, _operands(node, axis))
            if taps[axis].count != goal[axis]:
                return "its sizes are rounded in a way that one axis alone does not show"

    x, done = _resize_plainly(node, op, taps)
    if not nearest and x.dtype.kind != "f":
        return "it interpolates integers"
    if node.attr("mode") == "cubic":  # its weights overshoot
        x = widened(op, x)
    inside = np.array(True)
    for axis in sorted(taps.keys() - done):
        if nearest:
            sources = np.zeros(goal[axis], np.int64)
            sources[taps[axis].targets] = taps[axis].sources
            x = take(op, x, axis, sources)
        else:
            x = weighted_sums(op, x, axis, taps[axis])
        inside = inside & along(np.isin(np.arange(goal[axis]), taps[axis].targets), axis, x.rank)
    x = op.cast(x, node.y.dtype)
    return x if inside.all() else op.Where(inside, x, node.attr("extrapolation_value"))


def _resize_plainly(node: Node, op: Builder, taps: dict[int, Taps]) -> tuple[Tensor, list[int]]:
    """The input resized along those of its last two axes where a plain mode has the same taps, and those axes."""
    x, goal = node.x, node.y.shape
    if node.attr("mode") == "nearest":
        plain = {"mode": "nearest", _MAPPING: "asymmetric", "nearest_mode": "floor"}
    elif node.attr(_MAPPING) in ("align_corners", "asymmetric"):
        plain = {"mode": "linear", _MAPPING: node.attr(_MAPPING)}
    else:
        plain = {"mode": "linear", _MAPPING: "half_pixel"}
    axes = [
        axis
        for axis in taps
        if axis >= x.rank - 2
        and taps[axis] == _measure(op, x.shape[axis], _reach(node, axis), plain, [None, None, [1, 1, goal[axis]]])
    ]
    if not axes:
        return x, []
    shape = [goal[axis] if axis in axes else size for axis, size in enumerate(x.shape)]
    resized = op.Resize(op.reshape(x, _as_images(x.shape)), None, None, _as_images(shape), **plain)
    if not resized.producer or any(op.target.refuses(resized.producer, kind) for kind in ("form", "operator")):
        return x, []
    return op.reshape(resized, shape), axes


def _as_images(shape: list[int] | tuple[int, ...]) -> list[int]:
    padded = [1] * (4 - len(shape)) + list(shape)
    return [padded[0], math.prod(padded[1:-2]), *padded[-2:]]


def _named_axes(node: Node) -> list[int]:
    return [axis % node.x.rank for axis in node.attr("axes", range(node.x.rank))]


def _scale(node: Node, axis: int) -> float:
    axes, scales = _named_axes(node), node.input(2)
    if axis not in axes:
        return 1
    if scales is not None and scales.size:
        return float(scales.values[axes.index(axis)])
    ratios = [size / node.x.shape[named] for named, size in zip(axes, node.ints(3), strict=True)]
    policy = node.attr("keep_aspect_ratio_policy")
    if policy == "stretch":
        return ratios[axes.index(axis)]
    return min(ratios) if policy == "not_larger" else max(ratios)


def _region(node: Node, axis: int) -> list[float]:
    axes, roi = _named_axes(node), node.input(1)
    return [0, 1] if axis not in axes or roi is None else roi.values[axes.index(axis) :: len(axes)].tolist()


def _operands(node: Node, axis: int) -> list[Any]:
    """The node's roi, scales and sizes for this axis alone, as the third of four."""
    start, end = _region(node, axis) if node.attr(_MAPPING) == "tf_crop_and_resize" else (0, 1)
    roi = np.array([0, 0, start, 0, 1, 1, end, 1], np.float32)
    scale, size = _scale(node, axis), node.y.shape[axis]
    by_sizes = node.input(3) is not None
    if by_sizes and (
        node.attr("keep_aspect_ratio_policy") == "stretch" or math.floor(node.x.shape[axis] * scale) != size
    ):
        if not math.isclose(node.x.shape[axis] * scale, size):
            raise Declined("it keeps the aspect ratio with a rounded size")
        return [roi, None, [1, 1, size]]
    return [roi, [1, 1, scale, 1]]


def _reach(node: Node, axis: int) -> int:
    """No tap is further than this from the middle of its result's taps. Antialiasing widens the filter to suit."""
    widening = max(1 / _scale(node, axis), 1) if node.attr("antialias") else 1
    return math.ceil(2 * widening) + 2


def _measure(op: Builder, size: int, reach: int, attrs: dict[str, Any], operands: list[Any]) -> Taps:
    """The taps of a Resize along one axis, found by resizing a ramp and some combs."""
    if size > _LONGEST:
        raise Declined(f"float32 is too coarse for the positions along an axis of {size}")

    def resized(probe: np.ndarray) -> np.ndarray:
        sized = [*operands[:2], [*operands[2], probe.shape[1]]] if len(operands) > 2 else operands
        return np.asarray(op.Resize(probe[None, None].astype(np.float32), *sized, **attrs).values[0, 0])

    # The ramp shows where each result reads. It starts at 1, as a result outside the input is 0.
    middles = np.rint(resized(np.arange(1, size + 1)[:, None])[:, 0]).astype(np.int64) - 1
    if attrs.get("mode", "nearest") == "nearest":
        targets = np.flatnonzero(middles >= 0)
        return Taps(len(middles), targets, middles[targets], np.ones(len(targets)))
    # A result meets at most one tooth of each comb, so the comb shows that tooth's weight.
    period = 2 * reach + 1
    combs = min(period, size)
    if size * combs > limits.EVALUATED_ELEMENTS:
        raise Declined(f"its filter of {period} taps is too wide to measure")
    responses = resized(np.arange(size)[:, None] % period == np.arange(combs))
    targets, teeth = np.nonzero(responses)
    first = np.maximum(middles[targets] - reach, 0)
    return Taps(len(middles), targets, first + (teeth - first) % period, responses[targets, teeth])
