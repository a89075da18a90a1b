"""Works out the type, shape and constancy of a node's outputs from those of its inputs."""

import math
from collections.abc import Hashable
from contextlib import suppress

import onnx
from onnx import helper, numpy_helper

from graphfix import limits
from graphfix.errors import Declined, InputError
from graphfix.files.weights import Array
from graphfix.ir.ambiguities import clarified_inputs, resized_shape
from graphfix.ir.bodies import knows_more, output_types, read_bodies
from graphfix.ir.contrib import types_by_running
from graphfix.ir.evaluate import constant_values
from graphfix.ir.node import Node
from graphfix.ir.schemas import WORKING_OPSET, schema_of
from graphfix.ir.tensor import OPEN, Constant, Tensor, Variable
from graphfix.ir.types import Type, read_type, type_of, type_proto

_KEPT_ANSWERS = 1 << 16
_answers: dict[Hashable, list[Type] | str] = {}


def infer(node: Node) -> None:
    """Updates the outputs, and marks their consumers stale if anything changed."""
    node.stale, node.invalid = False, ""
    types = _output_types(node)
    if types is None:
        return
    if isinstance(types, str):
        node.invalid = types
        return
    constant = _follows_from_constants(node) and all(map(_can_evaluate, types))
    for y, (dtype, shape, container) in zip([y for y in node.outputs if y.name], types, strict=True):
        assert isinstance(y, Variable)
        if type_of(y) != (dtype, shape, container) or y.constant != constant:
            y.set_type(dtype, shape)
            y.constant, y.container = constant, container
            y.evaluator = constant_values if constant else None
            refuse_if_huge(y)
            for consumer in y.consumers:
                consumer.stale = True


def _output_types(node: Node) -> list[Type] | str | None:
    """The type of each output, or why the node is invalid, or None if there is no telling."""
    if node.schema is None or (node.op in ("NonZero", "Unique") and node.x.constant):
        return types_by_running(node)
    if node.inner_nodes and not node.domain:
        if not node.bodies or knows_more(node):
            node.bodies = read_bodies(node, infer)
        if types := output_types(node):
            return [kind for kind, y in zip(types, node.outputs, strict=True) if y.name]
    if not all(type_of(x).known for x in node.inputs if x.name):
        return None
    key = signature(node)
    if key not in _answers:
        if len(_answers) > _KEPT_ANSWERS:
            _answers.clear()
        _answers[key] = _ask_onnx(node)
    answer = _answers[key]
    # ONNX infers little for most operators of ai.onnx.ml.
    if node.domain and not isinstance(answer, str) and any(kind.shape is None or OPEN in kind.shape for kind in answer):
        return types_by_running(node) or answer
    return answer


def signature(node: Node) -> Hashable:
    """Equal for nodes whose outputs must have the same types and shapes."""
    inputs = []
    for x in node.inputs:
        values = _shape_data(x)
        container = x.container and x.container.SerializeToString()
        inputs.append((x.dtype, x.ranked, x.shape, container, None if values is None else values.tobytes()))
    return node.form, node.opset, tuple(inputs)


def refuse_if_huge(tensor: Tensor) -> None:
    size = tensor.size * tensor.dtype.itemsize
    if tensor.static and size > limits.TENSOR_BYTES:
        raise InputError(
            f"Tensor {tensor.name!r} of shape {list(tensor.shape)} would take {size >> 30} GiB, and the limit is "
            f"{limits.TENSOR_BYTES >> 30} GiB. Check the model and the input shapes."
        )


def _follows_from_constants(node: Node) -> bool:
    if node.op in ("Shape", "Size"):
        return node.x.static
    return all(x.constant for x in node.inputs if x.name) and not node.random and not node.inner_nodes


def _can_evaluate(output: Type) -> bool:
    if output.shape is None or OPEN in output.shape:
        return False
    return math.prod(output.shape) <= limits.EVALUATED_ELEMENTS


def _shape_data(x: Tensor) -> Array | None:
    """The values of an input that is small enough to be a shape, a scale or a list of axes."""
    most = 8 if x.dtype.kind == "f" else 4096
    if x.constant and x.rank <= 1 and x.dtype.kind in "iuf" and x.size <= most:
        with suppress(Declined):
            return x.values
    return None


def _ask_onnx(node: Node) -> list[Type] | str:
    """The type of each output, or why the node is invalid."""
    if node.op == "GroupNormalization" and node.inputs:  # ONNX has no inference for it
        return [type_of(node.x)]
    if node.attrs.get("auto_pad", "NOTSET") not in ("", "NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"):
        return "its auto_pad is none of those that ONNX defines"  # which ONNX's own inference does not notice
    schema = node.schema
    # Older opsets count a last window that starts in the padding, as onnxruntime and PyTorch never do, and have no
    # inference for the inclusive comparisons.
    if node.attrs.get("ceil_mode") or node.op in ("GreaterOrEqual", "LessOrEqual"):
        schema = schema_of(node.op, max(node.opset, WORKING_OPSET))
    assert schema
    try:
        proto, names = node.detached()
        inputs = {name: x for name, x in zip(names, node.inputs, strict=True) if name}
        for index, values in clarified_inputs(node).items():
            inputs[names[index]] = Constant(names[index], values)
        data = {name: _shape_data(x) for name, x in inputs.items()}
        types = onnx.shape_inference.infer_node_outputs(
            schema.definition,
            proto,
            {name: type_proto(x) for name, x in inputs.items()},
            {name: numpy_helper.from_array(values) for name, values in data.items() if values is not None},
            opset_imports=[helper.make_opsetid(node.domain, node.opset)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        return " ".join(str(error).split("==>")[0].split())
    results = [read_type(types[name]) if name in types else Type() for name in proto.output if name]
    if shape := resized_shape(node):
        return [results[0]._replace(shape=shape)]
    return results
