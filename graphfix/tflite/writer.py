"""Keeps track of how each ONNX tensor is stored, and converts it only when a reader needs it otherwise.

A tensor is in uint8 or in float32, with its axes in any order. So Transposes that cancel cost nothing, and a run of
operators that have no uint8 kernel is rounded only once, at its end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.tflite.grid import Grid
from graphfix.tflite.program import Buffer, Operator, Program
from graphfix.verify.statistics import ActivationStatistics

Axes: TypeAlias = tuple[int, ...]
NHWC = (0, 2, 3, 1)
PIXELS = Grid(1.0, 0)


@dataclass(frozen=True)
class Value:
    buffer: Buffer
    order: Axes
    """For each axis of the buffer, which of the ONNX tensor's it is."""

    @property
    def shape(self) -> Axes:
        """As ONNX has it."""
        return tuple(self.buffer.shape[self.order.index(axis)] for axis in range(len(self.order)))

    @property
    def grid(self) -> Grid | None:
        return self.buffer.grid


class Writer:
    def __init__(self, statistics: ActivationStatistics) -> None:
        self.program = Program()
        self.values: dict[Tensor, Value] = {}
        self._statistics = statistics
        self._converted: dict[tuple[Value, Grid | Axes | None], Value] = {}

    def grid(self, tensor: Tensor) -> Grid:
        """Its calibrated range. Where a Clip or a Concat alone reads it, theirs, which leaves them nothing to do."""
        if tensor.dtype == np.uint8:
            return PIXELS
        found = self._statistics.of(tensor)
        own = Grid.covering(float(found.minimum), float(found.maximum))
        if tensor.uses != 1 or tensor.is_output or tensor.consumers[0].op not in ("Clip", "Concat", "Relu"):
            return own
        shared, producer = self.grid(tensor.consumers[0].y), tensor.producer
        if producer and producer.op in ("Clip", "Relu") and not shared.within(*clip_bounds(producer)):
            return own
        return shared

    def stored(self, tensor: Tensor) -> Value:
        if tensor not in self.values:
            self.values[tensor] = constant(tensor.values)
        return self.values[tensor]

    def quantized(self, tensor: Tensor) -> Value:
        if tensor.dtype.kind not in "fu":
            raise Declined(f"it computes in {tensor.dtype}")
        value = self.stored(tensor)
        return value if value.grid else self.on_grid(value, self.grid(tensor))

    def plain(self, tensor: Tensor) -> Value:
        """Not quantized: float32, int32 or bool."""
        return self.on_grid(self.stored(tensor), None)

    def on_grid(self, value: Value, grid: Grid | None) -> Value:
        if value.grid == grid:
            return value
        if (value, grid) not in self._converted:
            self._converted[value, grid] = self._regridded(value, grid)
        return self._converted[value, grid]

    def _regridded(self, value: Value, grid: Grid | None) -> Value:
        if value.buffer.constant is None:
            op = "QUANTIZE" if grid else "DEQUANTIZE"
            return self.emit(op, [value], value.shape, value.order, grid or "float32")
        numbers = value.buffer.constant
        if value.grid:
            numbers = (numbers.astype(np.float32) - value.grid.zero_point) * value.grid.scale
        return Value(constant(numbers, grid).buffer, value.order)

    def arranged(self, value: Value, order: Sequence[int] | None = None) -> Value:
        """With its axes stored in this order, by default ONNX's."""
        order = tuple(range(len(value.order)) if order is None else order)
        if value.order == order:
            return value
        if (value, order) not in self._converted:
            self._converted[value, order] = self._transposed(value, order)
        return self._converted[value, order]

    def _transposed(self, value: Value, order: Axes) -> Value:
        buffer, permutation = value.buffer, [value.order.index(axis) for axis in order]
        if buffer.constant is not None:
            numbers = buffer.constant.transpose(permutation)
            return Value(Buffer(numbers.shape, buffer.dtype, buffer.grid, numbers), order)
        moved = [axis for axis in permutation if buffer.shape[axis] > 1]
        if moved == sorted(moved):
            return self.copy(value, value.shape, order)
        return self.emit("TRANSPOSE", [value, permutation], value.shape, order)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        shape, buffer = tuple(shape), value.buffer
        if value.shape == shape:
            return value
        if buffer.constant is not None:
            numbers = buffer.constant.transpose(np.argsort(value.order)).reshape(shape)
            return Value(Buffer(shape, buffer.dtype, buffer.grid, numbers), tuple(range(len(shape))))
        long_axes = [axis for axis in value.order if value.shape[axis] > 1]
        return self.copy(value if long_axes == sorted(long_axes) else self.arranged(value), shape)

    def copy(self, value: Value, shape: Sequence[int], order: Axes | None = None) -> Value:
        """The same elements, in the same order in memory."""
        sizes = list(shape if order is None else (shape[axis] for axis in order))
        return self.emit("RESHAPE", [value, sizes], shape, order, newShape=sizes)

    def aligned(self, values: Sequence[Value]) -> list[Value]:
        """Of one rank, and in the order of the largest that is computed."""
        rank = max(len(value.order) for value in values)
        values = [self.reshaped(value, (1,) * (rank - len(value.order)) + value.shape) for value in values]
        leader = max(values, key=lambda value: (value.buffer.constant is None, np.prod(value.shape)))
        return [self.arranged(value, leader.order) for value in values]

    def apply(self, op: str, *operands: Value | float, to: Grid | str | None = None, **options: Any) -> Value:
        """An operator that works element by element. A number takes the type of the last tensor."""
        dtype = [x.buffer.dtype for x in operands if isinstance(x, Value)][-1]
        values = self.aligned([x if isinstance(x, Value) else constant(np.array(x, dtype)) for x in operands])
        shape = np.broadcast_shapes(*(value.shape for value in values))
        if op == "SELECT_V2":
            to = values[1].buffer.dtype
        return self.emit(op, values, shape, values[0].order, to, **options)

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | ArrayLike],
        shape: Sequence[int],
        order: Axes | None = None,
        to: Grid | str | None = None,
        **options: Any,
    ) -> Value:
        """`shape` is as ONNX has it. The result is on the grid or of the type `to`, by default the first input's."""
        buffers = [(x if isinstance(x, Value) else constant(np.asarray(x, np.int32))).buffer for x in inputs]
        order = tuple(range(len(shape))) if order is None else order
        to = to or buffers[0].grid or buffers[0].dtype
        sizes = tuple(int(shape[axis]) for axis in order)
        output = Buffer(sizes, to.dtype, to) if isinstance(to, Grid) else Buffer(sizes, to)
        self.program.operators.append(Operator(op, buffers, output, options))
        return Value(output, order)


