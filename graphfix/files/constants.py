"""Turns inputs into constants, such as a sample rate or a mask that never changes."""

import json
import math
import re
import shlex
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import numpy_helper

from graphfix.errors import InputError
from graphfix.files.inputs import PartialShape, converted, declared_shape, input_dtype, shape_option
from graphfix.files.model import Model, copy_without
from graphfix.files.weights import Array, is_large
from graphfix.limits import TENSOR_BYTES


def without_inputs(model: Model, names: Collection[str]) -> Model:
    """The model with these inputs undeclared, and with no default for them. It cannot run until they are defined."""
    if not names:
        return model
    skeleton = copy_without(model.skeleton)
    for entries in (skeleton.graph.input, skeleton.graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name in names:
                del entries[index]
    return Model(skeleton, {name: weight for name, weight in model.weights.items() if name not in names}, model.files)


def with_constants(model: Model, values: Mapping[str, Array]) -> Model:
    """Each array has its input's type and shape. Those for which the model has no input are left out."""
    names = [port.name for port in model.skeleton.graph.input if port.name in values]
    fixed = without_inputs(model, names)
    for name in names:
        if is_large(values[name].dtype, values[name].shape):
            fixed.weights[name] = values[name]
        else:
            fixed.skeleton.graph.initializer.append(numpy_helper.from_array(values[name], name))
    return fixed


def typed_value(port: onnx.ValueInfoProto, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"--input-value holds rows of unlike shapes for input {port.name!r}.") from None
    typed = converted(array, input_dtype(port), "--input-value", port.name)
    if typed.dtype.kind == "f" and (np.isinf(typed) & np.isfinite(array)).any():
        raise InputError(f"--input-value holds values for input {port.name!r} that {typed.dtype} cannot hold.")
    return typed


def shaped_value(name: str, value: Array, shape: PartialShape) -> Array:
    """One number fills the input. A list gives each element, and its length may settle an open size."""
    if shape is None or (value.ndim == len(shape) and None in shape and value.size != 1):
        return value
    sizes = list(shape)
    if sizes[:1] == [None] and (value.size == 1 or None in sizes[1:]):
        sizes[0] = 1
    known = [size for size in sizes if size is not None]
    if value.size == 1 and sizes == known:
        if math.prod(known) * value.itemsize > TENSOR_BYTES:
            raise InputError(f"Input {name!r} would take more than {TENSOR_BYTES >> 30} GiB, with shape {known}.")
        return np.full(known, value.reshape(()))
    if value.size == 1 or sizes.count(None) > 1:
        raise InputError(
            f"Input {name!r} has an open dimension. Put sizes in place of each D, and add: {shape_option(name, shape)}"
        )
    try:
        shaped = value.reshape([-1 if size is None else size for size in sizes])
    except ValueError:
        shaped = None
    if shaped is None or (value.squeeze().ndim > 1 and value.squeeze().shape != shaped.squeeze().shape):
        raise InputError(
            f"--input-value has shape {list(value.shape)} for input {name!r}, which takes {shape}. "
            "Give one number for all elements, or one for each."
        )
    return shaped


def shape_among(
    port: onnx.ValueInfoProto, others: Iterable[onnx.ValueInfoProto], shapes: Mapping[str, tuple[int, ...]]
) -> PartialShape:
    """The port's shape, in which a named size is as in the other inputs. So a mask is as long as its tokens."""
    declared = declared_shape(port)
    if declared is None:
        return None
    named: dict[str, int] = {}
    for other in others:
        symbols, shape = _symbols(other), shapes.get(other.name, ())
        if len(symbols) == len(shape):
            named |= {symbol: size for symbol, size in zip(symbols, shape, strict=True) if symbol not in ("", "?")}
    return [named.get(symbol, size) for symbol, size in zip(_symbols(port), declared, strict=True)]


def _symbols(port: onnx.ValueInfoProto) -> list[str]:
    return [dim.dim_param for dim in port.type.tensor_type.shape.dim]


def parse_value(text: str) -> ArrayLike | None:
    """A number, true or false, or several with commas between them, and in brackets if nested. Else None."""

    def as_json(word: re.Match[str]) -> str:
        if word[0] in ("true", "false"):
            return word[0]
        return json.dumps(int(word[0]) if re.fullmatch(r"[-+]?\d+", word[0]) else float(word[0]))

    try:
        values = json.loads("[" + re.sub(r"[^\s,\[\]]+", as_json, text.lower()) + "]")
    except (ValueError, RecursionError):
        return None
    return values[0] if len(values) == 1 else values or None


def value_option(name: str, value: Array) -> str:
    """The option that gives the input this value."""
    values = value.ravel()
    if (values == values[:1]).all():
        values = values[:1]
    return "--input-value " + shlex.quote(f"{name}:{','.join(str(element).lower() for element in values)}")
