"""Puts a bundle in place. It replaces only files that graphfix wrote there, and that nobody has changed since."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.destinations import check_destinations, is_among, real
from graphfix.files.save import Staging, staging

# The hash of each file of the bundle.
RECORD = ".graphfix.json"
_FOLDERS = ("sdk/calibration", "sdk", "selftest", "")
_NAMES = re.compile(
    r"(sdk/)?model(\.pre|\.post)?\.onnx(\.[0-9a-f]{8}\.data)?|model\.(tflite|rknn)|ports\.json|README\.md|run\.py"
    r"|selftest\.py|selftest/(test\.json|\d+\.npz)"
    r"|sdk/(convert\.py|ksnn\.sh|pegasus\.sh|dataset\.txt|calibration/\d+_\d+\.npy)"
)


def check_folder(folder: Path, outputs: Collection[Path] = (), sources: Collection[Path] = ()) -> list[Path]:
    """Refuses a folder in which the bundle would replace anything but an earlier one. Returns that one's files."""
    for path in (folder / name for name in _FOLDERS):
        if (path.exists() or path.is_symlink()) and not path.is_dir():
            raise InputError(f"The bundle needs {path} as a folder, but it is a file. Move it, or name another folder.")
    for output in map(real, outputs):
        if output == real(folder) or (output.is_relative_to(real(folder)) and _is_ours(output, real(folder))):
            raise InputError(f"The bundle would be written over {output}, another output of this run. Rename one.")
    check_destinations([folder / RECORD if folder.exists() else folder])

    hashes = _recorded(folder)
    found = [path for name in _FOLDERS for path in sorted((folder / name).glob("*")) if _is_ours(path, folder)]
    for path in found:
        name = path.relative_to(folder).as_posix()
        if is_among(path, sources):
            raise InputError(f"{path} is an input of this run, which graphfix never overwrites. Name another folder.")
        if path.is_symlink() or not path.is_file() or hashes.get(name) != _hash(path):
            why = "has been changed since graphfix wrote it" if name in hashes else "is not of an earlier bundle"
            raise InputError(f"The bundle would replace {path}, which {why}. Move it, or name another folder.")
    return found


@contextmanager
def staged_bundle(folder: Path, sources: Collection[Path]) -> Iterator[Path]:
    """Gives a hidden folder to fill. Nothing changes until all of it is written."""
    earlier = check_folder(folder, sources=sources)
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
    with staging(folder / RECORD) as stage:
        for name in _FOLDERS:
            (stage.folder / name).mkdir(parents=True, exist_ok=True)
        yield stage.folder
        files = sorted(path for path in stage.folder.rglob("*") if path.is_file())
        hashes = {path.relative_to(stage.folder).as_posix(): _hash(path) for path in files}
        (stage.folder / RECORD).write_text(json.dumps(hashes, indent=1))
        for name in _FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
            part = Staging(stage.folder / name, folder / name)
            part.outdated += [path for path in earlier if path.parent == folder / name]
            part.commit()
            if name:
                part.folder.rmdir()


def _is_ours(path: Path, folder: Path) -> bool:
    return bool(_NAMES.fullmatch(path.relative_to(folder).as_posix()))


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_text(encoding="utf-8")))
    except (OSError, TypeError, ValueError):
        return {}


def _hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