def stored_type(dtype: np.dtype[Any]) -> str:
    """The delegate takes no 64-bit tensor."""
    return {"f": "float32", "b": "bool"}.get(dtype.kind, "int32")


def constant(values: ArrayLike, grid: Grid | None = None) -> Value:
    numbers = np.asarray(values)
    if grid is None and numbers.dtype == np.uint8:
        grid = PIXELS
    numbers = grid.quantize(numbers) if grid else numbers.astype(stored_type(numbers.dtype), copy=False)
    return Value(Buffer(numbers.shape, numbers.dtype.name, grid, numbers), tuple(range(numbers.ndim)))


def quantized_constant(values: ArrayLike) -> Value:
    numbers = np.asarray(values)
    return constant(numbers, Grid.covering(float(numbers.min()), float(numbers.max())))


def clip_bounds(node: Node) -> tuple[float, float]:
    """Of a Relu or a Clip."""
    if node.op == "Relu":
        return 0, np.inf
    low, high = node.input(1), node.input(2)
    return (
        node.attrs.get("min", -np.inf) if low is None else low.values.item(),
        node.attrs.get("max", np.inf) if high is None else high.values.item(),
    )


Translation: TypeAlias = Callable[[Node, Writer], Value | list[Value] | None]
TRANSLATIONS: dict[str, list[Translation]] = {}


def translates(*ops: str) -> Callable[[Translation], Translation]:
    """Registers a function that gives a node's outputs. It may return None, to leave the node to the next one."""

    def register(translation: Translation) -> Translation:
        for op in ops:
            TRANSLATIONS.setdefault(op, []).append(translation)
        return translation

    return register
