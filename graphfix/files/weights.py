"""Large tensors, which stay in their file until somebody needs the values."""

import math
import os
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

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
        self.stream.seek(offset)
        return np.fromfile(self.stream, dtype, count)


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


def values_of(weight: Weight) -> Array:
    if isinstance(weight, Stored):
        return weight.file.read(weight.offset, math.prod(weight.shape), weight.dtype).reshape(weight.shape)
    return weight


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether numpy, ONNX files and onnxruntime lay this type out alike. Strings, int4 and float8 differ."""
    return dtype.isbuiltin == 1 and dtype.kind in "biuf"


def is_large(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    return is_plain(dtype) and math.prod(shape) * dtype.itemsize >= LARGE_BYTES
