"""The definitions that the ONNX specification gives for some operators in terms of others."""

import onnx

from graphfix.errors import Declined
from graphfix.files.model import nested_nodes, opsets_of
from graphfix.ir.node import Node
from graphfix.ir.schemas import make_attribute
from graphfix.ir.types import type_proto


def definition_of(node: Node) -> tuple[onnx.GraphProto, int]:
    """The body, with the node's attributes filled in, and the opset that it is written in."""
    function = _function(node)
    for inner in nested_nodes(function.node):
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            name, value = attribute.name, node.attr(attribute.ref_attr_name)
            inner.attribute.remove(attribute)
            if value is not None:
                inner.attribute.append(onnx.helper.make_attribute(name, value))
    inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
    outputs = [onnx.ValueInfoProto(name=name) for name in function.output]
    return onnx.GraphProto(node=function.node, input=inputs, output=outputs), opsets_of(function)[""]


def _function(node: Node) -> onnx.FunctionProto:
    if node.schema is None:
        raise Declined("")
    definition = node.schema.definition
    if definition.has_context_dependent_function:
        proto, _ = node.detached()
        for name, value in node.schema.defaults.items():
            if value is not None and name not in node.attrs:
                proto.attribute.append(make_attribute(name, value, node.schema))
        types = [type_proto(x) if x.name else onnx.TypeProto() for x in node.inputs]
        version = min(definition.context_dependent_function_opset_versions)
        encoded = definition.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    elif definition.has_function:
        encoded = definition.get_function_with_opset_version(min(definition.function_opset_versions))
    else:
        raise Declined("")
    if not encoded:
        raise Declined(f"ONNX defines no body for this form of {node.op}")
    return onnx.FunctionProto.FromString(encoded)
