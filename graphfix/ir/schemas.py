"""What the ONNX specification says about each operator."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper

from graphfix.files.model import dtype_of

# Rules read and emit operators as this opset defines them.
WORKING_OPSET = 22

_DTYPES = {f"tensor({name.lower()})": dtype_of(number) for name, number in onnx.TensorProto.DataType.items() if number}
_CONTAINERS = {"seq": "sequence_type", "optional": "optional_type", "map": "map_type"}


@dataclass(frozen=True)
class Parameter:
    name: str
    group: str
    homogeneous: bool
    """Whether it has the same element type as the other parameters of its group."""
    dtypes: frozenset[np.dtype[Any]]
    containers: frozenset[str]
    """What it may be besides a tensor, by the names of TypeProto's fields."""


@dataclass(frozen=True)
class Schema:
    definition: Any
    """An onnx.defs.OpSchema, whose type stubs lack much of it."""
    since: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    defaults: dict[str, Any]
    attribute_types: dict[str, int]

    def input(self, index: int) -> Parameter:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Parameter:
        return self.outputs[min(index, len(self.outputs) - 1)]


@cache
def schema_of(op: str, opset: int, domain: str = "") -> Schema | None:
    try:
        definition: Any = defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None

    def parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
        dtypes = frozenset(_DTYPES[name] for name in formal.types if name in _DTYPES)
        kinds = {name.partition("(")[0] for name in formal.types}
        containers = frozenset(_CONTAINERS[kind] for kind in kinds if kind in _CONTAINERS)
        return Parameter(formal.name, formal.type_str, formal.is_homogeneous, dtypes, containers)

    attributes = definition.attributes.items()
    return Schema(
        definition,
        definition.since_version,
        tuple(map(parameter, definition.inputs)),
        tuple(map(parameter, definition.outputs)),
        {name: plain_value(a.default_value) if a.default_value.type else None for name, a in attributes},
        {name: int(a.type) for name, a in attributes},
    )


def plain_value(attribute: AttributeProto) -> Any:
    """Numbers, text and lists of them become Python values. Tensors, graphs and empty lists stay attributes."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.INTS if attribute.ints:
            return list(attribute.ints)
        case AttributeProto.FLOATS if attribute.floats:
            return list(attribute.floats)
        case AttributeProto.STRING if attribute.s.isascii():
            return attribute.s.decode()
        case AttributeProto.STRINGS if attribute.strings and all(text.isascii() for text in attribute.strings):
            return [text.decode() for text in attribute.strings]
    return attribute


def make_attribute(name: str, value: Any, schema: Schema | None) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    kind = schema.attribute_types.get(name) if schema else None
    if kind == AttributeProto.FLOAT and isinstance(value, int):
        value = float(value)
    return helper.make_attribute(name, value, attr_type=kind if value == [] else None)
