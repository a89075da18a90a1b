"""Runs a split model: the host's parts in onnxruntime, and the NPU's part in whatever the user supplies."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import ArrayLike

from graphfix.errors import InputError, unknown
from graphfix.files.inputs import declared_shape
from graphfix.files.model import dtype_of
from graphfix.files.parts import listed_outputs, load_parts, part_paths
from graphfix.files.weights import Array
from graphfix.ir.runtime import fitted

Runner = Callable[[dict[str, Array]], Mapping[str, ArrayLike] | Sequence[ArrayLike]]


class Chain:
    """Calls like the original model: a dict of inputs gives a dict of outputs.

    `npu` gets the NPU part's inputs by name, and returns its outputs by name or in order. They may be flat.
    Without it, onnxruntime runs that part too. `options` can register the host's custom operators.
    Raw integer outputs need their scale and zero point, by name, in `quantized`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        npu: Runner | None = None,
        options: ort.SessionOptions | None = None,
        quantized: Mapping[str, tuple[float, int]] = {},
    ) -> None:
        self._steps: list[tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto], Runner]] = []
        path = Path(path).expanduser()
        parts = load_parts(path)
        self.outputs: list[str] = [port.name for port in parts["npu"].skeleton.graph.output]
        self._quantized = dict(quantized)
        for name in self._quantized:
            if name not in self.outputs:
                raise unknown("output of the NPU's part", name, self.outputs)
        for role, model in parts.items():
            runner = npu if npu and role == "npu" else _in_onnxruntime(part_paths(path)[role], options)
            self._steps.append((model.inputs, list(model.skeleton.graph.output), runner))
            if role != "npu":
                self.outputs = listed_outputs(model)

    def __call__(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        values = {name: np.asarray(value) for name, value in inputs.items()}
        for part_inputs, part_outputs, runner in self._steps:
            results = runner({port.name: _typed(port, _given(port, values, "The inputs")) for port in part_inputs})
            if not isinstance(results, Mapping):
                results = dict(zip([port.name for port in part_outputs], results, strict=False))
            for port in part_outputs:
                value = _typed(port, self._dequantized(port, _given(port, results, "The NPU's outputs")))
                shape = declared_shape(port)
                if shape is not None and None not in shape:
                    value = _shaped(port.name, value, shape)
                values[port.name] = value
        return {name: values[name] for name in self.outputs}

    def _dequantized(self, port: onnx.ValueInfoProto, value: Array) -> Array:
        if value.dtype.kind not in "iu":
            return value
        wants_floats = dtype_of(port.type.tensor_type.elem_type).kind == "f"
        if port.name in self._quantized:
            scale, zero_point = self._quantized[port.name]
            real = (value.astype(np.float64) - zero_point) * scale
            return real if wants_floats else np.rint(real)
        if wants_floats:
            raise InputError(
                f"The NPU gave {port.name!r} as {value.dtype}, but it is a float tensor. Return floats, or give Chain "
                f"the scale and the zero point: quantized={{{port.name!r}: (SCALE, ZERO_POINT)}}"
            )
        return value


def _in_onnxruntime(path: Path, options: ort.SessionOptions | None) -> Runner:
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: [np.asarray(output) for output in session.run(None, feeds)]


def _given(port: onnx.ValueInfoProto, values: Mapping[str, ArrayLike], label: str) -> Array:
    if port.name not in values:
        raise InputError(f"{label} lack {port.name!r}. They hold: {', '.join(values) or 'nothing'}.")
    return np.asarray(values[port.name])


def _typed(port: onnx.ValueInfoProto, value: Array) -> Array:
    return np.asarray(fitted(value, dtype_of(port.type.tensor_type.elem_type), declared_shape(port)))


def _shaped(name: str, value: Array, shape: Sequence[int | None]) -> Array:
    """A flat buffer is fine. Another order of the axes is not, and reshaping would hide it."""
    sizes = [size or 0 for size in shape]
    flat = np.squeeze(value).ndim <= 1 and value.size == np.prod(sizes)
    if not flat and np.squeeze(value).shape != tuple(size for size in sizes if size != 1):
        raise InputError(f"The NPU gave {name!r} with shape {list(value.shape)}, but it must be {sizes}, or flat.")
    return value.reshape(sizes)
