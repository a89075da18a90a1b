"""A model's inputs: their types, and the shapes that a run fixes."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from graphfix.errors import InputError, unknown
from graphfix.files.model import Model, dtype_of
from graphfix.files.weights import Array

Sample: TypeAlias = dict[str, Array]
Shapes: TypeAlias = Mapping[str, Sequence[int]]
PartialShape: TypeAlias = list[int | None] | None
"""None stands for an open dimension, or for an unknown rank."""


def declared_shape(port: onnx.ValueInfoProto) -> PartialShape:
    if not port.type.tensor_type.HasField("shape"):
        return None
    dims = port.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]


def required_shapes(model: Model, given: Shapes, twin: Model | None = None) -> dict[str, PartialShape]:
    """What is known of each input without samples: as given, else as declared, with open sizes as a twin fixes them."""
    shapes = {port.name: declared_shape(port) for port in model.inputs}
    for name in given.keys() - shapes.keys():
        raise unknown("input", name, shapes)
    dtypes = input_dtypes(model)
    for port in twin.inputs if twin else ():
        if port.name in shapes and _is_open(shapes[port.name]):
            shapes[port.name] = _as_in_twin(shapes[port.name], dtypes[port.name], port)
    for name, shape in given.items():
        shapes[name] = list(checked_shape(name, tuple(shape), shapes[name], may_be_empty=len(shapes) > 1))
    return shapes


def input_shapes(
    model: Model, given: Shapes, samples: Sequence[Sample], twin: Model | None = None
) -> dict[str, tuple[int, ...]]:
    """A fixed shape for each input. Open sizes come from the samples. Without any, an open first one becomes 1."""
    required = required_shapes(model, given, twin)
    if samples:
        first = samples[0]
        return {name: first[name].shape for name in required}
    shapes, options = {}, []
    for name, shape in required.items():
        if shape is None or None in shape[1:]:
            options.append(shape_option(name, shape))
        else:
            shapes[name] = tuple(1 if size is None else size for size in shape)
    if options:
        raise InputError(f"An input has an open dimension. Put sizes in place of each D, and add: {' '.join(options)}")
    return shapes


def shape_option(name: str, shape: Sequence[int | None] | None) -> str:
    """The option that fixes this shape, with a D for each size that the user must choose."""
    if shape is None:
        sizes = ["D0", "D1", "..."]
    else:
        batch, *others = shape
        sizes = [str(batch or 1), *(str(size or f"D{axis}") for axis, size in enumerate(others, 1))]
    return "--input-shape " + shlex.quote(f"{name}:{','.join(sizes)}")


def _is_open(shape: PartialShape) -> bool:
    return shape is None or None in shape


def _as_in_twin(shape: PartialShape, dtype: np.dtype, port: onnx.ValueInfoProto) -> PartialShape:
    """A result's port may have gained a first axis of size 1. One that takes raw frames has another layout."""
    fixed = declared_shape(port)
    if fixed is None or None in fixed or input_dtype(port) == np.uint8 != dtype:
        return shape
    return fixed[1:] if shape is not None and len(fixed) == len(shape) + 1 and fixed[0] == 1 else fixed


def checked_shape(name: str, shape: tuple[int, ...], declared: PartialShape, may_be_empty: bool) -> tuple[int, ...]:
    """Beside other inputs, one may be empty, as a cache is at the first step."""
    if declared is not None and len(shape) != len(declared):
        raise InputError(f"Input {name!r} has rank {len(declared)}, but the shape {list(shape)} has rank {len(shape)}.")
    smallest = 0 if may_be_empty else 1
    if not all(isinstance(size, int | np.integer) and smallest <= size < 1 << 62 for size in shape):
        raise InputError(f"The shape {list(shape)} for input {name!r} must hold positive whole numbers.")
    return tuple(map(int, shape))


def input_dtypes(model: Model) -> dict[str, np.dtype]:
    return {port.name: input_dtype(port) for port in model.inputs}


def input_dtype(port: onnx.ValueInfoProto) -> np.dtype:
    try:
        return dtype_of(port.type.tensor_type.elem_type)
    except KeyError:
        raise InputError(f"Input {port.name!r} is not a tensor of a known type. NPUs take only tensors.") from None


def converted(array: Array, dtype: np.dtype, label: str, name: str) -> Array:
    """The user's values for an input, in its type. `label` says where they come from."""
    if array.dtype.kind not in "biuf" and array.dtype != dtype:
        raise InputError(f"{label} holds {array.dtype} for input {name!r}, which takes {dtype}.")
    with np.errstate(all="ignore"):
        result = np.array(array, dtype, order="C")
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise InputError(f"{label} holds values for input {name!r} that {dtype} cannot hold.")
    return result
