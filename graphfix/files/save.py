"""Writes files so that a failure at any point leaves the earlier ones as they were."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.destinations import STAGING_PREFIX, check_destinations, real
from graphfix.files.model import Model
from graphfix.files.serialize import write_embedded, write_with_external_data

# Protobuf cannot read a message of 2 GiB.
EMBEDDED_BYTES = (1 << 31) - (1 << 24)


class Staging:
    """A hidden folder beside the destination. Files written here move into place on `commit`."""

    def __init__(self, folder: Path, destination: Path) -> None:
        self.folder, self.destination = folder, destination
        self.outdated: list[Path] = []
        """Removed on `commit`, unless they are written anew."""
        self._data_names: set[str] = set()

    def write_model(self, model: Model, name: str) -> Path:
        path = self.folder / name
        size = model.skeleton.ByteSize() + sum(weight.nbytes for weight in model.weights.values())
        if size > EMBEDDED_BYTES:
            self._write_with_data(model, name)
        else:
            write_embedded(model, path)
        return path

    def _write_with_data(self, model: Model, name: str) -> None:
        final = self.destination / name
        if real(final).parent != real(self.destination):
            raise InputError(
                f"The model needs a data file beside it, and {final} is a link into another folder. Name {real(final)}."
            )
        data = write_with_external_data(model, self.folder / name)
        taken = self.destination / data.name
        if taken.exists() and not filecmp.cmp(taken, data, shallow=False):
            raise InputError(f"The model's weights would replace {taken}. Move it, or name another output.")
        self._data_names.add(data.name)

    def commit(self) -> None:
        # Data goes first, under a name of its own, so whichever model a crash leaves has its weights.
        staged = sorted(self.folder.iterdir(), key=lambda path: (path.name not in self._data_names, path.name))
        targets = {new: real(self.destination / new.name) for new in staged}
        gone = [path for path in self.outdated if real(path) not in targets.values()]
        with ExitStack() as cleanup:
            moves = {}
            for new, target in targets.items():
                if new.name in self._data_names and target.exists():
                    continue  # it holds the same bytes
                # A link may lead to another file system, and only a rename within one is atomic.
                nearby = cleanup.enter_context(_hidden_folder(target.parent))
                moves[target] = Path(shutil.move(new, nearby / "new"))
                _finish(moves[target], target)
            _replace_all(moves, gone)


def _finish(new: Path, old: Path) -> None:
    """Flushes the new file to disk, and gives it the owner and the mode of the one that it replaces."""
    with new.open("rb+") as stream:
        os.fsync(stream.fileno())
    if old.exists():
        status = old.stat()
        with suppress(PermissionError):  # only root may give a file away
            shutil.chown(new, status.st_uid, status.st_gid)
        shutil.copymode(old, new)


def _replace_all(moves: Mapping[Path, Path], gone: Collection[Path]) -> None:
    """Several files cannot change at once, so each change is undone if a later one fails."""
    if len(moves) == 1 and not gone:
        ((target, new),) = moves.items()
        new.replace(target)
        return
    with ExitStack() as backups, ExitStack() as undo:
        for path in (*moves, *gone):
            if path.exists():
                backup = backups.enter_context(_hidden_folder(path.parent)) / "old"
                undo.callback(_keep(path, backup).replace, path)
            else:
                undo.callback(path.unlink, missing_ok=True)
            if path in moves:
                moves[path].replace(path)
            else:
                path.unlink(missing_ok=True)
        undo.pop_all()


def _keep(path: Path, backup: Path) -> Path:
    """A second name for the file, so that the first never stands empty. Some file systems allow only a copy."""
    try:
        backup.hardlink_to(path)
    except OSError:
        shutil.copy2(path, backup)
    return backup


@contextmanager
def _hidden_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as folder:
        yield Path(folder)


@contextmanager
def staging(path: Path) -> Iterator[Staging]:
    """Prepares to write `path`, and others in its folder."""
    check_destinations([path])
    try:
        with _hidden_folder(real(path).parent) as folder:
            yield Staging(folder, path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
