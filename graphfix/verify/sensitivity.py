"""Finds the tensors whose last bits matter, because of what reads them."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from graphfix.families import BROADCASTING_OPS, MOVEMENT_OPS, REDUCE_OPS, STEP_OPS, UNARY_OPS
from graphfix.ir.bodies import inner_tensors
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

_RANKING_OPS = {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"}
_JUMPING_OPS = {"Shrink", "ThresholdedRelu"}
_POOLING_OPS = {"AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"}
# Through these, round inputs give round results, which land right on a step's boundary.
_PLAIN_OPS = MOVEMENT_OPS | UNARY_OPS | BROADCASTING_OPS | REDUCE_OPS | _POOLING_OPS
_WEIGHTED_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FEW_WEIGHTS = 8
# Through these, a small value stays small.
_SCALING_OPS = MOVEMENT_OPS | {"Abs", "Cast", "Div", "Mul", "Neg", "Relu"}
_LARGE_GAIN, _LARGE_OFFSET = 1024, 256


def is_step(node: Node) -> bool:
    """Whether the smallest change to an input can change the first output outright."""
    if node.op == "Cast":
        return node.y.dtype.kind in "biu"
    return node.op in _JUMPING_OPS or (node.op in STEP_OPS and node.op != "TopK")


def has_learnt_weights(node: Node) -> bool:
    """A filter such as a box or an edge detector has only a few distinct ones."""
    weights = [x for x in node.inputs[:2] if x.constant] if node.op in _WEIGHTED_OPS else []
    return bool(weights) and len(np.unique(np.abs(weights[0].values.flat[:256]))) > _FEW_WEIGHTS


def _keeps_round_numbers(node: Node) -> bool:
    return node.op in _PLAIN_OPS or (node.op in _WEIGHTED_OPS and not has_learnt_weights(node))


def _scales(node: Node) -> bool:
    return node.op in _SCALING_OPS


def _magnifies(node: Node, x: Tensor) -> bool:
    if node.op == "Mul":
        return any(_largest(factor) > _LARGE_GAIN for factor in node.inputs)
    if node.op == "Div":
        return node.inputs[1] is x or 0 < _largest(node.inputs[1]) < 1 / _LARGE_GAIN
    if node.op == "Pow":
        exponent = node.inputs[1]
        return node.x is x and not (exponent.constant and (exponent.values >= 1).all())
    return node.op in ("Log", "Reciprocal", "ReduceLogSum", "Sqrt")


def _cancels(node: Node, _: Tensor) -> bool:
    if node.op == "Add":
        return any(term.size == 1 and _largest(term) > _LARGE_OFFSET for term in node.inputs)
    if node.op == "Sub":  # a normalization's centring leaves most of each value
        return not node.inputs[1].made_by("ReduceMean")
    return node.op in ("Cos", "Sin", "Tan")


def _largest(x: Tensor) -> float:
    """0 unless it is a constant."""
    return float(np.abs(x.values).max(initial=0)) if x.constant else 0


class Hazard(NamedTuple):
    lies_in: Callable[[Node, Tensor], bool]
    reaches_through: Callable[[Node], bool]


STEP = Hazard(lambda node, _: is_step(node) and node.op not in _RANKING_OPS, _keeps_round_numbers)
"""A threshold, a rounding or an integer Cast."""
RANKING = Hazard(lambda node, _: node.op in _RANKING_OPS, _keeps_round_numbers)
MAGNIFIER = Hazard(_magnifies, _scales)
"""A logarithm, a root, a divisor or a large gain, which needs all the digits of a small value."""
CANCELLATION = Hazard(_cancels, _scales)
"""A difference or a sine, which needs all the digits of a large value."""
HAZARDS = (STEP, RANKING, MAGNIFIER, CANCELLATION)


class Sensitivity:
    """Remembers its answers, so one serves for one sweep over the graph."""

    def __init__(self, exposed: Mapping[Hazard, Iterable[Tensor]] = {}) -> None:
        """`exposed` is for a body's outputs, of which only the outer graph knows what follows."""
        self._known = {hazard: dict.fromkeys(exposed.get(hazard, ()), True) for hazard in HAZARDS}

    def meets(self, hazard: Hazard, tensors: Iterable[Tensor]) -> bool:
        return any(self._reaches(hazard, y) for y in tensors)

    def _reaches(self, hazard: Hazard, start: Tensor) -> bool:
        known, pending = self._known[hazard], [start]
        while pending:
            x = pending[-1]
            if x in known:
                pending.pop()
            elif x.dtype.kind in "biu":
                known[x] = False
            elif any(hazard.lies_in(reader, x) for reader in x.consumers):
                known[x] = True
            else:
                readers = [reader for reader in x.consumers if reader.bodies or hazard.reaches_through(reader)]
                onward = [y for reader in readers for y in reader.outputs]
                onward += [inner for reader in readers if reader.bodies for inner in inner_tensors(reader, x)]
                unknown = [y for y in onward if y not in known]
                pending += unknown
                if not unknown:
                    known[x] = any(known[y] for y in onward)
        return known[start]
