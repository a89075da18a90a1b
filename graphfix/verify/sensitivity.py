"""Finds the tensors whose last bits matter, because of what reads them."""

from collections.abc import Callable, Iterable

import numpy as np

from graphfix.families import BROADCASTING_OPS, MOVEMENT_OPS, REDUCE_OPS, STEP_OPS, UNARY_OPS
from graphfix.ir.bodies import inner_tensors
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

_RANKING_OPS = {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"}
_SQUASHING_OPS = {"Erf", "Gelu", "Mish", "Sigmoid", "Softplus", "Tanh"}
_POOLING_OPS = {"AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"}
# Through these, round inputs give round results, which land right on a step's boundary.
_PLAIN_OPS = (MOVEMENT_OPS | UNARY_OPS | BROADCASTING_OPS | REDUCE_OPS | _POOLING_OPS) - _SQUASHING_OPS
_WEIGHTED_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FEW_WEIGHTS = 8
# Through these, a small value stays small.
_SCALING_OPS = MOVEMENT_OPS | {"Abs", "Cast", "Div", "Mul", "Neg", "Relu"}


def is_step(node: Node) -> bool:
    """Whether the smallest change to an input can change the first output outright."""
    if node.op == "Cast":
        return node.y.dtype.kind in "biu"
    return node.op in STEP_OPS and node.op != "TopK"


class Sensitivity:
    """Remembers its answers, so one serves for one sweep over the graph."""

    def __init__(self, before_step: Iterable[Tensor] = (), before_magnifier: Iterable[Tensor] = ()) -> None:
        """The arguments are a body's outputs, of which only the outer graph knows what follows."""
        self._before_step = dict.fromkeys(before_step, True)
        self._before_magnifier = dict.fromkeys(before_magnifier, True)

    def meets_step(self, tensors: Iterable[Tensor]) -> bool:
        """Whether a threshold, a rounding or an integer Cast follows, with only plain arithmetic in between."""
        return any(_reaches(y, _has_boundaries, _keeps_round_numbers, self._before_step) for y in tensors)

    def meets_magnifier(self, tensors: Iterable[Tensor]) -> bool:
        """Whether a logarithm, a root or a division follows, which needs all the digits of a small value."""
        return any(_reaches(y, _magnifies, lambda n: n.op in _SCALING_OPS, self._before_magnifier) for y in tensors)


def _reaches(
    start: Tensor, is_end: Callable[[Node, Tensor], bool], passes: Callable[[Node], bool], known: dict[Tensor, bool]
) -> bool:
    pending = [start]
    while pending:
        x = pending[-1]
        if x in known:
            pending.pop()
        elif x.dtype.kind in "biu":
            known[x] = False
        elif any(is_end(reader, x) for reader in x.consumers):
            known[x] = True
        else:
            onward = [y for reader in x.consumers if reader.bodies or passes(reader) for y in reader.outputs]
            onward += [inner for reader in x.consumers if reader.bodies for inner in inner_tensors(reader, x)]
            unknown = [y for y in onward if y not in known]
            pending += unknown
            if not unknown:
                known[x] = any(known[y] for y in onward)
    return known[start]


def _has_boundaries(node: Node, _: Tensor) -> bool:
    return is_step(node) and node.op not in _RANKING_OPS


def _keeps_round_numbers(node: Node) -> bool:
    """A filter such as a box or an edge detector does. Learnt weights do not."""
    if node.op not in _WEIGHTED_OPS:
        return node.op in _PLAIN_OPS
    weights = [x for x in node.inputs[:2] if x.constant]
    return not weights or len(np.unique(np.abs(weights[0].values.flat[:256]))) <= _FEW_WEIGHTS


def _magnifies(node: Node, x: Tensor) -> bool:
    if node.op == "Div":
        return node.inputs[1] is x
    if node.op == "Pow":
        exponent = node.inputs[1]
        return node.x is x and not (exponent.constant and (exponent.values >= 1).all())
    return node.op in ("Log", "Reciprocal", "ReduceLogSum", "Sqrt")
