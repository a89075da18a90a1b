"""Reads a run of nodes that scale and shift by constants as one scale and one shift."""

from typing import NamedTuple

import numpy as np

from graphfix import Node, Tensor
from graphfix.families import STEP_OPS

from .parameters import aligned

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")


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


def finished_run(node: Node) -> Affine | None:
    """The run that ends at this node, unless the next node carries it on."""
    carried_on = node.y.uses == 1 and any(affine_step(reader) for reader in node.y.consumers)
    return None if carried_on else run_ending_at(node)


def run_ending_at(node: Node) -> Affine | None:
    run = affine_step(node)
    while run and run.x.uses == 1 and run.x.producer and (earlier := affine_step(run.x.producer)):
        run = Affine(earlier.x, earlier.scale * run.scale, earlier.shift * run.scale + run.shift)
    return run


def affine_step(node: Node) -> Affine | None:
    """One node, if it scales or shifts a float tensor by finite constants that vary along at most one axis."""
    if node.op not in AFFINE_OPS or node.kept or not node.readable or not node.static or node.y.dtype != np.float32:
        return None
    if any(reader.op in STEP_OPS for reader in node.y.consumers):
        return None  # there another rounding could change the result outright
    computed = [x for x in node.inputs if not x.constant]
    if (
        len(computed) != 1
        or computed[0].shape != node.y.shape
        or not node.y.rank
        or ends_a_fused_form(node, computed[0])
    ):
        return None
    x = computed[0]
    one = np.ones([1] * x.rank, np.float32)
    if node.op == "Neg":
        return Affine(x, -one, 0 * one)
    if node.op == "BatchNormalization":
        if x is not node.x or node.attr("training_mode") or x.rank < 2:
            return None
        gain, bias, mean, variance = (with_rank(v.values[None], x.rank) for v in node.inputs[1:])
        scale = gain / np.sqrt(variance + np.float32(node.attr("epsilon")))
        return Affine(x, scale, bias - mean * scale)
    constant, first = node.inputs[x is node.x], x is node.x
    if constant.size != max(constant.shape, default=1):
        return None
    values = constant.values.reshape(aligned(constant, x.rank))
    if not np.isfinite(values).all() or (node.op == "Div" and not (first and values.all())):
        return None
    match node.op:
        case "Add":
            return Affine(x, one, values)
        case "Sub":
            return Affine(x, one, -values) if first else Affine(x, -one, values)
    return Affine(x, values if node.op == "Mul" else 1 / values, 0 * one)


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
    return gated and any(
        operand.is_all(number) for operand in node.inputs for number in (0.5, 6, float(np.float32(1 / 6)))
    )
