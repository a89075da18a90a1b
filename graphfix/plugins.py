"""Installed packages, this one included, add passes and targets through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from graphfix.errors import InputError


def offered(group: str) -> list[Any]:
    """What the entry points of a group name: each an object, or a list of them. graphfix's own come first."""
    found: list[Any] = []
    for entry in sorted(_installed().select(group=group), key=_own_first):
        try:
            loaded = entry.load()
        except Exception as error:  # another package's code can raise anything
            raise InputError(f"The plugin {entry.value} does not load: {error!r}. Repair or uninstall it.") from error
        if isinstance(loaded, list | tuple):
            found.extend(loaded)
        else:
            found.append(loaded)
    return found


def _own_first(entry: EntryPoint) -> tuple[bool, str]:
    return not entry.value.startswith("graphfix."), entry.name


@cache
def _installed() -> Any:
    return entry_points()
