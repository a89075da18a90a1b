"""Proves what range an integer tensor's values lie in."""

import math
from itertools import product
from typing import TypeAlias

import numpy as np

from graphfix.families import MOVEMENT_OPS
from graphfix.ir.evaluate import ancestors
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

Bounds: TypeAlias = tuple[float, float]

_CHOOSING_OPS = MOVEMENT_OPS | {"Max", "Min", "ReduceMax", "ReduceMin"}
_ARITHMETIC = {"Add": lambda a, b: a + b, "Sub": lambda a, b: a - b, "Mul": lambda a, b: a * b}
_ROUNDING: dict[str, np.ufunc] = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
_FOLLOWED = _CHOOSING_OPS | {
    *_ARITHMETIC,
    *_ROUNDING,
    "Abs",
    "Cast",
    "Clip",
    "CumSum",
    "Div",
    "Mod",
    "Neg",
    "ReduceSum",
}


def bounds(tensor: Tensor) -> Bounds:
    """The least and greatest value that the tensor can hold, whatever the model's inputs are."""
    known: dict[Tensor, Bounds] = {}

    def of(x: Tensor) -> Bounds:
        if x.constant:
            return (x.values.min().item(), x.values.max().item()) if x.size else (0, 0)
        return known.get(x) or _of_type(x)

    def followed(node: Node) -> list[Tensor]:
        return [x for x in node.inputs if not x.constant] if node.op in _FOLLOWED else []

    for node in ancestors([tensor], followed):
        for y in node.outputs if node.readable else ():
            derived, (low, high) = _derive(node, y, [of(x) for x in _data_inputs(node)]), _of_type(y)
            if derived and low <= derived[0] and derived[1] <= high:  # anything wider may wrap around
                known[y] = derived
    return of(tensor)


def fits(tensor: Tensor, dtype: np.dtype) -> bool:
    low, high = bounds(tensor)
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def _of_type(x: Tensor) -> Bounds:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (0, 1) if x.dtype.kind == "b" else (-math.inf, math.inf)


def _data_inputs(node: Node) -> list[Tensor]:
    if node.op not in _FOLLOWED or not node.schema:
        return []
    if node.op not in _CHOOSING_OPS:
        return [x for x in node.inputs if x.name]
    group = node.schema.outputs[0].group
    return [x for index, x in enumerate(node.inputs) if x.name and node.schema.input(index).group == group]


def _derive(node: Node, y: Tensor, inputs: list[Bounds]) -> Bounds | None:
    op = node.op
    if op in ("ArgMax", "ArgMin") or (op == "TopK" and y is not node.y):
        return (0, node.x.shape[node.axis] - 1) if node.x.static else None
    if op == "NonZero":
        return (0, max(node.x.shape, default=0)) if node.x.static else None
    if op == "Sigmoid":
        return 0, 1
    if not inputs or node.attr("reduction", "none") != "none":
        return None
    (low, high), lows, highs = inputs[0], [b[0] for b in inputs], [b[1] for b in inputs]
    if op == "Clip":
        floor, ceiling = (inputs.pop(1) if node.input(i) else (end, end) for i, end in ((1, -math.inf), (2, math.inf)))
        return min(max(low, floor[0]), ceiling[0]), min(max(high, floor[1]), ceiling[1])
    if op in ("Min", "Max"):
        pick = min if op == "Min" else max
        return pick(lows), pick(highs)
    if op in _CHOOSING_OPS:
        filled = [0] * (op in ("Pad", "Trilu"))
        return min(lows + filled), max(highs + filled)
    if op == "Mod" and min(abs(lows[1]), abs(highs[1])) > 0:
        reach = max(abs(lows[1]), abs(highs[1]))
        return -reach if (node.attr("fmod") and low < 0) or lows[1] < 0 else 0, reach
    if not all(map(math.isfinite, lows + highs)):
        return None
    if op in _ARITHMETIC:
        corners = [_ARITHMETIC[op](a, b) for a, b in product(*inputs)]
        return min(corners), max(corners)
    if op in _ROUNDING:
        return float(_ROUNDING[op](low)), float(_ROUNDING[op](high))
    if op == "Cast":
        return math.floor(low), math.ceil(high)
    if op == "Neg":
        return -high, -low
    if op == "Abs":
        return 0, max(-low, high)
    if op == "Div" and y.dtype.kind == "i":
        return (min(low, 0), max(high, 0)) if lows[1] > 0 else (-max(-low, high), max(-low, high))
    if op in ("CumSum", "ReduceSum") and node.x.static:
        return min(low, 0) * node.x.size, max(high, 0) * node.x.size
    return None
