"""Writes files so that a failure at any point leaves the earlier ones as they were."""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from graphfix.errors import InputError
from graphfix.files import wire
from graphfix.files.model import Model, copy_without, element_type_of
from graphfix.files.weights import Weight, values_of

# Protobuf cannot read a message of 2 GiB.
EMBEDDED_BYTES = (1 << 31) - (1 << 24)
_PAGE = 1 << 12


class Staging:
    """A hidden folder beside the destination. Files written here move into place on `commit`."""

    def __init__(self, folder: Path, destination: Path) -> None:
        self.folder, self.destination = folder, destination
        self.outdated: set[Path] = set()

    def supersede(self, name: str, sparing: Collection[Path] = ()) -> None:
        """On commit, removes this model and its data, unless they are written anew."""
        own = re.compile(re.escape(name) + r"(\.[0-9a-f]{8}\.data)?")
        earlier = [old for old in self.destination.iterdir() if own.fullmatch(old.name) and old.is_file()]
        self.outdated |= {old for old in earlier if not _is_among(old, sparing)}

    def write_model(self, model: Model, name: str) -> Path:
        path = self.folder / name
        size = model.skeleton.ByteSize() + sum(weight.nbytes for weight in model.weights.values())
        with path.open("wb") as stream:
            if size > EMBEDDED_BYTES:
                stream.write(_with_external_data(model, path).SerializeToString())
            else:
                _write_embedded(model, stream)
        return path

    def commit(self) -> None:
        # Data goes first, under a name of its own, so whichever model a crash leaves has its weights.
        staged = sorted(self.folder.iterdir(), key=lambda path: (path.suffix != ".data", path.name))
        for path in staged:
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
        placed = [self.destination / path.name for path in staged]
        gone = sorted(self.outdated.difference(placed))
        if len(staged) == 1 and not gone:
            staged[0].replace(placed[0])
            return
        # Several files cannot change at once, so each change is undone if a later one fails.
        kept = Path(tempfile.mkdtemp(dir=self.folder))
        with ExitStack() as undo:
            for path, new in (*zip(placed, staged, strict=True), *((path, None) for path in gone)):
                if path.is_file():
                    undo.callback(_keep(path, kept / path.name).replace, path)
                else:
                    undo.callback(path.unlink, missing_ok=True)
                new.replace(path) if new else path.unlink()
            undo.pop_all()


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _keep(path: Path, backup: Path) -> Path:
    """A second name for the file, so that the first never stands empty. Some file systems allow only a copy."""
    try:
        backup.hardlink_to(path)
    except OSError:
        shutil.copy2(path, backup)
    return backup


def check_destination(path: Path, sources: Iterable[Path] = ()) -> Path:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Name a file.")
    if _is_among(path, sources):
        raise InputError(f"{path} is one of the inputs, which graphfix never overwrites. Name another file.")
    return path


@contextmanager
def staging(path: Path) -> Iterator[Staging]:
    """Prepares to write `path`, and others in its folder."""
    check_destination(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".graphfix-", dir=path.parent) as folder:
            yield Staging(Path(folder), path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _describe(name: str, weight: Weight) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=element_type_of(weight.dtype), dims=weight.shape)


def _raw(weight: Weight) -> memoryview:
    return np.ascontiguousarray(values_of(weight)).data


def _write_embedded(model: Model, stream: BinaryIO) -> None:
    prefixes = []
    for name, weight in model.weights.items():
        tensor = _describe(name, weight).SerializeToString() + wire.header(wire.TENSOR_RAW_DATA, weight.nbytes)
        prefixes.append(wire.header(wire.GRAPH_INITIALIZER, len(tensor) + weight.nbytes) + tensor)
    graph = model.skeleton.graph.SerializeToString()
    size = len(graph) + sum(map(len, prefixes)) + sum(weight.nbytes for weight in model.weights.values())
    stream.write(copy_without(model.skeleton, "graph").SerializeToString())
    stream.write(wire.header(wire.MODEL_GRAPH, size) + graph)
    for prefix, weight in zip(prefixes, model.weights.values(), strict=True):
        stream.write(prefix)
        stream.write(_raw(weight))


def _with_external_data(model: Model, path: Path) -> onnx.ModelProto:
    offsets, checksum = [], 0
    unnamed = path.with_name(path.name + ".data")
    with unnamed.open("wb") as stream:
        for weight in model.weights.values():
            stream.write(bytes(-stream.tell() % _PAGE))
            offsets.append(stream.tell())
            raw = _raw(weight)
            checksum = zlib.crc32(raw, checksum)
            stream.write(raw)
    location = unnamed.rename(path.with_name(f"{path.name}.{checksum:08x}.data")).name
    proto = copy_without(model.skeleton)
    for offset, (name, weight) in zip(offsets, model.weights.items(), strict=True):
        tensor = _describe(name, weight)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", weight.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        proto.graph.initializer.append(tensor)
    return proto
