"""A TFLite graph, and its flatbuffer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.files.weights import Array
from graphfix.tflite.grid import Grid

# All that graphfix writes, each with the name of its options. tflite-vx-delegate's op_map.cc registers every one.
OPERATORS = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MUL": "MulOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"), "ReducerOptions"),
    **dict.fromkeys(("ABS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG", "LOGISTIC", "NEG", "RSQRT", "SIN"), ""),
    **dict.fromkeys(("SQRT", "SQUARE", "TANH", "FLOOR_DIV", "MAXIMUM", "MINIMUM", "POW", "SELECT_V2"), ""),
    **dict.fromkeys(("EQUAL", "GREATER", "LESS", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR"), ""),
    **dict.fromkeys(("CAST", "DEQUANTIZE", "PAD", "QUANTIZE", "TRANSPOSE"), ""),
}
SAME, VALID, INT32 = schema.Padding.SAME, schema.Padding.VALID, schema.TensorType.INT32
_IN_PLACE = ("ADD", "DIV", "MUL", "SOFTMAX", "SUB")
_SCHEMA_VERSION = 3


@dataclass(eq=False)
class Buffer:
    """One of the file's tensors."""

    shape: tuple[int, ...]
    dtype: str
    grid: Grid | None = None
    constant: Array | None = None
    name: str = ""


@dataclass(frozen=True)
class Operator:
    op: str
    inputs: Sequence[Buffer]
    output: Buffer
    options: dict[str, Any]


@dataclass
class Program:
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def remove_unused(self) -> None:
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if operator.output in needed:
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]

    def guard_shared_memory(self) -> None:
        """TFLite 2.14 lets an operator overwrite a RESHAPE's result, though that is also its input, which others read.

        So such a RESHAPE gets a copy.
        """
        readers = Counter(buffer for operator in self.operators for buffer in operator.inputs)
        overwritten: set[Buffer] = set()
        guarded = []
        for operator in reversed(self.operators):
            x, passes_on = operator.inputs[0], operator.op == "RESHAPE" and operator.output in overwritten
            if passes_on and readers[x] > 1 and x.shape:
                copying = _copying(x)
                guarded += [replace(operator, inputs=[copying.output, *operator.inputs[1:]]), copying]
                continue
            if passes_on or operator.op in _IN_PLACE:
                overwritten.update(operator.inputs)
            guarded.append(operator)
        self.operators = guarded[::-1]

    def serialize(self) -> bytes:
        used = (buffer for operator in self.operators for buffer in (*operator.inputs, operator.output))
        numbers = {buffer: number for number, buffer in enumerate(dict.fromkeys([*self.inputs, *used]))}
        ops = list(dict.fromkeys(operator.op for operator in self.operators))
        graph = schema.SubGraphT(
            name="main",
            tensors=[_tensor(buffer, number) for buffer, number in numbers.items()],
            inputs=[numbers[buffer] for buffer in self.inputs],
            outputs=[numbers[buffer] for buffer in self.outputs],
            operators=[_operator(operator, ops.index(operator.op), numbers) for operator in self.operators],
        )
        codes = [getattr(schema.BuiltinOperator, op) for op in ops]
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            description="graphfix",
            operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in codes],
            subgraphs=[graph],
            # The format wants an empty buffer first.
            buffers=[schema.BufferT(), *(schema.BufferT(data=_bytes(buffer)) for buffer in numbers)],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _copying(x: Buffer) -> Operator:
    rank = len(x.shape)
    bounds = [Buffer((rank,), "int32", constant=np.array(v, np.int32)) for v in ([0] * rank, x.shape, [1] * rank)]
    return Operator("STRIDED_SLICE", [x, *bounds], Buffer(x.shape, x.dtype, x.grid), {})


def _bytes(buffer: Buffer) -> Array | None:
    return None if buffer.constant is None else np.frombuffer(buffer.constant.tobytes(), np.uint8)


def _tensor(buffer: Buffer, number: int) -> Any:
    tensor = schema.TensorT(
        name=buffer.name or f"<{number}>",
        shape=list(buffer.shape),
        type=getattr(schema.TensorType, buffer.dtype.upper()),
        buffer=number + 1,
    )
    if grid := buffer.grid:
        tensor.quantization = schema.QuantizationParametersT(scale=[grid.scale], zeroPoint=[grid.zero_point])
    return tensor


def _operator(operator: Operator, code: int, numbers: dict[Buffer, int]) -> Any:
    inputs = [numbers[buffer] for buffer in operator.inputs]
    written = schema.OperatorT(opcodeIndex=code, inputs=inputs, outputs=[numbers[operator.output]])
    if options := OPERATORS[operator.op]:
        written.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        written.builtinOptions = getattr(schema, f"{options}T")(**operator.options)
    return written
