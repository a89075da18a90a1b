"""Turns any Resize into a plain one that gives the same pixels, or else into Gather or MatMul."""

import math
from typing import Any

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, rule

from ..helpers.movement import along, mix, take

_MAPPING = "coordinate_transformation_mode"


@rule("Resize")
def resize_by_its_weights(node: Node, op: Builder) -> Outcome:
    """What the node does along each axis is measured, by resizing a ramp or an identity matrix."""
    x, goal, nearest = node.x, node.y.shape, node.attr("mode") == "nearest"
    crops = node.attr(_MAPPING) == "tf_crop_and_resize"
    axes = [
        axis
        for axis in range(x.rank)
        if x.shape[axis] != goal[axis] or _scale(node, axis) != 1 or (crops and _region(node, axis) != [0, 1])
    ]
    effects = {
        axis: _effect(op, x.shape[axis], node.attrs | {"extrapolation_value": None}, _operands(node, axis))
        for axis in axes
    }
    if any(len(effect) != goal[axis] for axis, effect in effects.items()):
        return "its sizes are rounded in a way that one axis alone does not show"

    plain: dict[str, Any] = {"mode": "nearest", _MAPPING: "asymmetric", "nearest_mode": "floor"}
    if not nearest:
        plain = {
            "mode": "linear",
            _MAPPING: node.attr(_MAPPING) if node.attr(_MAPPING) in ("align_corners", "asymmetric") else "half_pixel",
        }
    native = [
        axis
        for axis in axes
        if axis >= x.rank - 2
        and np.array_equal(effects[axis], _effect(op, x.shape[axis], plain, [None, None, [1, 1, goal[axis]]]))
    ]
    if native:
        shape = [goal[axis] if axis in native else size for axis, size in enumerate(x.shape)]
        resized = op.Resize(op.reshape(x, _as_images(x.shape)), None, None, _as_images(shape), **plain)
        if (
            resized.producer
            and not op.target.refuses(resized.producer, "form")
            and not op.target.refuses(resized.producer, "operator")
        ):
            x, axes = op.reshape(resized, shape), [axis for axis in axes if axis not in native]

    if not nearest and x.dtype.kind != "f":
        return "it interpolates integers"
    for axis in axes:
        x = take(op, x, axis, np.maximum(effects[axis][:, 0] - 1, 0)) if nearest else mix(op, x, axis, effects[axis])
    if crops:
        inside = math.prod(along(effect.any(1), axis, x.rank) for axis, effect in effects.items())
        x = op.Where(np.asarray(inside, bool), x, node.attr("extrapolation_value"))
    return x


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
    return ratios[axes.index(axis)] if policy == "stretch" else min(ratios) if policy == "not_larger" else max(ratios)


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


def _effect(op: Builder, size: int, attrs: dict[str, Any], operands: list[Any]) -> np.ndarray:
    """A matrix of weights, with a row for each result. For nearest, one column: the position read, plus one."""
    nearest = attrs.get("mode", "nearest") == "nearest"
    probe = np.arange(1, size + 1, dtype=np.float32)[:, None] if nearest else np.eye(size, dtype=np.float32)
    operands = [*operands[:2], [*operands[2], probe.shape[1]]] if len(operands) > 2 else operands
    settings = attrs | {"axes": None, "keep_aspect_ratio_policy": None}
    return np.asarray(op.Resize(probe[None, None], *operands, **settings).values[0, 0])
