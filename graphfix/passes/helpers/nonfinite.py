"""Finds where a model makes Inf or NaN of its own, or is given them in a mask."""

import math

import numpy as np

from graphfix import Node, Tensor, limits

from .parameters import either_order
from .reachable import reachable
from .readers import PLAIN_OPS

SPREADS_NONFINITE = "the model may make Inf or NaN here, and weights of 0 would spread them"

_UNBOUNDED_OPS = frozenset(
    (
        "Acos",
        "Acosh",
        "Asin",
        "Atanh",
        "Cosh",
        "Exp",
        "If",
        "Loop",
        "LpNormalization",
        "Mod",
        "ReduceLogSum",
        "Scan",
        "Sinh",
    )
)
_NONNEGATIVE_OPS = ("Abs", "Exp", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Relu", "Sigmoid", "Softmax", "Softplus")
# None of their results lies below the least value of the first input.
_AVERAGING_OPS = (
    "Expand",
    "GlobalAveragePool",
    "ReduceMax",
    "ReduceMean",
    "Reshape",
    "Slice",
    "Transpose",
    "Unsqueeze",
)
_WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_DEEPEST = 8


def may_be_nonfinite(x: Tensor) -> bool:
    """Whether x descends from a constant that is Inf, NaN or near overflow, or from an operator with a pole.

    Weights, and the sums and products of activations, are taken to be finite.
    """
    return any(_is_origin(tensor) for tensor in reachable(x, _sources))


def may_hold_a_mask_from_outside(logits: Tensor) -> bool:
    """Whether a float input reaches the logits through plain arithmetic alone. It may hold -Inf or the lowest float."""
    return any(x.producer is None and not x.constant and x.name for x in reachable(logits, _plain_operands))


def _plain_operands(y: Tensor) -> list[Tensor]:
    return list(y.producer.inputs) if y.producer and y.producer.op in PLAIN_OPS else []


def _is_origin(x: Tensor) -> bool:
    if x.constant:
        return not (np.abs(x.values) <= _largest_activation(x)).all()
    return x.producer is not None and _has_pole_or_overflows(x.producer)


def _largest_activation(x: Tensor) -> float:
    """The product of two such values is still finite."""
    return math.sqrt(np.finfo(np.float16 if x.dtype.itemsize <= 2 else x.dtype).max)


def _has_pole_or_overflows(node: Node) -> bool:
    if not node.readable or node.op in _UNBOUNDED_OPS or node.attr("epsilon") == 0:
        return True
    match node.op:
        case "Cast":
            return node.x.dtype.kind == "f" and node.y.dtype.itemsize < node.x.dtype.itemsize
        case "Div":
            divisor = node.inputs[1]
            return not divisor.values.all() if divisor.constant else _least(divisor) <= 0
        case "Log" | "Reciprocal":
            return _least(node.x) <= 0
        case "Sqrt":
            return _least(node.x) < 0
        case "Pow":
            exponent = node.inputs[1]
            if not exponent.constant:
                return True
            polynomial = ((exponent.values >= 0) & (exponent.values % 1 == 0)).all()
            return not polynomial and _least(node.x) <= 0
    return False


def _sources(y: Tensor) -> list[Tensor]:
    """The tensors from which an Inf or NaN would reach y in one step."""
    node = y.producer
    if node is None or y.constant:
        return []
    if node.op == "Softmax":
        return _unmasked(node.x, node.axis - node.x.rank)
    if node.op in (*_WEIGHTED_OPS, "Clip", "Max", "Min"):
        return [x for x in node.inputs if not x.constant]
    if node.op == "Gather" and node.x.constant and node.x.size > limits.FOLDED_ELEMENTS:  # a table of embeddings
        return []
    return list(node.inputs)


def _unmasked(logits: Tensor, axis: int) -> list[Tensor]:
    """A Softmax's logits, less one mask that leaves a finite value in each row. The axis counts from the back."""
    masking = logits.made_by("Add")
    if masking is None:
        return [x for x in _choices(logits) if not (x.constant and np.isfinite(x.values).all())]
    for scores, mask in either_order(masking):
        if mask.constant and mask.rank >= -axis:
            if (mask.values < np.inf).all() and _has_headroom(mask).any(axis).all():
                return [scores]
        elif all(x.constant and _has_headroom(x).all() for x in _choices(mask)):
            return [scores]
    return [logits]


def _has_headroom(mask: Tensor) -> np.ndarray:
    """Where a mask stays finite when a score is added. The lowest float32 does, and the lowest float16 does not."""
    with np.errstate(over="ignore"):
        return np.asarray(np.isfinite(np.abs(mask.values) + mask.dtype.type(_largest_activation(mask))))


def _choices(x: Tensor, depth: int = _DEEPEST) -> list[Tensor]:
    """The tensors from which x takes its values as they are."""
    node = x.made_by("Expand", "Reshape", "Slice", "Unsqueeze", "Where")
    if node is None or x.constant or not depth:
        return [x]
    operands = node.inputs[1:] if node.op == "Where" else [node.x]
    return [choice for operand in operands for choice in _choices(operand, depth - 1)]


def _least(x: Tensor, depth: int = _DEEPEST) -> float:
    """A lower bound on x. It sees that a variance plus an epsilon is positive."""
    if x.constant:
        return float(x.values.min()) if x.size else math.inf
    node = x.producer
    if node is None or not node.readable or not depth:
        return -math.inf
    if node.op in _NONNEGATIVE_OPS or _is_square(node):
        return 0
    if node.op in _AVERAGING_OPS:
        return _least(node.x, depth - 1)
    match node.op:
        case "Add":
            return sum(_least(term, depth - 1) for term in node.inputs)
        case "Max":
            return max(_least(operand, depth - 1) for operand in node.inputs)
        case "Clip" if node.input(1):
            return min(_least(bound, depth - 1) for bound in node.inputs[1:] if bound.name)
        case "Sqrt":
            return math.sqrt(max(_least(node.x, depth - 1), 0))
        case "Conv" | "Mul" | "ReduceSum":
            factors = [operand for operand in node.inputs if operand.dtype.kind == "f"]
            return 0 if all(_least(factor, depth - 1) >= 0 for factor in factors) else -math.inf
    return -math.inf


def _is_square(node: Node) -> bool:
    if node.op == "Mul":
        return node.x is node.inputs[1]
    return node.op == "Pow" and node.inputs[1].is_all(2)
