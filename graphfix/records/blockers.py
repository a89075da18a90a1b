"""What stands between a model and its target."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Blocker:
    """Something that the target refuses."""

    node: str
    op: str
    reason: str
    advice: str
    fixed_by: str | None = None


@dataclass(frozen=True)
class Cause:
    """The blockers that share one reason, and that passes either all fix or all leave."""

    blockers: list[Blocker]

    @property
    def fixable(self) -> bool:
        return self.blockers[0].fixed_by is not None

    @property
    def heading(self) -> str:
        return heading_of(Counter(blocker.op for blocker in self.blockers))

    @property
    def reason(self) -> str:
        return self.blockers[0].reason

    @property
    def advice(self) -> str:
        if self.fixable:
            return f"Fixed by: {', '.join(dict.fromkeys(str(blocker.fixed_by) for blocker in self.blockers))}."
        return self.blockers[0].advice


def heading_of(counts: Mapping[str, int]) -> str:
    """How many nodes there are, and their commonest operators."""
    ops = [op for op, _ in Counter(counts).most_common()]
    others = " and others" if len(ops) > 4 else ""
    return f"{sum(counts.values())} × {', '.join(ops[:4])}{others}"


def by_cause(blockers: Iterable[Blocker]) -> list[Cause]:
    """Those that no pass fixes first, and then the commonest."""
    groups: dict[object, Cause] = {}
    for blocker in blockers:
        groups.setdefault((blocker.reason, blocker.fixed_by is None), Cause([])).blockers.append(blocker)
    return sorted(groups.values(), key=lambda cause: (cause.fixable, -len(cause.blockers)))


@dataclass(frozen=True)
class MixedScale:
    """A tensor whose smaller part 8 bits would erase."""

    tensor: str
    node: str
    smallest: float
    largest: float
    on_host: bool = False

    @property
    def sentence(self) -> str:
        mixing = f"{self.tensor!r} holds values up to {self.largest:.3g} beside ones up to {self.smallest:.2g}"
        return f"{mixing}, so the host computes it." if self.on_host else f"{mixing}, which 8 bits would erase."
