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
    if twin:
        for port in twin.inputs:
            if port.name in shapes and _is_open(shapes[port.name]) and not _is_open(declared_shape(port)):
                shapes[port.name] = declared_shape(port)
    for name, shape in given.items():
        shapes[name] = list(_checked_shape(name, tuple(shape), shapes[name]))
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


def _checked_shape(name: str, shape: tuple[int, ...], declared: PartialShape) -> tuple[int, ...]:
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
