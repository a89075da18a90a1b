"""Refuses, before any work is done, a path that cannot or must not be written."""

import os
import stat
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

from graphfix.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

STAGING_PREFIX = ".graphfix-"


def destination(path: PathLike) -> Path:
    """The path of a file to write. Path alone would turn "folder/" into the name of a file."""
    text = os.fspath(path)
    if os.path.split(text)[1] in ("", ".", ".."):
        raise InputError(f"Cannot write {text!r}: it names a folder. Name a file in it.")
    return Path(text).expanduser()


def vendor_log(output: Path, toolchain: str) -> Path:
    return output.with_suffix(f".{toolchain}.log")


def binary_files(binary: Path) -> list[Path]:
    """The binary, and the description of its ports."""
    return [binary, binary.with_name(f"{binary.name}.json")]


def real(path: Path) -> Path:
    """Where the links on this path lead, whether or not a file is there."""
    return Path(os.path.realpath(path))


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Whether one of the others is the same file, by any name, symlink or hard link."""
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def check_destinations(paths: Iterable[Path], spared: Collection[Path] = ()) -> None:
    """Each path must be writable, and a file of its own: neither one of the `spared`, nor another of the paths."""
    earlier: list[Path] = []
    for path in paths:
        try:
            _check_writable(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        if is_among(path, spared):
            raise InputError(
                f"{path} is an input or another output of this run, which graphfix never overwrites. Name another file."
            )
        if real(path) in map(real, earlier) or is_among(path, earlier):
            raise InputError(f"Two outputs of this run would both be written to {path}. Name another file for one.")
        earlier.append(path)


def _check_writable(path: Path) -> None:
    folder = real(path).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: the folder {folder} does not exist.")
    # Permission bits do not tell: root ignores them, and a file system may be read-only or full.
    Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder)).rmdir()
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    if stat.S_ISDIR(mode):
        raise InputError(f"Cannot write {path}: it is a folder. Name a file in it.")
    if not stat.S_ISREG(mode):
        raise InputError(f"Cannot write {path}: it is not a regular file. Name a file.")
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
