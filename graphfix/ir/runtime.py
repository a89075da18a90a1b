"""Runs nodes and models in onnxruntime, exactly as they are written."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from graphfix.errors import Declined, Unrunnable
from graphfix.files.inputs import Sample, declared_shape
from graphfix.files.model import Model, all_nodes, copy_without, dtype_of, element_type_of, nested_nodes, standard
from graphfix.files.weights import is_plain, values_of
from graphfix.ir.node import Node
from graphfix.ir.opsets import restate
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.seeds import draws_at_random, pin_seed
from graphfix.ir.tensor import Tensor

Value: TypeAlias = Any
"""An array, or a list of them for a sequence."""
Shape: TypeAlias = tuple[int | None, ...] | None
Kernel: TypeAlias = Callable[[dict[str, Value]], Sequence[Value]]

_THREADED_OPS = {
    "Attention",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "Gemm",
    "MatMul",
}
_KEPT_KERNELS = 4096
_IR_VERSION = 10
_OLDEST_OPSET = 7
_kernels: dict[Hashable, tuple[Kernel, list[str]]] = {}


def run_node(node: Node, values: Sequence[Value | None]) -> list[Value]:
    """The values of the outputs that the node has. Nodes of one form share a session, whatever their shapes."""
    if node.op == "Reshape" and node.static and isinstance(values[0], np.ndarray) and values[0].size == node.y.size:
        return [values[0].reshape(node.y.shape)]  # onnxruntime would copy it
    shapes = _declared_shapes(node, values)
    key = node.form, node.opset, tuple(map(_kind, values)), shapes, _embedded(node)
    try:
        if key not in _kernels or node.random:  # a new session draws the same numbers again
            if len(_kernels) > _KEPT_KERNELS:
                _kernels.clear()
            _kernels[key] = _kernel(node, values, shapes)
        kernel, names = _kernels[key]
        results = kernel({name: value for name, value in zip(names, values, strict=True) if name})
    except Exception as error:  # onnxruntime's errors share no base class
        raise Unrunnable(f"{node.op} node {node.origin!r}: {_cause(error)}") from None
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


class Runner:
    """Runs one model on sample after sample. Each is fitted to the declared ports.

    A custom node whose outputs the sample gives is not run. Its operands are returned instead.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._session: ort.InferenceSession | None = None
        # A session's generators move on with each run.
        self._random = any(map(draws_at_random, all_nodes(model.skeleton)))

    def __call__(self, sample: Sample) -> dict[str, Value]:
        feeds = {port.name: sample[port.name] for port in self._model.inputs}
        for port in self._model.inputs:
            if port.type.tensor_type.elem_type:
                dtype = dtype_of(port.type.tensor_type.elem_type)
                feeds[port.name] = fitted(feeds[port.name], dtype, declared_shape(port))
        for node in _stood_in(self._model.skeleton, sample):
            feeds |= {name: sample[name] for name in node.output if name}
        # Weights go in as inputs, which onnxruntime reads where they lie.
        feeds |= {name: values_of(weight) for name, weight in self._model.weights.items()}
        try:
            if self._session is None or self._random:
                self._session = _session(self._taking(feeds), threaded=True)
            names = [port.name for port in self._session.get_outputs()]
            return dict(zip(names, self._session.run(None, feeds), strict=True))
        except Exception as error:
            raise Unrunnable(_cause(error)) from None

    def _taking(self, feeds: Sample) -> onnx.ModelProto:
        proto = copy_without(self._model.skeleton)
        graph = proto.graph
        for node in _stood_in(proto, feeds):
            for index, name in enumerate(node.input):
                if name:
                    graph.node.add(op_type="Identity", input=[name], output=[operand_key(node.output[0], index)])
                    graph.output.add(name=operand_key(node.output[0], index))
            graph.node.remove(node)
        # Declared shapes may be stale or overridden.
        del graph.value_info[:], graph.input[:]
        ranked = _has_scan(graph.node)
        for name, value in feeds.items():
            shape = _open_shape(value) if ranked else None
            graph.input.append(_port(name, value, value.shape if name in self._model.weights else shape))
        for port in graph.output:
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.ClearField("shape")
        proto.ir_version = min(max(proto.ir_version, 4), _IR_VERSION)
        return proto


def fitted(value: Value, dtype: np.dtype[Any], shape: Sequence[int | None] | None) -> Value:
    """A sample's array for a port, which may have been narrowed, or have gained or lost axes of size 1."""
    array = np.asarray(value, dtype)
    if shape is not None and differ_only_in_ones(array.shape, shape):
        return array.reshape(cast(Sequence[int], shape))
    return array


