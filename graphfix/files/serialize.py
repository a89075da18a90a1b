"""Writes a model's bytes, with one weight in memory at a time."""

import zlib
from pathlib import Path

import numpy as np
import onnx

from graphfix.files import wire
from graphfix.files.model import Model, copy_without, element_type_of
from graphfix.files.weights import Weight, values_of

_PAGE = 1 << 12


def _describe(name: str, weight: Weight) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=element_type_of(weight.dtype), dims=weight.shape)


def _raw(weight: Weight) -> memoryview:
    return np.ascontiguousarray(values_of(weight)).data


def write_embedded(model: Model, path: Path) -> None:
    prefixes = []
    for name, weight in model.weights.items():
        tensor = _describe(name, weight).SerializeToString() + wire.header(wire.TENSOR_RAW_DATA, weight.nbytes)
        prefixes.append(wire.header(wire.GRAPH_INITIALIZER, len(tensor) + weight.nbytes) + tensor)
    graph = model.skeleton.graph.SerializeToString()
    size = len(graph) + sum(map(len, prefixes)) + sum(weight.nbytes for weight in model.weights.values())
    with path.open("wb") as stream:
        stream.write(copy_without(model.skeleton, "graph").SerializeToString())
        stream.write(wire.header(wire.MODEL_GRAPH, size) + graph)
        for prefix, weight in zip(prefixes, model.weights.values(), strict=True):
            stream.write(prefix)
            stream.write(_raw(weight))


def write_with_external_data(model: Model, path: Path) -> Path:
    """Returns the data file, which is named after its checksum."""
    offsets, checksum = [], 0
    unnamed = path.with_name(path.name + ".data")
    with unnamed.open("wb") as stream:
        for weight in model.weights.values():
            stream.write(bytes(-stream.tell() % _PAGE))
            offsets.append(stream.tell())
            raw = _raw(weight)
            checksum = zlib.crc32(raw, checksum)
            stream.write(raw)
    data = unnamed.rename(path.with_name(f"{path.name}.{checksum:08x}.data"))
    proto = copy_without(model.skeleton)
    for offset, (name, weight) in zip(offsets, model.weights.items(), strict=True):
        tensor = _describe(name, weight)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data.name), ("offset", offset), ("length", weight.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        proto.graph.initializer.append(tensor)
    path.write_bytes(proto.SerializeToString())
    return data
