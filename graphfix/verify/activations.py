"""The values that a graph's tensors take on one sample."""

import math
import tempfile
import weakref
from collections.abc import Iterator, MutableMapping
from typing import IO

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.weights import is_large, mapped
from graphfix.ir.evaluate import execute, missing_nodes, value_in
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import Value, fitted
from graphfix.ir.tensor import Constant, Tensor

_HELD_BYTES = 64 << 20


class Activations(MutableMapping[Tensor, Value]):
    """Computes each tensor once, when first asked. The older large ones wait in a temporary file."""

    def __init__(self, graph: Graph, sample: Sample) -> None:
        given = [*graph.inputs, *(y for node in graph.nodes if node.domain for y in node.outputs if y.name in sample)]
        self._held: dict[Tensor, Value] = {
            x: fitted(sample[x.name], x.dtype, x.shape if x.is_input else None) for x in given
        }
        self._large: dict[Tensor, int] = {}
        self._large_bytes = 0
        self._spilled: dict[Tensor, tuple[int, np.dtype, tuple[int, ...]]] = {}
        self._file: IO[bytes] | None = None
        self._failed: dict[Tensor, Unrunnable] = {}

    def of(self, tensor: Tensor) -> Value:
        if not isinstance(tensor, Constant) and tensor not in self:
            for node in missing_nodes([tensor], self):
                try:
                    execute([node], self)
                except Unrunnable as error:
                    self._failed |= dict.fromkeys(node.outputs, error)
        return value_in(self, tensor)

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._held or tensor in self._spilled or tensor in self._failed

    def __getitem__(self, tensor: Tensor) -> Value:
        if tensor in self._failed:
            raise self._failed[tensor].with_traceback(None)
        if tensor in self._held:
            return self._held[tensor]
        offset, dtype, shape = self._spilled[tensor]
        assert self._file
        return mapped(self._file, offset, math.prod(shape), dtype).reshape(shape)

    def __setitem__(self, tensor: Tensor, value: Value) -> None:
        del self[tensor]
        self._held[tensor] = value
        if isinstance(value, np.ndarray) and is_large(value.dtype, value.shape):
            self._large[tensor] = value.nbytes
            self._large_bytes += value.nbytes
            while self._large_bytes > _HELD_BYTES and len(self._large) > 2:
                self._spill(next(iter(self._large)))

    def __delitem__(self, tensor: Tensor) -> None:
        self._large_bytes -= self._large.pop(tensor, 0)
        for table in (self._held, self._spilled, self._failed):
            table.pop(tensor, None)

    def __iter__(self) -> Iterator[Tensor]:
        return iter([*self._held, *self._spilled])

    def __len__(self) -> int:
        return len(self._held) + len(self._spilled)

    def _spill(self, tensor: Tensor) -> None:
        value = self._held[tensor]
        del self[tensor]
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._spilled[tensor] = self._file.seek(0, 2), value.dtype, value.shape
        value.tofile(self._file)
