"""The plain records of which reports are made."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Step:
    """What one pass did."""

    name: str
    rewrites: int = 0
    nodes_changed: int = 0
    largest_error: float = 0.0
    tolerance: float = 0.0
    seconds: float = 0.0
    rules: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Undone:
    """A rewrite that failed its check, and was left out."""

    pass_name: str
    rule: str
    node: str
    reason: str


@dataclass(frozen=True)
class Blocker:
    """Something that the target refuses."""

    node: str
    op: str
    reason: str
    advice: str
    fixed_by: str | None = None


@dataclass(frozen=True)
class PortChange:
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    tolerance: float


@dataclass(frozen=True)
class Difference:
    """The first tensor at which two models part."""

    tensor: str
    node: str
    op: str


def by_cause(blockers: Iterable[Blocker]) -> list[list[Blocker]]:
    """Blockers that differ only in their node, together, with the commonest first."""
    groups: dict[object, list[Blocker]] = {}
    for blocker in blockers:
        groups.setdefault((blocker.reason, blocker.advice), []).append(blocker)
    return sorted(groups.values(), key=lambda group: (group[0].fixed_by is not None, -len(group)))