def differ_only_in_ones(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether one shape is the other with more axes of size 1."""
    return len(first) != len(second) and [n for n in first if n != 1] == [n for n in second if n != 1]


def run_model(model: Model, sample: Sample) -> dict[str, Value]:
    return Runner(model)(sample)


def _stood_in(proto: onnx.ModelProto, sample: Sample) -> list[onnx.NodeProto]:
    return [node for node in proto.graph.node if standard(node.domain) and node.output and node.output[0] in sample]


def operand_key(output: str, index: int) -> str:
    return f"operand {index} of {output}"


def _kind(value: Value | None) -> Hashable:
    if isinstance(value, list):
        return "sequence", value[0].dtype if value else None
    return None if value is None else value.dtype


def _has_scan(nodes: Iterable[onnx.NodeProto]) -> bool:
    """Of all operators, only Scan needs its inputs' ranks declared."""
    return any(node.op_type == "Scan" for node in nested_nodes(nodes))


def _open_shape(value: Value | None) -> Shape:
    return (None,) * value.ndim if isinstance(value, np.ndarray) else None


def _declared_shapes(node: Node, values: Sequence[Value | None]) -> tuple[Shape, ...]:
    """As little as the node needs, so that others can share its session. Some of onnxruntime's own need sizes."""
    if node.inner_nodes:
        has_scan = node.op == "Scan" or _has_scan(node.inner_nodes)
        return tuple(_open_shape(value) if has_scan else None for value in values)
    if node.schema is None:
        return tuple(getattr(value, "shape", None) for value in values)
    return (None,) * len(values)


def _port(name: str, value: Value, shape: Shape) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, element_type_of(value[0].dtype) if value else 1, None)
    return helper.make_tensor_value_info(name, element_type_of(value.dtype), shape)


def _embedded(node: Node) -> tuple[Tensor, ...]:
    """Constants such as int4 tables, which onnxruntime reads from a model but cannot be fed."""
    return () if node.schema else tuple(x for x in node.inputs if x.constant and not is_plain(x.dtype))


def _kernel(node: Node, values: Sequence[Value | None], shapes: Sequence[Shape]) -> tuple[Kernel, list[str]]:
    proto, names = node.detached()
    for inner in filter(draws_at_random, nested_nodes([proto])):
        pin_seed(inner, node.origin)
    stored = {name: x for name, x in zip(names, node.inputs, strict=True) if x in _embedded(node)}
    names = ["" if name in stored else name for name in names]
    inputs = [_port(name, value, shape) for name, value, shape in zip(names, values, shapes, strict=True) if name]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    graph.initializer.extend(numpy_helper.from_array(x.values, name) for name, x in stored.items())

    def model_at(version: int) -> onnx.ModelProto:
        opsets = {"": WORKING_OPSET} | dict.fromkeys(node.custom_domains, 1) | {node.domain: version}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)

    refusal: Exception | None = None
    for version in _versions(node):
        try:
            return partial(_session(model_at(version), threaded=node.op in _THREADED_OPS).run, None), names
        except Exception as error:
            refusal = refusal or error
    if refusal and (node.invalid or node.schema is None):
        raise refusal
    # onnxruntime lacks some valid forms, such as Conv in float64. ONNX's own implementation has them.
    from onnx.reference import ReferenceEvaluator

    reference = ReferenceEvaluator(model_at(node.opset))
    return np.errstate(all="ignore")(lambda feeds: list(reference.run(None, feeds))), names


def _versions(node: Node) -> Iterator[int]:
    """The operator's own version, then the one before where opset 22 only added types that onnxruntime lacks."""
    if not all(is_plain(x.dtype) or not x.ranked or x in _embedded(node) for x in node.tensors):
        return  # onnxruntime cannot be fed such a type
    if not node.schema or node.inner_nodes or node.domain:
        yield node.opset
        return
    yield max(node.schema.since, _OLDEST_OPSET)
    with suppress(Declined):
        if node.schema.since == WORKING_OPSET and restate(node, node.schema.since - 1).spells(node):
            yield node.schema.since - 1


def _session(model: onnx.ModelProto, threaded: bool) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.intra_op_num_threads = min(os.cpu_count() or 1, 4) if threaded else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False)


def _cause(error: Exception) -> str:
    """The message, less onnxruntime's codes and the places in its source."""
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?\)( const)?( \[with .*?\])? ", "", str(error)
    )
    return " ".join(text.split())[:400]
