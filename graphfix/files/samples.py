"""The user's sample inputs: all checked before the work, and in memory only one at a time."""

import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from graphfix.errors import InputError
from graphfix.files.inputs import PartialShape, Sample, converted, input_dtypes
from graphfix.files.model import Model
from graphfix.files.npz import StreamedArray, open_npy, open_npz
from graphfix.files.preprocessing import frames_of, normalized
from graphfix.files.sources import File, Kind, Sources
from graphfix.files.stacks import Stacking
from graphfix.files.weights import Array, mapped
from graphfix.records.images import ImageInput

Arrays: TypeAlias = Mapping[str, ArrayLike | StreamedArray]


class Samples(Sequence[Sample]):
    """Samples that wait in a temporary file. So any is quick to get, and outlives the file that it came from."""

    def __init__(self) -> None:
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


def read_samples(
    sources: Sources,
    model: Model,
    required: Mapping[str, PartialShape],
    image: ImageInput | None = None,
    constants: Mapping[str, Array] = {},
    progress: Callable[[str], None] = lambda _: None,
) -> Samples:
    """Each source holds one sample or a stack of them. All must have the `required` shapes, and the same ones.

    A source may still hold the inputs that have become `constants`, with those values.
    """
    samples, reader = Samples(), _Reader(model, required, image, constants)
    for number, source in enumerate(sources.found, 1):
        progress(f"reading input {number} of {len(sources.found)}")
        for sample in reader.read(source):
            samples.append(sample)
    for sample in reader.last_batch():
        samples.append(sample)
    return samples


class _Reader:
    def __init__(
        self,
        model: Model,
        required: Mapping[str, PartialShape],
        image: ImageInput | None,
        constants: Mapping[str, Array],
    ) -> None:
        self._model, self._required, self._image, self._constants = model, required, image, constants
        self._dtypes = input_dtypes(model)
        self._first_shapes: dict[str, tuple[int, ...]] = {}
        self._frames: list[Array] = []

    def read(self, source: File | Mapping[str, ArrayLike] | Array) -> Iterator[Sample]:
        if isinstance(source, Mapping):
            yield from self._from_arrays("The sample", source)
        elif not isinstance(source, File):
            yield from self._from_arrays("The array", {self._only_input("An array"): source})
        elif source.kind is Kind.NPZ:
            with open_npz(source.path) as archive:
                yield from self._from_arrays(str(source.path), archive)
        elif source.kind is Kind.NPY:
            with open_npy(source.path) as array:
                yield from self._from_arrays(str(source.path), {self._only_input(str(source.path)): array})
        else:
            yield from self._from_image(source.path)

    def last_batch(self) -> Iterator[Sample]:
        """The images that wait for a batch, repeated until they fill it."""
        if self._image and self._frames:
            frames, self._frames = np.resize(self._frames, self._image.frame_shape), []
            yield {self._image.name: self._from_frames("An image", frames)}

    def _from_image(self, path: Path) -> Iterator[Sample]:
        from graphfix.files.images import read_frame  # Pillow takes a while to import

        assert self._image
        self._only_input(str(path))
        self._frames.append(read_frame(path, self._image))
        if len(self._frames) == self._image.batch:
            yield from self.last_batch()

    def _only_input(self, label: str) -> str:
        if len(self._dtypes) != 1:
            raise InputError(
                f"{label} feeds one input, and the model has {len(self._dtypes)}: {', '.join(self._dtypes)}. Make the "
                "others constants with --input-value NAME:VALUE, or give .npz files with an array for each."
            )
        return next(iter(self._dtypes))

    def _from_arrays(self, label: str, source: Arrays) -> Iterator[Sample]:
        arrays = {name: self._array_for(name, label, source) for name in self._dtypes}
        image, required, raw = self._image, dict(self._required), False
        if image:
            raw = _holds_frames(arrays[image.name], image, self._dtypes[image.name])
            required[image.name] = list(image.frame_shape if raw else image.shape)
        stacking = Stacking(self._model, required)
        count, shapes = stacking.divide(label, {name: array.shape for name, array in arrays.items()})
        for name in self._constants.keys() & set(source):
            self._check_constant(name, label, self._array_for(name, label, source), count)
        pieces = {name: _pieces(array, count, shapes[name]) for name, array in arrays.items()}
        for _ in range(count):
            sample = {name: self._value(name, label, next(pieces[name]), raw) for name in arrays}
            self._check_shapes(label, sample)
            yield sample

    def _array_for(self, name: str, label: str, source: Arrays) -> Array | StreamedArray:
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

    def _value(self, name: str, label: str, array: Array, raw: bool) -> Array:
        if not self._image or name != self._image.name:
            return converted(array, self._dtypes[name], label, name)
        if raw:
            return self._from_frames(label, array)
        values = converted(array, self._dtypes[name], label, name)
        frames = frames_of(values, self._image, label)  # without a camera too, as it shows a wrong mean
        return self._from_frames(label, frames) if self._image.camera else values

    def _from_frames(self, label: str, frames: Array) -> Array:
        assert self._image
        if self._image.camera:
            return np.ascontiguousarray(frames)
        return converted(normalized(frames, self._image), self._dtypes[self._image.name], label, self._image.name)

    def _check_shapes(self, label: str, sample: Sample) -> None:
        for name, array in sample.items():
            first = self._first_shapes.setdefault(name, array.shape)
            if array.shape != first:
                raise InputError(
                    f"{label} has shape {list(array.shape)} for input {name!r}, but an earlier sample has "
                    f"{list(first)}. The result has fixed shapes, so all samples must agree."
                )

    def _check_constant(self, name: str, label: str, array: Array | StreamedArray, count: int) -> None:
        """A stack may hold the constant once, or for each of its samples."""
        value, size = self._constants[name].ravel(), math.prod(array.shape)
        if not value.size:
            return
        copies = 1 if size % (count * value.size) else count
        for piece in _pieces(array, copies, (size // copies,)):
            held = converted(piece, value.dtype, label, name)
            if held.size % value.size or (held.reshape(-1, value.size) != value).any():
                raise InputError(
                    f"{label} holds {np.array2string(held, separator=',', threshold=8)} for input {name!r}, "
                    "which is not what --input-value makes it. Make the two agree, or leave that array out."
                )


def _holds_frames(array: Array | StreamedArray, image: ImageInput, dtype: np.dtype) -> bool:
    """uint8 means raw pixels. For an input that takes uint8 itself, the array may also be just what that takes."""
    if array.dtype != np.uint8:
        return False
    return dtype != np.uint8 or array.shape[-3:] != image.shape[-3:]


def _pieces(array: Array | StreamedArray, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    if isinstance(array, StreamedArray):
        return array.pieces(count, shape)
    stack = array.reshape(count, *shape)
    return (stack[index, ...] for index in range(count))
