"""The ways in which a run, a rule or a check can stop."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input or usage. The message names the cause and the remedy."""


class Declined(Exception):
    """A rule does not apply to this node. The message says why."""


class Unrunnable(Exception):
    """onnxruntime could not run a node or a model."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    known = sorted(choices)
    folded = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(known)}." if 0 < len(known) <= 30 else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}{listing}")


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
