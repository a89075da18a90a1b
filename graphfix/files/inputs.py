"""What the user says about a model's inputs: their shapes, and sample values."""

import os
import shlex
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from graphfix.errors import InputError, unknown
from graphfix.files.model import Model, dtype_of
from graphfix.files.weights import Array

Sample: TypeAlias = dict[str, Array]
SampleLike: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]
Shapes: TypeAlias = Mapping[str, Sequence[int]]


def declared_shape(port: onnx.ValueInfoProto) -> list[int | None] | None:
    """None stands for an open dimension, or for an unknown rank."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    dims = port.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]


def input_shapes(
    model: Model, given: Shapes, samples: Sequence[Sample], twin: Model | None = None
) -> dict[str, tuple[int, ...]]:
    """A fixed shape for each input: as given, else as the samples or a twin have it, else as declared with batch 1."""
    fixed = {port.name: declared_shape(port) for port in twin.inputs} if twin else {}
    ports = {port.name: port for port in model.inputs}
    for name in given.keys() - ports.keys():
        raise unknown("input", name, ports)
    shapes, options = {}, []
    for name, port in ports.items():
        declared = declared_shape(port)
        if (declared is None or None in declared) and None not in (fixed.get(name) or [None]):
            declared = fixed[name]
        if name in given:
            shapes[name] = _checked_shape(name, tuple(given[name]), declared)
        elif samples and (declared is None or None in declared):
            shapes[name] = _checked_shape(name, samples[0][name].shape, declared)
        elif declared is None or None in declared[1:]:
            dims = [str(size or (1 if axis == 0 else f"D{axis}")) for axis, size in enumerate(declared or [])]
            options.append("--input-shape " + shlex.quote(f"{name}:{','.join(dims) or 'D0,D1,...'}"))
        else:
            shapes[name] = tuple(1 if size is None else size for size in declared)
    if options:
        raise InputError(f"An input has an open dimension. Put sizes in place of each D, and add: {' '.join(options)}")
    for sample in samples:
        for name, shape in shapes.items():
            if sample[name].shape != shape:
                found = list(sample[name].shape)
                raise InputError(f"The sample for {name!r} has shape {found}, but the input has {list(shape)}.")
    return shapes


def _checked_shape(name: str, shape: tuple[int, ...], declared: list[int | None] | None) -> tuple[int, ...]:
    if declared is not None and len(shape) != len(declared):
        raise InputError(f"Input {name!r} has rank {len(declared)}, but the shape {list(shape)} has rank {len(shape)}.")
    if not all(isinstance(size, int | np.integer) and 0 < size < 1 << 62 for size in shape):
        raise InputError(f"The shape {list(shape)} for input {name!r} must hold positive whole numbers.")
    return tuple(map(int, shape))


def input_dtypes(model: Model) -> dict[str, np.dtype]:
    dtypes = {}
    for port in model.inputs:
        try:
            dtypes[port.name] = dtype_of(port.type.tensor_type.elem_type)
        except KeyError:
            raise InputError(f"Input {port.name!r} is not a tensor of a known type. NPUs take only tensors.") from None
    return dtypes


def read_sample(source: SampleLike, model: Model) -> Sample:
    dtypes = input_dtypes(model)
    label = "The sample" if isinstance(source, Mapping) else str(source)
    arrays = {k: np.asarray(v) for k, v in source.items()} if isinstance(source, Mapping) else _read_npz(Path(source))
    if len(dtypes) == 1 and list(arrays) == ["arr_0"]:  # np.savez(path, x) names its array so
        arrays = dict(zip(dtypes, arrays.values(), strict=True))
    sample = {}
    for name, dtype in dtypes.items():
        if name not in arrays:
            raise InputError(f"{label} has no array for input {name!r}. It holds: {', '.join(arrays) or 'nothing'}.")
        array = arrays[name]
        if array.dtype.kind not in "biuf" and array.dtype != dtype:
            raise InputError(f"{label} holds {array.dtype} for input {name!r}, which takes {dtype}.")
        with np.errstate(all="ignore"):
            sample[name] = array.astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(sample[name], array):
            raise InputError(f"{label} holds values for input {name!r} that {dtype} cannot hold.")
    return sample


def _read_npz(path: Path) -> Sample:
    try:
        with path.expanduser().open("rb") as stream:
            return dict(np.lib.npyio.NpzFile(stream))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not an .npz file of plain arrays. Write one with: numpy.savez(path, INPUT_NAME=array)"
        ) from None
