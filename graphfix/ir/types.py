"""What is known of a tensor before the model runs, and how ONNX writes that down."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from graphfix.files.inputs import declared_shape
from graphfix.files.model import copy_without, dtype_of, element_type_of
from graphfix.ir.tensor import OPEN, UNKNOWN_TYPE, Tensor, Variable


class Type(NamedTuple):
    dtype: np.dtype[Any] = UNKNOWN_TYPE
    shape: tuple[int, ...] | None = None
    container: onnx.TypeProto | None = None

    @property
    def known(self) -> bool:
        return self.dtype != UNKNOWN_TYPE or self.container is not None

    def adds_to(self, other: "Type") -> bool:
        """Whether it tells a type, a rank or a size that the other leaves open."""
        if not other.known:
            return self.known
        return self.shape is not None and self.union(other).shape != self.shape

    def opened(self) -> "Type":
        """The same type and rank, with every size open."""
        shape = None if self.shape is None else (OPEN,) * len(self.shape)
        return Type(self.dtype, shape, self.container and _without_shapes(self.container))

    def union(self, other: "Type") -> "Type":
        """The type of a tensor that may be either."""
        if not self.known:
            return other._replace(shape=None).opened()
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return self._replace(shape=None).opened()
        return self._replace(shape=tuple(a if a == b else OPEN for a, b in zip(self.shape, other.shape, strict=True)))


def type_of(tensor: Tensor) -> Type:
    return Type(tensor.dtype, tensor.shape if tensor.ranked else None, tensor.container)


def type_proto(tensor: Tensor) -> onnx.TypeProto:
    if tensor.container:
        return tensor.container
    dims = [None if size == OPEN else size for size in tensor.shape]
    return helper.make_tensor_type_proto(element_type_of(tensor.dtype), dims if tensor.ranked else None)


def read_type(proto: onnx.TypeProto) -> Type:
    if not proto.HasField("tensor_type"):
        return Type(container=proto if proto.WhichOneof("value") else None)
    if proto.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
        return Type()
    dims = declared_shape(onnx.ValueInfoProto(type=proto))
    shape = None if dims is None else tuple(OPEN if size is None else size for size in dims)
    return Type(dtype_of(proto.tensor_type.elem_type), shape)


def take_declared_types(proto: onnx.GraphProto, tensors: Mapping[str, Tensor], with_shapes: bool) -> None:
    """ONNX cannot infer through a custom operator, so there the file's word is taken."""
    for info in (*proto.value_info, *proto.output):
        y = tensors.get(info.name)
        if isinstance(y, Variable) and y.producer and y.producer.schema is None:
            declared = read_type(info.type)
            y.set_type(declared.dtype, declared.shape if with_shapes else None)


def _without_shapes(container: onnx.TypeProto) -> onnx.TypeProto:
    result = inner = copy_without(container)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return result
