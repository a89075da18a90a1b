"""Refuses loops that would keep onnxruntime busy for hours, before anything runs them."""

import math
from collections.abc import Iterable, Mapping

import onnx

from graphfix import limits
from graphfix.errors import InputError
from graphfix.files.load import array_of, literal
from graphfix.files.model import bodies


def refuse_endless_loops(graph: onnx.GraphProto, outer: Mapping[str, float] = {}, repeats: float = 1) -> None:
    """Only a loop that is sure to go that far. One that a condition ends at run time cannot be judged."""
    if not any(node.op_type in ("Loop", "If", "Scan") for node in graph.node):
        return
    numbers = {**outer, **dict(_scalars(graph))}
    for node in graph.node:
        for body in bodies(node):
            steps = repeats
            if node.op_type == "Loop":
                steps *= _sure_steps(node, body, numbers)
            if steps > limits.LOOP_STEPS:
                name = node.name or "".join(node.output[:1])
                raise InputError(f"Loop {name!r} runs more than {limits.LOOP_STEPS:,} times, which is the limit.")
            refuse_endless_loops(body, numbers, steps)


def _sure_steps(loop: onnx.NodeProto, body: onnx.GraphProto, numbers: Mapping[str, float]) -> float:
    trips, condition = (*loop.input, "", "")[:2]
    if condition and len(body.input) > 1 and body.output:
        copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity" and node.input}
        inside = {**numbers, **dict(_scalars(body)), body.input[1].name: numbers.get(condition, 0)}
        next_condition = copies.get(body.output[0].name, body.output[0].name)
        if not numbers.get(condition) or not inside.get(next_condition):
            return 1
    return numbers.get(trips, 1) if trips else math.inf


def _scalars(graph: onnx.GraphProto) -> Iterable[tuple[str, float]]:
    stored = ((tensor.name, array_of(tensor)) for tensor in graph.initializer if math.prod(tensor.dims) == 1)
    written = ((node.output[0], values) for node in graph.node if (values := literal(node)) is not None)
    return [(name, v.item()) for name, v in (*stored, *written) if v.size == 1 and v.dtype.kind in "bi"]
