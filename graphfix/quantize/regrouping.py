"""An activation needs true values. With its channels in groups of like range, each group has a grid that fits it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.tensor import Tensor
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.network import Operation
from graphfix.quantize.noise import VARIANCE, Values

# A 1×1 convolution's cost grows with the square of its channels, so wide tensors go in slabs. With this many
# products in each, that cost and the fixed cost of a slab's operations balance.
_SLAB_PRODUCTS, _SLAB_WIDTHS = 6e6, (96, 384)
_LOWEST_FLOOR = -20
_FLAT = 1e-6


@dataclass(frozen=True)
class Form:
    """How an activation sits between scaled tensors."""

    scales_input: bool = False
    scales_output: bool = False
    groups: int = 1


CLOSED = Form()
FORMS = (Form(True, False), Form(False, True), *(Form(True, True, groups) for groups in (1, 2, 3, 5)))


class Activation:
    def __init__(self, operation: Operation, calibration: Calibration) -> None:
        self.operation, self._calibration = operation, calibration
        self.x, self.y = operation.inputs[0], operation.y
        self.result = Values.of(self.y, calibration)
        self.operand = Values.of(self.x, calibration)
        self._noises: dict[Form, float] = {}
        channels = self.x.shape[1]
        width = np.clip(math.sqrt(_SLAB_PRODUCTS * channels / self.x.size), *_SLAB_WIDTHS)
        self.slabs = np.array_split(np.arange(channels), max(round(channels / width), 1))

    @cached_property
    def floor(self) -> float | None:
        """The input below which the result stays the same, if it pays to have the convolution clip there."""
        if set(self.x.consumers) - set(self.operation.nodes) or not _comes_from_convolutions(self.x):
            return None
        inputs = np.arange(5 * _LOWEST_FLOOR, 1, dtype=np.float32)
        results = self.operation.applied_to(inputs)
        flat = np.logical_and.accumulate(np.abs(results - results[0]) <= _FLAT)
        floor = float(inputs[flat][-1]) if flat.any() else -math.inf
        _, low, high, gain = self.operand
        pays = floor >= _LOWEST_FLOOR and gain @ (high - floor) ** 2 < gain @ (high - low) ** 2
        return floor if pays else None

    @property
    def stored_operand(self) -> Values:
        """What is rounded on the way in, where the input is scaled."""
        if self.floor is None:
            return self.operand
        return self.operand._replace(low=np.zeros_like(self.operand.low), high=self.operand.high - self.floor)

    def noise(self, form: Form) -> float:
        """Of the roundings at the true scale, which the form adds to those of the scaled tensors."""
        if form.groups == 1:
            sides = zip(self._rounded_sides, (form.scales_input, form.scales_output), strict=True)
            added = [side for side, is_added in sides if is_added]
            return sum(VARIANCE * float((side.high.max() - side.low.min()) ** 2 * side.gain.sum()) for side in added)
        if form not in self._noises:
            self._noises[form] = sum(self._best_groups(slab, form.groups)[0] for slab in self.slabs)
        return self._noises[form]

    def groups(self, form: Form) -> list[list[Array]]:
        """For each slab, the channels of each group."""
        if form.groups == 1:
            return [[slab] for slab in self.slabs]
        return [self._best_groups(slab, form.groups)[1] for slab in self.slabs]

    def cost(self, form: Form, operation_size: int) -> float:
        """In passes over one element."""
        size = self.x.size / 6 + len(self.slabs) * operation_size / 2
        if form.groups == 1:
            return (form.scales_input + form.scales_output) * size
        return 3 * size + 3 * (form.groups - 1) * len(self.slabs) * operation_size / 2

    @cached_property
    def _rounded_sides(self) -> tuple[Values, Values]:
        operand = self.operand
        if self.floor is not None:
            operand = operand._replace(low=np.maximum(operand.low, self.floor))
        if self.operation.name in self._calibration.network.arithmetic.layers_apply:
            operand = operand._replace(gain=np.zeros_like(operand.gain))
        return operand, self.result

    def _best_groups(self, slab: Array, count: int) -> tuple[float, list[Array]]:
        """Runs of the channels, in the order of their ranges, found by dynamic programming."""
        spans = sum(side.high - side.low for side in self._rounded_sides if side.gain.any())
        order = slab[np.argsort(np.broadcast_to(spans, self.x.shape[1])[slab])]
        runs = np.add(*(_noise_of_runs(side, order) for side in self._rounded_sides))
        best, starts = runs[0], []
        for _ in range(count - 1):
            options = best[:, None] + runs
            best = options.min(0)
            starts.append(options.argmin(0))
        cuts = [len(order)]
        for start in reversed(starts):
            cuts.append(int(start[cuts[-1]]))
        return float(best[-1]), [np.sort(order[a:b]) for a, b in pairwise(sorted({0, *cuts}))]


def _noise_of_runs(values: Values, order: Array) -> Array:
    """At [a, b], the noise if the channels order[a:b] share a grid."""
    _, low, high, gain = (np.concatenate([[0], column[order]]) for column in values)
    inside = np.triu(np.ones((len(gain), len(gain)), bool), 1)
    span = np.maximum.accumulate(high * inside, 1) - np.minimum.accumulate(low * inside, 1)
    noise = VARIANCE * span**2 * np.cumsum(gain * inside, 1)
    return np.where(inside.T, np.inf, noise)


def _comes_from_convolutions(x: Tensor) -> bool:
    if x.is_output:
        return False
    if joining := x.made_by("Concat"):
        return joining.axis == 1 and all(part.uses == 1 and _comes_from_convolutions(part) for part in joining.inputs)
    convolution = x.made_by("Conv")
    return convolution is not None and all(operand.constant for operand in convolution.inputs[1:] if operand.name)
