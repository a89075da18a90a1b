"""Opens a model, from a file or from memory, and says plainly why one cannot be opened."""

import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from graphfix.errors import InputError
from graphfix.files import wire
from graphfix.files.model import Model, all_nodes, bodies, copy_without, dtype_of, standard
from graphfix.files.weights import LARGE_BYTES, Array, OpenFile, Stored, Weight, is_large

ModelLike: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | gs.Graph

OLDEST_OPSET = 7
_DENSE_BYTES = 1 << 30  # protobuf holds less than twice that
_LITERAL_TYPES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}
_EXPORT = 'Load it in PyTorch and export it: torch.onnx.export(model.eval(), (example_input,), "model.onnx")'
_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Fetch the model with: git lfs pull",
    b"PK\x03\x04": f"is a zip archive, such as a PyTorch checkpoint, not an ONNX model. {_EXPORT}",
    **{
        bytes([0x80, protocol]): f"is a pickle, such as a PyTorch checkpoint, not an ONNX model. {_EXPORT}"
        for protocol in range(2, 6)
    },
}


def load(source: ModelLike) -> Model:
    if isinstance(source, gs.Graph):
        source = gs.export_onnx(source.copy(), do_type_check=False)
    if isinstance(source, onnx.ModelProto):
        return _checked(_densified(_from_memory(source)), "The model")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a path, an onnx.ModelProto or a gs.Graph, not {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        return _checked(_densified(_from_file(path)), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except DecodeError:
        raise InputError(f"{path} is truncated, damaged or not an ONNX model. Copy or export it again.") from None


def _checked(model: Model, label: str) -> Model:
    if not model.skeleton.graph.output:
        raise InputError(f"{label} holds no graph with outputs: it is truncated or not an ONNX model.")
    if not model.skeleton.opset_import:
        raise InputError(f"{label} names no opset: it is truncated or damaged. Copy or export it again.")
    newest = onnx.defs.onnx_opset_version()
    if model.opset > newest:
        raise InputError(f"{label} has opset {model.opset}, and onnx knows up to {newest}. Run: pip install -U onnx")
    if 0 < model.opset < OLDEST_OPSET:
        raise InputError(f"{label} has opset {model.opset}. Export it again with opset {OLDEST_OPSET} or newer.")
    return model


def _densified(model: Model) -> Model:
    """Sparse tensors become ordinary ones, as onnxruntime makes them too."""
    nodes = list(all_nodes(model.skeleton))
    for graph in (model.skeleton.graph, *(body for node in nodes for body in bodies(node))):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for node in nodes:
        if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["sparse_value"]:
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", _dense(node.attribute[0].sparse_tensor)))
    return model


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices, shape = array_of(sparse.values), array_of(sparse.indices), tuple(sparse.dims)
    if math.prod(shape) * values.itemsize > _DENSE_BYTES:
        raise InputError(
            f"The sparse tensor {sparse.values.name!r} of shape {list(shape)} would take more than "
            f"{_DENSE_BYTES >> 30} GiB when written out, which is the limit."
        )
    try:
        dense = np.zeros(shape, values.dtype)
        if values.size:  # the indices are flat, or else a row of coordinates for each value
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    except (ValueError, IndexError, TypeError):
        raise _damaged(sparse.values) from None
    return numpy_helper.from_array(dense, sparse.values.name)


def _from_memory(proto: onnx.ModelProto) -> Model:
    for tensor in _tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"The external data of {tensor.name!r} is not loaded. Pass the model's path instead.")
    skeleton = copy_without(proto, "graph")
    skeleton.graph.CopyFrom(copy_without(proto.graph, "initializer"))
    weights: dict[str, Weight] = {}
    for tensor in proto.graph.initializer:
        if _is_large(tensor):
            weights[tensor.name] = array_of(tensor)
        else:
            skeleton.graph.initializer.append(tensor)
    return Model(skeleton, weights)


def _from_file(path: Path) -> Model:
    file = OpenFile(path)
    if not file.size:
        raise InputError(f"{path} is empty. Copy or export it again.")
    model = Model(onnx.ModelProto(), {}, [path.absolute()])
    with mmap.mmap(file.stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for signature, complaint in _SIGNATURES.items():
            if data[: len(signature)] == signature:
                raise InputError(f"{path} {complaint}")
        for field in wire.fields(data, 0, file.size):
            if field.number == wire.MODEL_GRAPH:
                _read_graph(data, field, file, model)
            else:
                model.skeleton.MergeFromString(data[field.start : field.end])
    _attach_external_data(model, path)
    return model


def _read_graph(data: mmap.mmap, graph: wire.Field, file: OpenFile, model: Model) -> None:
    unread = graph.payload
    for field in wire.fields(data, graph.payload, graph.end):
        if field.number != wire.GRAPH_INITIALIZER or field.end - field.payload < LARGE_BYTES:
            continue
        parts = wire.fields(data, field.payload, field.end)
        raw = next((part for part in parts if part.number == wire.TENSOR_RAW_DATA), None)
        if raw is None:
            continue
        tensor = onnx.TensorProto.FromString(data[field.payload : raw.start] + data[raw.end : field.end])
        if _is_large(tensor):
            model.weights[tensor.name] = _stored(tensor, file, raw.payload, raw.end - raw.payload)
            model.skeleton.graph.MergeFromString(data[unread : field.start])
            unread = field.end
    model.skeleton.graph.MergeFromString(data[unread : graph.end])


def _attach_external_data(model: Model, path: Path) -> None:
    files: dict[str, OpenFile] = {}

    def extent(tensor: onnx.TensorProto) -> tuple[OpenFile, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            files[location] = _open_beside(path, location)
            model.files.append(files[location].path.absolute())
        file = files[location]
        offset, length = entries.get("offset", "0"), entries.get("length")
        if not offset.isdecimal() or (length and not length.isdecimal()):
            raise InputError(f"{path} is damaged: the external data of {tensor.name!r} has no valid position.")
        size = int(length) if length else _byte_count(tensor)
        if int(offset) + size > file.size:
            raise InputError(f"{file.path} is truncated: it ends inside {tensor.name!r}. Copy or export it again.")
        return file, int(offset), size

    initializers = model.skeleton.graph.initializer
    for index in reversed(range(len(initializers))):
        tensor = initializers[index]
        if tensor.data_location == onnx.TensorProto.EXTERNAL and _is_large(tensor):
            model.weights[tensor.name] = _stored(tensor, *extent(tensor))
            del initializers[index]
    for tensor in _tensors(model.skeleton):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            file, offset, size = extent(tensor)
            tensor.raw_data = file.read(offset, size, np.dtype(np.uint8)).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def _open_beside(model: Path, location: str) -> OpenFile:
    path = model.parent / location
    # Hugging Face's cache links both the model and its data into one other folder.
    folders = model.parent.resolve(), model.resolve().parent
    if "\0" in location or not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(
            f"{model} keeps its weights in {location!r}, outside its own folder, and graphfix reads nothing there. "
            "Save the model again with its external data beside it."
        )
    if not path.is_file():
        raise InputError(f"{model} keeps its weights in {location!r}, which is missing. Copy that file next to it.")
    return OpenFile(path)


def _stored(tensor: onnx.TensorProto, file: OpenFile, offset: int, size: int) -> Stored:
    stored = Stored(file, offset, dtype_of(tensor.data_type), tuple(tensor.dims))
    if size < stored.nbytes or min(tensor.dims) < 0:
        raise _damaged(tensor)
    return stored


def _byte_count(tensor: onnx.TensorProto) -> int:
    try:
        dtype = dtype_of(tensor.data_type)
    except KeyError:
        raise _damaged(tensor) from None
    # Types of less than a byte are packed. Eight values show how tightly.
    bits = len(numpy_helper.from_array(np.zeros(8, dtype)).raw_data)
    return (abs(math.prod(tensor.dims)) * bits + 7) // 8


def _is_large(tensor: onnx.TensorProto) -> bool:
    try:
        return is_large(dtype_of(tensor.data_type), tuple(tensor.dims))
    except KeyError:
        raise _damaged(tensor) from None


def array_of(tensor: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        raise _damaged(tensor) from None


def literal(node: onnx.NodeProto) -> Array | None:
    """The value of a Constant node."""
    if node.op_type != "Constant" or standard(node.domain) or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    attribute = node.attribute[0]
    if attribute.name == "value":
        return array_of(attribute.t)
    dtype = _LITERAL_TYPES.get(attribute.name)
    return None if dtype is None else np.array(onnx.helper.get_attribute_value(attribute), dtype)


def _damaged(tensor: onnx.TensorProto) -> InputError:
    return InputError(f"The model is damaged: the data of {tensor.name!r} does not match its type and shape.")


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    sparse = list(model.graph.sparse_initializer)
    for node in all_nodes(model):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            yield from attribute.tensors
        for body in bodies(node):
            yield from body.initializer
            sparse += body.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
