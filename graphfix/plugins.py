"""Installed packages, this one included, add passes and targets through entry points."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from graphfix.errors import InputError


def offered(group: str) -> list[Any]:
    """What the entry points of a group name: each an object, or a list of them. graphfix's own come first."""
    found: list[Any] = []
    for entry in sorted(_installed().select(group=group), key=lambda e: (not e.value.startswith("graphfix."), e.name)):
        try:
            loaded = entry.load()
        except Exception as error:  # another package's code can raise anything
            raise InputError(f"The plugin {entry.value} does not load: {error!r}. Repair or uninstall it.") from error
        found += loaded if isinstance(loaded, list | tuple) else [loaded]
    return found


@cache
def _installed() -> Any:
    return entry_points()
