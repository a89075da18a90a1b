"""Lists the files that --inputs names, directly, by a folder or by a pattern."""

import glob
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import ArrayLike

from graphfix.errors import InputError
from graphfix.files.weights import Array
from graphfix.records.findings import counted

SampleLike: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike] | Array
Inputs: TypeAlias = SampleLike | Iterable[SampleLike] | None


class Kind(Enum):
    NPZ = auto()
    NPY = auto()
    IMAGE = auto()


_IMAGE_SUFFIXES = ".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp"
_KINDS = {".npz": Kind.NPZ, ".npy": Kind.NPY, **dict.fromkeys(_IMAGE_SUFFIXES.split(), Kind.IMAGE)}
_SIGNATURES = {b"PK": Kind.NPZ, MAGIC_PREFIX: Kind.NPY, b"\xff\xd8\xff": Kind.IMAGE, b"\x89PNG": Kind.IMAGE}
_READABLE = "Samples are .npz or .npy files, or images: JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or PPM."


class File(NamedTuple):
    path: Path
    kind: Kind


@dataclass
class Sources:
    found: list[File | Mapping[str, ArrayLike] | Array] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was skipped in each folder."""

    @property
    def files(self) -> list[File]:
        return [source for source in self.found if isinstance(source, File)]


def list_sources(inputs: Inputs) -> Sources:
    sources = Sources()
    if inputs is None:
        return sources
    if isinstance(inputs, str | os.PathLike | Mapping | np.ndarray):
        inputs = [inputs]
    for source in inputs:
        if isinstance(source, Mapping | np.ndarray):
            sources.found.append(source)
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"A sample is a path, an array, or a dict of arrays by input name, not {type(source).__name__}."
            )
        elif not os.fspath(source):  # as from an unset shell variable. Path would make it the current folder.
            raise InputError("--inputs has an empty path. Name a file or a folder.")
        else:
            _add_paths(sources, Path(source).expanduser())
    return sources


def _add_paths(sources: Sources, pattern: Path) -> None:
    try:
        # A pattern arrives unexpanded from Python, from quotes, and from the shells of Windows.
        matches = [] if pattern.exists() else sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207
        for path in list(map(Path, matches)) or [pattern]:
            if path.is_dir():
                _add_folder(sources, path)
            else:
                sources.found.append(File(path, _kind_of(path)))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or pattern}: {error.strerror}.") from None


def _kind_of(path: Path) -> Kind:
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"Cannot read {path}: it is not a regular file.")
    if kind := _KINDS.get(path.suffix.lower()):
        return kind
    with path.open("rb") as stream:
        start = stream.read(len(MAGIC_PREFIX))
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    raise InputError(f"{path} is not a sample. {_READABLE} Name a folder, and the other files in it are skipped.")


def _add_folder(sources: Sources, folder: Path) -> None:
    files, skipped = [], Counter[str]()
    for path in _walk(folder, set()):
        if path.name.startswith("."):  # macOS keeps the attributes of a.jpg in ._a.jpg
            skipped["hidden"] += 1
        elif path.suffix.lower() in _KINDS:
            files.append(File(path, _kind_of(path)))
        else:
            skipped[path.suffix.lower() or "without a suffix"] += 1
    others = ", ".join(f"{count} {kind}" for kind, count in skipped.most_common())
    if not files:
        raise InputError(f"{folder} holds no samples{others and f', only other files: {others}'}. {_READABLE}")
    sources.found += files
    if skipped:
        sources.notes.append(
            f"Read {counted(len(files), 'file')} in {folder}, and skipped {skipped.total()}: {others}."
        )


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The files at any depth, by name. A hidden folder is not entered, and links lead to no folder twice."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith("."):
            yield from _walk(path, seen)
        else:
            yield path
