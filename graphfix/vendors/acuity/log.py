"""Reads Acuity's errors, and the cycles that its compiler estimates for each layer."""

import math
import re
from collections.abc import Iterator

from graphfix.families import BROADCASTING_OPS, UNARY_OPS
from graphfix.vendors.toolchains import CompilerLog, Layer

# A word in the compiler's name for a layer, and the operators from which such a layer can come.
_ORIGINS = {
    "Conv": "Add AveragePool Conv ConvTranspose Gemm GlobalAveragePool MatMul ReduceMean Resize",
    "Concat|Copy": "Concat Pad Reshape Slice",
    "Slice": "Gather Slice Split",
    "Transpose": "MatMul Transpose",
    "Reorg": "ConvTranspose DepthToSpace Resize SpaceToDepth",
    "Scale": "Resize",
    "Softmax": "LogSoftmax Softmax",
    "Reduce": "GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
    "Pool|Max": "AveragePool Max MaxPool MaxRoiPool",
}
_OTHER_ORIGINS = (
    UNARY_OPS | BROADCASTING_OPS | {"ArgMax", "BatchNormalization", "CumSum", "InstanceNormalization", "MatMul", "TopK"}
)
_WARNING = re.compile(r"^W (?:[\d:]{8} )?(\S.*)", re.MULTILINE)
_ROUTINE = "onnx.optimizer.optimize fail"  # 6.6 says so of valid models too


def read_log(log: str) -> CompilerLog:
    error = re.search(r"^\s*(E .*)", log, re.MULTILINE)
    warnings = [text for text in _WARNING.findall(log) if _ROUTINE not in text]
    return CompilerLog(cause=error[1] if error else "", layers=list(_layers(log)), warnings=warnings)


def _layers(log: str) -> Iterator[Layer]:
    for block in log.split("Show Perf****")[1:]:
        head = re.search(r"layer_id:(\d+) layer_name:(\S+).*?_TARGET_(\w+)", block, re.DOTALL)
        cycles = re.search(r"^CycleCount: (\d+)", block, re.MULTILINE)
        if not head or not cycles:
            continue
        kind = re.sub(r"ReluPooling|Layer\d*|^Tensor|^com\.\w+\.extension\.(evis\.|cl\.)?", "", head[2])[:24]
        extents = (re.findall(rf"^{side}Image[XYZ]: (\d+)", block, re.MULTILINE) for side in ("OrigIn", "Out"))
        yield Layer(
            id=head[1],
            kind=kind,
            engine=head[3],
            cycles=int(cycles[1]),
            ops=next((ops.split() for word, ops in _ORIGINS.items() if re.search(word, kind)), _OTHER_ORIGINS),
            sizes={math.prod(map(int, extent)) for extent in extents},
            upstream=re.findall(r"upstream_layer_id:(\d+)", block),
        )
