"""Finds the types and shapes that ONNX cannot infer, such as those of onnxruntime's own operators, by running them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce

import numpy as np
from onnxruntime.capi._pybind_state import get_all_opkernel_def  # type: ignore[attr-defined]

from graphfix import limits
from graphfix.errors import Declined, Unrunnable
from graphfix.files.weights import Array, is_plain
from graphfix.ir.node import Node
from graphfix.ir.runtime import run_node
from graphfix.ir.tensor import OPEN, Tensor
from graphfix.ir.types import Type

_DRAWS = 6


@cache
def kernels() -> frozenset[tuple[str, str]]:
    """The domain and name of each operator that onnxruntime has on the CPU."""
    return frozenset((k.domain, k.op_name) for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider")


def has_kernel(node: Node) -> bool:
    return (node.domain, node.op) in kernels()


def types_by_running(node: Node) -> list[Type] | None:
    """A size counts as fixed only if it is the same on very unlike values. None if the node does not run."""
    inputs = [x for x in node.inputs if x.name]
    drawn = [x for x in inputs if not x.constant]
    if not has_kernel(node) or node.inner_nodes or not all(map(_can_draw, drawn)):
        return None
    runs = list(_runs(node, _DRAWS if drawn else 1))
    if not runs:
        return None
    types = [reduce(Type.union, column) for column in zip(*runs, strict=True)]
    if drawn and len(runs) == 1:
        return [kind.opened() for kind in types]
    return types


def _can_draw(x: Tensor) -> bool:
    return x.ranked and is_plain(x.dtype) and abs(x.size) <= limits.EVALUATED_ELEMENTS


def _runs(node: Node, draws: int) -> Iterator[list[Type]]:
    for draw in range(draws):
        with suppress(Declined, Unrunnable):  # such as an index out of range
            results = run_node(node, [_value(node, index, draw) for index in range(len(node.inputs))])
            if all(isinstance(result, np.ndarray) for result in results):
                yield [Type(result.dtype, result.shape) for result in results]


def _value(node: Node, index: int, draw: int) -> Array | None:
    """Zeros, ones, and then random values of growing size. Each draw gives the open dimensions another length."""
    x = node.input(index)
    if x is None or x.constant:
        return None if x is None else x.values
    shape = tuple(draw + 1 if size == OPEN else size for size in x.shape)
    random = np.random.default_rng([draw, index])
    if (node.op, index) == ("GroupQueryAttention", 5):  # the last position, which must leave room for the new tokens
        return np.full(shape, node.ints(6)[0] - 1, x.dtype)
    if draw < 2:
        return np.full(shape, draw, x.dtype)
    if x.dtype.kind == "f":
        return np.asarray(random.standard_normal(shape, np.float32) * draw, x.dtype)
    return np.asarray(random.integers(0, draw + 1, shape), x.dtype)
