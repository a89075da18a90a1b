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


@dataclass(frozen=True)
class VendorVerdict:
    """What a vendor's own toolchain made of the result."""

    toolchain: str
    verdict: str
    """ok, wrong or rejected."""
    stage: str
    cause: str
    node: str = ""
    op: str = ""
    log: str = ""
    """Where the toolchain's output is kept."""

    @property
    def sentence(self) -> str:
        if self.verdict == "ok":
            built = ", and it compiles for the board" if self.stage == "compile" else ""
            return f"{self.toolchain} imports it, its simulator computes the original's numbers{built}."
        fault = "computes other numbers" if self.verdict == "wrong" else f"fails to {self.stage} it"
        culprit = f" The first node at fault is {self.op} {self.node!r}." if self.node else ""
        return f"{self.toolchain} {fault}: {self.cause.rstrip('.')}.{culprit}"


def by_cause(blockers: Iterable[Blocker]) -> list[list[Blocker]]:
    """Blockers that differ only in their node, together, with the commonest first."""
    groups: dict[object, list[Blocker]] = {}
    for blocker in blockers:
        groups.setdefault((blocker.reason, blocker.advice), []).append(blocker)
    return sorted(groups.values(), key=lambda group: (group[0].fixed_by is not None, -len(group)))
