"""Large tensors, which stay in their file until somebody needs the values."""

import math
import os
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphfix.errors import InputError

Array: TypeAlias = NDArray[Any]

# Smaller tensors stay in the skeleton, where shape inference can read them.
LARGE_BYTES = 1 << 15


class OpenFile:
    """Held open, so that its weights outlive a rename or a deletion."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stream = path.open("rb")
        weakref.finalize(self, self.stream.close)
        self.size, self.modified = self._stamp()

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self.stream.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, count: int, dtype: np.dtype[Any]) -> Array:
        if self._stamp() != (self.size, self.modified):
            raise InputError(f"{self.path} has changed since it was loaded. Run graphfix on it again.")
        return mapped(self.stream, offset, count, dtype)


@dataclass(frozen=True)
class Stored:
    file: OpenFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "Stored":
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} into {shape}")
        return replace(self, shape=shape)


Weight: TypeAlias = Array | Stored


def mapped(stream: IO[bytes], offset: int, count: int, dtype: np.dtype[Any]) -> Array:
    """Read-only, and in memory only while the array lives."""
    return np.asarray(np.memmap(stream, dtype, "r", offset, count)) if count else np.empty(0, dtype)


def values_of(weight: Weight) -> Array:
    if isinstance(weight, Stored):
        return weight.file.read(weight.offset, math.prod(weight.shape), weight.dtype).reshape(weight.shape)
    return weight


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether numpy, ONNX files and onnxruntime lay this type out alike. Strings, int4 and float8 differ."""
    return dtype.isbuiltin == 1 and dtype.kind in "biuf"


def is_large(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    return is_plain(dtype) and math.prod(shape) * dtype.itemsize >= LARGE_BYTES
