"""Calibrates a model, and translates it node by node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.errors import Declined
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.records.boards import Port
from graphfix.tflite import elementwise, movement, products, reductions, windows  # noqa: F401  they register themselves
from graphfix.tflite.program import Buffer, Program
from graphfix.tflite.writer import TRANSLATIONS, Value, Writer, stored_type
from graphfix.verify.statistics import ActivationStatistics

# The delegate leaves an operator to the CPU if it reads a tensor that is longer than this on any axis but the first.
_LONGEST_AXIS = 65535


class Untranslatable(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclass(frozen=True)
class Converted:
    content: bytes
    inputs: list[Port]
    outputs: list[Port]
    in_float: dict[str, int]
    """How many of each operator compute in float32."""
    on_cpu: dict[str, int]


def to_tflite(model: Model, samples: Sequence[Sample]) -> Converted:
    """The ports keep their names, order and shapes."""
    graph = import_graph(model, input_shapes(model, {}, ()))
    writer = Writer(ActivationStatistics(graph, samples, held=()))
    program = writer.program
    program.inputs = [_input(x, writer) for x in graph.inputs]
    for node in graph.nodes:
        if not all(y.constant for y in node.outputs):
            writer.values.update(zip(node.outputs, _translated(node, writer), strict=True))
    program.outputs = [_output(y, writer) for y in graph.outputs]
    program.remove_unused()
    program.guard_shared_memory()
    return Converted(
        program.serialize(),
        inputs=[_port(buffer) for buffer in program.inputs],
        outputs=[_port(buffer) for buffer in program.outputs],
        in_float=_in_float(program),
        on_cpu=_on_cpu(program),
    )


def _translated(node: Node, writer: Writer) -> list[Value]:
    try:
        for translation in TRANSLATIONS.get(node.op, ()) if not node.domain else ():
            if outputs := translation(node, writer):
                return outputs if isinstance(outputs, list) else [outputs]
    except Declined as reason:
        raise Untranslatable(node, f"{reason}, which the TFLite delegate's operators cannot say") from None
    raise Untranslatable(node, "the TFLite delegate has no such operator")


def _input(x: Tensor, writer: Writer) -> Buffer:
    grid = writer.grid(x) if x.dtype.kind == "f" or x.dtype == np.uint8 else None
    buffer = Buffer(x.shape, grid.dtype if grid else stored_type(x.dtype), grid, name=x.name)
    writer.values[x] = Value(buffer, tuple(range(x.rank)))
    return buffer


def _output(y: Tensor, writer: Writer) -> Buffer:
    value = writer.arranged(writer.stored(y))
    if value.buffer.name or value.buffer.constant is not None:  # a port needs a computed tensor to itself
        value = writer.copy(value, value.shape)
    value.buffer.name = y.name
    return value.buffer


def _port(buffer: Buffer) -> Port:
    if buffer.grid:
        return Port(buffer.name, buffer.shape, buffer.dtype, buffer.grid.scale, buffer.grid.zero_point)
    return Port(buffer.name, buffer.shape, buffer.dtype)


def _in_float(program: Program) -> dict[str, int]:
    ops = (step.op for step in program.operators if step.output.dtype == "float32")
    return dict(Counter(op for op in ops if op not in ("DEQUANTIZE", "RESHAPE")).most_common())


def _on_cpu(program: Program) -> dict[str, int]:
    def too_long(buffer: Buffer) -> bool:
        return max(buffer.shape[1:], default=0) > _LONGEST_AXIS

    return dict(Counter(step.op for step in program.operators if any(map(too_long, step.inputs))).most_common())
