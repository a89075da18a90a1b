"""Forms for which ONNX infers another shape than onnxruntime computes, or none. The model means what it computes."""

import math

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.ir.tensor import OPEN

_LARGEST = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def clarified_inputs(node: Node) -> dict[int, Array]:
    """New values for some inputs, by position, with which the two agree and the result is the same."""
    if node.op == "Range":
        # Exporters, and ONNX's own function bodies, give it vectors of one value.
        return {index: x.values.reshape(()) for index, x in enumerate(node.inputs) if x.constant and x.shape == (1,)}
    if node.op == "Squeeze":
        return _squeezed_axes(node)
    if node.op == "Slice":
        return _backward_ends(node)
    return {}


def resized_shape(node: Node) -> tuple[int, ...] | None:
    """onnxruntime's shape for a Resize, if it is not ONNX's. In float32, 10 × 0.7 is 7, and in float64 just less."""
    if node.op not in ("Resize", "Upsample") or not node.x.ranked:
        return None
    scales = node.input(1 if node.opset < 11 else 2)
    if "scales" in node.attrs:
        given = node.attr("scales")
    elif scales and scales.constant:
        given = scales.values.ravel().tolist()
    else:
        return None
    computed, inferred = list(node.x.shape), list(node.x.shape)
    for axis, scale in zip(node.attr("axes", range(node.x.rank)), given, strict=False):
        size = node.x.shape[axis]
        if size != OPEN and 0 < scale < 1 << 31:
            computed[axis] = int(np.float32(size) * np.float32(scale))
            inferred[axis] = math.floor(size * scale)
    return None if computed == inferred else tuple(computed)


def _squeezed_axes(node: Node) -> dict[int, Array]:
    """To onnxruntime, an empty list of axes means all that have size 1."""
    axes = node.input(1)
    if axes and axes.shape == (0,) and node.x.static and 1 in node.x.shape:
        return {1: np.flatnonzero(np.array(node.x.shape) == 1)}
    return {}


def _backward_ends(node: Node) -> dict[int, Array]:
    """To onnxruntime, the largest integer means "to the last element in the step's direction"."""
    ends, steps = node.input(2), node.input(4)
    if not (ends and steps and ends.constant and steps.constant and ends.shape == steps.shape):
        return {}
    backward = steps.values < 0
    if not backward.any():
        return {}
    to_the_front = backward & np.isin(ends.values, _LARGEST)
    return {2: np.where(to_the_front, -ends.values, ends.values)} if to_the_front.any() else {}
