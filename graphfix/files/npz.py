"""Reads the arrays of an .npz or .npy file piece by piece, where numpy would load each one whole."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphfix.errors import InputError
from graphfix.files.weights import Array


class StreamedArray:
    """An array whose values are still in its .npy stream."""

    def __init__(self, stream: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._fortran_order, self.dtype = read_header(stream)
        self._stream = stream
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects")

    def pieces(self, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
        """The array cut along its first axis into `count` pieces of this shape."""
        if self._fortran_order:  # each piece is spread over the whole stream
            yield from self._read(self.shape[::-1]).T.reshape(count, *shape)
        else:
            for _ in range(count):
                yield self._read(shape)

    def _read(self, shape: tuple[int, ...]) -> Array:
        return np.frombuffer(self._stream.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)


class Archive(Mapping[str, StreamedArray]):
    """Opens only the arrays that are asked for."""

    def __init__(self, file: zipfile.ZipFile, streams: ExitStack) -> None:
        self._file, self._streams = file, streams
        self._members = {name.removesuffix(".npy"): name for name in file.namelist()}

    def __getitem__(self, name: str) -> StreamedArray:
        return StreamedArray(self._streams.enter_context(self._file.open(self._members[name])))

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    advice = "not an .npz file of plain arrays. Write one with: numpy.savez(path, INPUT_NAME=array)"
    with _reading(path, advice), zipfile.ZipFile(path) as file, ExitStack() as streams:
        yield Archive(file, streams)


@contextmanager
def open_npy(path: Path) -> Iterator[StreamedArray]:
    advice = "not an .npy file of one plain array. Write one with: numpy.save(path, array)"
    with _reading(path, advice), path.open("rb") as stream:
        yield StreamedArray(stream)


@contextmanager
def _reading(path: Path, advice: str) -> Iterator[None]:
    """Damage that shows while the arrays are read is an InputError too."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError, OverflowError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged, or {advice}") from None
