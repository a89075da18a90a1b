"""Proves what range a tensor's values lie in."""

import math
from itertools import product
from typing import TypeAlias

import numpy as np

from graphfix.families import MOVEMENT_OPS
from graphfix.ir.evaluate import ancestors
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

Bounds: TypeAlias = tuple[float, float]

_CHOOSING_OPS = MOVEMENT_OPS | {"Max", "Min", "ReduceMax", "ReduceMin", "TopK"}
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
    """The least and greatest value that the tensor can hold, whatever the model's inputs are. NaN is not counted."""
    known: dict[Tensor, Bounds] = {}

    def of(x: Tensor) -> Bounds:
        return _of_values(x.values) if x.constant else known.get(x, _of_type(x))

    def followed(node: Node) -> list[Tensor]:
        return [x for x in node.inputs if not x.constant] if node.op in _FOLLOWED else []

    for node in ancestors([tensor], followed):
        if not node.readable:
            continue
        inputs = [of(x) for x in _data_inputs(node)]
        for y in node.outputs:
            if derived := _derive(node, y, inputs):
                known[y] = _as_held_by(y, derived)
    return of(tensor)


def fits(tensor: Tensor, dtype: np.dtype) -> bool:
    low, high = bounds(tensor)
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def _of_values(values: np.ndarray) -> Bounds:
    numbers = values[~np.isnan(values)]
    return (numbers.min().item(), numbers.max().item()) if numbers.size else (0, 0)


def _as_held_by(y: Tensor, exact: Bounds) -> Bounds:
    """Floats round, and keep their order in doing so. Integers may wrap around to anywhere."""
    if y.dtype.kind == "f":
        with np.errstate(over="ignore"):
            low, high = np.array(exact, float).astype(y.dtype).tolist()
        return low, high
    low, high = _of_type(y)
    return exact if y.dtype.kind in "biu" and low <= exact[0] and exact[1] <= high else (low, high)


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
    if op in ("ReduceMax", "ReduceMin") and not (node.x.static and node.x.size):
        return None  # of no values, these give the type's own extreme
    low, high = inputs[0]
    lows, highs = [least for least, _ in inputs], [greatest for _, greatest in inputs]
    if op == "Clip":
        floor = inputs[1] if node.input(1) else (-math.inf, -math.inf)
        ceiling = inputs[-1] if node.input(2) else (math.inf, math.inf)
        return min(max(low, floor[0]), ceiling[0]), min(max(high, floor[1]), ceiling[1])
    if op in ("Min", "Max"):
        pick = min if op == "Min" else max
        return pick(lows), pick(highs)
    if op in ("Pad", "Trilu"):
        return min(0, *lows), max(0, *highs)
    if op in _CHOOSING_OPS:
        return min(lows), max(highs)
    if op == "Mod" and min(abs(lows[1]), abs(highs[1])) > 0:
        reach = max(abs(lows[1]), abs(highs[1]))
        may_be_negative = lows[1] < 0 or (node.attr("fmod") and low < 0)
        return (-reach, reach) if may_be_negative else (0, reach)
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
        # Rounding adds at most as much again as each term does.
        terms = node.x.size if y.dtype.kind in "iu" else 2 * node.x.size
        return min(low, 0) * terms, max(high, 0) * terms
    return None
