"""Tensors, as rules see them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.errors import Declined
from graphfix.files.weights import Array, Weight, values_of
from graphfix.ir.guard import Links, guarded_setattr, read_only

if TYPE_CHECKING:
    from graphfix.ir.node import Node

OPEN = -1
UNKNOWN_TYPE = np.dtype("V")


class Tensor(gs.Tensor):
    """A value in the graph. A dimension that depends on the data is -1."""

    name: str
    inputs: list[Node]
    outputs: list[Node]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    ranked = True
    static = True
    constant = False
    """Whether `values` can be read: the tensor is stored, or computed from constants and shapes alone."""
    is_input = False
    is_output = False
    container: onnx.TypeProto | None = None
    """The type of a sequence, map or optional."""

    # graphsurgeon compares by name, which is slow and leaves tensors unhashable.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = guarded_setattr

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Array:
        """The constant's values. Asking a run-time tensor declines the rule."""
        raise NotImplementedError

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def consumers(self) -> list[Node]:
        return self.outputs

    @property
    def uses(self) -> int:
        return len(self.outputs) + self.is_output

    @property
    def is_port(self) -> bool:
        return self.is_input or self.is_output

    def made_by(self, *ops: str) -> Node | None:
        """The producer, if it is one of these operators and rules can read it."""
        node = self.producer
        return node if node and node.op in ops and node.readable and node.static and not node.kept else None

    def is_all(self, number: float) -> bool:
        return self.constant and bool((self.values == number).all())


class Variable(Tensor, gs.Variable):  # type: ignore[misc]
    """An input of the graph, or an output of a node."""

    evaluator: Callable[[Variable], Array] | None = None
    """Inference sets it on a tensor that it finds constant."""

    def __init__(self, name: str, dtype: np.dtype[Any] = UNKNOWN_TYPE, shape: tuple[int, ...] | None = None) -> None:
        gs.Variable.__init__(self, name)
        self.inputs, self.outputs = Links(self, "outputs"), Links(self, "inputs")
        self.computed: Array | None = None
        self.set_type(dtype, shape)

    def set_type(self, dtype: np.dtype[Any], shape: tuple[int, ...] | None) -> None:
        self.dtype, self.shape, self.ranked = dtype, shape or (), shape is not None
        self.static = shape is not None and OPEN not in shape

    @property
    def values(self) -> Array:
        if not self.constant or self.evaluator is None:
            raise Declined(f"{self.name!r} is not a constant")
        return self.evaluator(self) if self.computed is None else self.computed


class Constant(Tensor, gs.Constant):  # type: ignore[misc]
    """A tensor stored in the file. A large one is read afresh each time, so that it never stays in memory."""

    constant = True
    # Plain attributes, in place of graphsurgeon's properties.
    dtype = UNKNOWN_TYPE
    shape: tuple[int, ...] = ()

    def __init__(self, name: str, weight: Weight) -> None:
        gs.Constant.__init__(self, name, weight if isinstance(weight, np.ndarray) else np.empty(0))
        self.inputs, self.outputs = Links(self, "outputs"), Links(self, "inputs")
        self.weight = frozen(weight) if isinstance(weight, np.ndarray) else weight
        self.dtype, self.shape = weight.dtype, weight.shape

    @property  # type: ignore[misc]
    def values(self) -> Array:
        return values_of(self.weight)


def frozen(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


@read_only(False)
def absent() -> Variable:
    """Stands for an optional input or output that is left out."""
    return Variable("")
