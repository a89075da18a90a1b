"""The user's sample inputs: all checked before the work, and in memory only one at a time."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from graphfix.errors import InputError
from graphfix.files.inputs import PartialShape, Sample, input_dtypes
from graphfix.files.model import Model
from graphfix.files.npz import StreamedArray, open_npz
from graphfix.files.stacks import Stacking
from graphfix.files.weights import Array, mapped

SampleLike: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]


class Samples(Sequence[Sample]):
    """Samples that wait in a temporary file. So any is quick to get, and outlives the file that it came from."""

    def __init__(self) -> None:
        self.files: list[Path] = []
        """Those that they were read from."""
        self._extents: list[tuple[int, int]] = []

    @cached_property
    def _spool(self) -> IO[bytes]:
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, spool.close)
        return spool

    def append(self, sample: Sample) -> None:
        try:
            offset = self._spool.seek(0, os.SEEK_END)
            size = self._spool.write(pickle.dumps(sample))
            self._spool.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the samples in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
        self._extents.append((offset, size))

    def __len__(self) -> int:
        return len(self._extents)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...

    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        sample: Sample = pickle.loads(mapped(self._spool, *self._extents[index], np.dtype(np.uint8)).data)
        return sample


def read_samples(sources: Iterable[SampleLike], model: Model, required: Mapping[str, PartialShape]) -> Samples:
    """Each source holds one sample or a stack of them. All must have the `required` shapes, and the same ones."""
    samples, reader = Samples(), _Reader(model, required)
    for source in sources:
        if isinstance(source, Mapping):
            found = reader.from_arrays("The sample", source)
        elif isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            samples.files.append(path.absolute())
            found = reader.from_file(path)
        else:
            raise InputError(f"A sample is a path, or a dict of arrays by input name, not {type(source).__name__}.")
        for sample in found:
            samples.append(sample)
    return samples


class _Reader:
    def __init__(self, model: Model, required: Mapping[str, PartialShape]) -> None:
        self._dtypes = input_dtypes(model)
        self._stacking = Stacking(model, required)
        self._first_shapes: dict[str, tuple[int, ...]] = {}

    def from_file(self, path: Path) -> Iterator[Sample]:
        with open_npz(path) as archive:
            yield from self.from_arrays(str(path), archive)

    def from_arrays(self, label: str, source: Mapping[str, ArrayLike | StreamedArray]) -> Iterator[Sample]:
        arrays = {name: self._array_for(name, label, source) for name in self._dtypes}
        count, shapes = self._stacking.divide(label, {name: array.shape for name, array in arrays.items()})
        for name, shape in shapes.items():
            first = self._first_shapes.setdefault(name, shape)
            if shape != first:
                raise InputError(
                    f"{label} has shape {list(shape)} for input {name!r}, but an earlier sample has {list(first)}. "
                    "The result has fixed shapes, so all samples must agree."
                )
        pieces = {name: _pieces(array, count, shapes[name]) for name, array in arrays.items()}
        for _ in range(count):
            yield {name: self._converted(name, label, next(pieces[name])) for name in arrays}

    def _array_for(
        self, name: str, label: str, source: Mapping[str, ArrayLike | StreamedArray]
    ) -> Array | StreamedArray:
        keys = list(source)
        if len(self._dtypes) == 1 and keys == ["arr_0"]:  # np.savez(path, x) names its array so
            value = source["arr_0"]
        elif name in keys:
            value = source[name]
        else:
            held = ", ".join(map(str, keys)) or "nothing"
            raise InputError(f"{label} has no array for input {name!r}. It holds: {held}.")
        if isinstance(value, StreamedArray):
            return value
        try:
            return np.asarray(value)
        except ValueError:
            raise InputError(f"{label} holds rows of unlike shapes for input {name!r}.") from None

    def _converted(self, name: str, label: str, array: Array) -> Array:
        dtype = self._dtypes[name]
        if array.dtype.kind not in "biuf" and array.dtype != dtype:
            raise InputError(f"{label} holds {array.dtype} for input {name!r}, which takes {dtype}.")
        with np.errstate(all="ignore"):
            converted = np.array(array, dtype, order="C")
        if dtype.kind in "biu" and not np.array_equal(converted, array):
            raise InputError(f"{label} holds values for input {name!r} that {dtype} cannot hold.")
        return converted


def _pieces(array: Array | StreamedArray, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    if isinstance(array, StreamedArray):
        return array.pieces(count, shape)
    stack = array.reshape(count, *shape)
    return (stack[index, ...] for index in range(count))
