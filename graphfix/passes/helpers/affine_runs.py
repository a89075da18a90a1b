"""Reads a run of nodes that scale and shift by constants as one scale and one shift."""

from typing import NamedTuple

import numpy as np

from graphfix import Node, Tensor

from .parameters import aligned
from .small_values import small_values_matter

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")

# x - mean is exact where x is near the mean. Once the mean is merged into a later constant, the result is off by a
# rounding of the mean, however small the result is. These bounds are for results of about 1.
LARGEST_MEAN = 16
"""The largest shift that may move past later work. It costs 4 of float32's 24 bits."""
LARGEST_BIAS = 1024
"""The largest shift that may be rounded anew. One rounding of it is about 1e-4."""

_WIDEST_SCALE = 2.0**60


class Affine(NamedTuple):
    """x * scale + shift, with constants that broadcast against x."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray

    def along(self, axis: int) -> "tuple[np.ndarray, np.ndarray] | None":
        """The scale and shift as vectors, if they vary along this axis alone."""
        size = self.x.shape[axis]
        if any(values.size != values.shape[axis] for values in (self.scale, self.shift)):
            return None
        return np.broadcast_to(self.scale.ravel(), size), np.broadcast_to(self.shift.ravel(), size)


def with_rank(values: np.ndarray, rank: int) -> np.ndarray:
    return values.reshape(values.shape + (1,) * (rank - values.ndim))


def peak(values: np.ndarray) -> float:
    """The largest magnitude. It is NaN if any value is."""
    return float(np.abs(values).max(initial=0))


def product_is_in_range(*factors: np.ndarray) -> bool:
    """Whether the product of the largest values is 0 or far from both overflow and underflow."""
    product = np.prod([peak(factor) for factor in factors])
    return bool(product == 0 or 1 / _WIDEST_SCALE <= product <= _WIDEST_SCALE)


def finished_run(node: Node) -> Affine | None:
    """The run that ends at this node, unless the next node carries it on."""
    step = affine_step(node)
    if step is None:
        return None
    if node.y.uses == 1 and node.y.consumers:
        later = affine_step(node.y.consumers[0])
        if later and _merged(step, later):
            return None
    return _extended(step)


def run_ending_at(node: Node) -> Affine | None:
    step = affine_step(node)
    return None if step is None else _extended(step)


def affine_step(node: Node) -> Affine | None:
    """One node, if it scales or shifts a float32 tensor by moderate constants that vary along at most one axis."""
    if node.op not in AFFINE_OPS or node.kept or not node.readable or not node.static:
        return None
    if node.y.dtype != np.float32 or not node.y.rank or not node.y.size:
        return None
    computed = [x for x in node.inputs if not x.constant]
    if len(computed) != 1 or computed[0].shape != node.y.shape or ends_a_fused_form(node, computed[0]):
        return None
    with np.errstate(all="ignore"):  # what is not finite fails the test below
        step = _normalization(node, computed[0]) if node.op == "BatchNormalization" else _arithmetic(node, computed[0])
    return step if step and product_is_in_range(step.scale) and peak(step.shift) <= LARGEST_BIAS else None


def ends_a_fused_form(node: Node, x: Tensor) -> bool:
    """Compilers recognise HardSwish, Gelu and LayerNormalization only with their last factors in place."""
    before = x.made_by("Mul", "Div")
    if before is None:
        return False
    if node.op == "Add":
        return any(operand.made_by("Div") and ends_a_fused_form(before, operand) for operand in before.inputs)
    if before.op == "Div":
        return before.inputs[1].made_by("Sqrt") is not None
    gated = not any(operand.constant for operand in before.inputs)
    last_factors = (0.5, 6, float(np.float32(1 / 6)))
    return gated and any(operand.is_all(factor) for operand in node.inputs for factor in last_factors)


def _extended(run: Affine) -> Affine:
    """The run with all the steps before it that merge safely."""
    while run.x.uses == 1 and run.x.producer:
        earlier = affine_step(run.x.producer)
        longer = earlier and _merged(earlier, run)
        if longer is None:
            break
        run = longer
    return run


def _merged(earlier: Affine, later: Affine) -> Affine | None:
    """Both as one, unless the earlier shift has to cancel exactly, or the scale would overflow or underflow."""
    moved = earlier.shift * later.scale
    if peak(moved) > LARGEST_MEAN or not product_is_in_range(earlier.scale, later.scale):
        return None
    if moved.any() and small_values_matter(later.x):  # as in log(1 - p + 1e-8), whose 1 would swallow the 1e-8
        return None
    scale = earlier.scale * later.scale
    if ((np.abs(scale) < np.finfo(np.float32).tiny) & (earlier.scale != 0) & (later.scale != 0)).any():
        return None
    return Affine(earlier.x, scale, moved + later.shift)


def _normalization(node: Node, x: Tensor) -> Affine | None:
    if x is not node.x or node.attr("training_mode") or x.rank < 2:
        return None
    gain, bias, mean, variance = (with_rank(v.values[None], x.rank) for v in node.inputs[1:])
    scale = gain / np.sqrt(variance + np.float32(node.attr("epsilon")))
    return Affine(x, scale, bias - mean * scale)


def _arithmetic(node: Node, x: Tensor) -> Affine | None:
    one = np.ones([1] * x.rank, np.float32)
    if node.op == "Neg":
        return Affine(x, -one, 0 * one)
    x_is_first = x is node.x
    constant = node.inputs[1] if x_is_first else node.x
    if constant.size != max(constant.shape, default=1):
        return None
    values = constant.values.reshape(aligned(constant, x.rank))
    match node.op:
        case "Add":
            return Affine(x, one, values)
        case "Sub":
            return Affine(x, one, -values) if x_is_first else Affine(x, -one, values)
        case "Mul":
            return Affine(x, values, 0 * one)
    return Affine(x, 1 / values, 0 * one) if x_is_first else None
