"""The plain records of which reports are made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphfix.reports.sketch import Sketch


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


@dataclass
class Rewrite:
    """One form that a rule's work took: a drawing of the first case, and the nodes of all."""

    pass_name: str
    rule: str
    summary: str
    before: Sketch
    after: Sketch
    nodes: list[str] = field(default_factory=list)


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

    @property
    def sentence(self) -> str:
        return f"Port {self.name!r} is now {self.after}, not {self.before}."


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


class Operation(NamedTuple):
    """One of the steps that a vendor's compiler made of the model."""

    node: str
    kind: str
    engine: str
    cycles: int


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
    cycles: dict[str, int] = field(default_factory=dict)
    """The compiler's estimate, by engine."""
    costliest: list[Operation] = field(default_factory=list)
    on_cpu: dict[str, int] = field(default_factory=dict)
    """The operators that the compiler left to the CPU."""

    @property
    def costs(self) -> list[str]:
        engines = ", ".join(f"{count:,} on {engine}" for engine, count in self.cycles.items())
        operators = ", ".join(f"{count} × {op}" for op, count in self.on_cpu.items())
        estimate = f"It estimates {sum(self.cycles.values()):,} cycles: {engines}."
        return [estimate] * bool(engines) + [f"It leaves to the CPU: {operators}."] * bool(operators)

    @property
    def sentence(self) -> str:
        if self.verdict == "ok":
            built = ", and it compiles for the board" if self.stage == "compile" else ""
            return f"{self.toolchain} imports it, its simulator computes the original's numbers{built}."
        fault = "computes other numbers" if self.verdict == "wrong" else f"fails to {self.stage} it"
        culprit = f" The first node at fault is {self.op} {self.node!r}." if self.node else ""
        return f"{self.toolchain} {fault}: {self.cause.rstrip('.')}.{culprit}"


@dataclass(frozen=True)
class Probe:
    form: str
    allowed: bool
    """Whether the profile takes the form as it is."""
    as_is: VendorVerdict | None
    """None if the target's opset cannot say the form."""
    rewritten: VendorVerdict | None
    """None if a run does not call the result ready."""

    @property
    def fault(self) -> str:
        """How the profile promises more than the toolchain keeps, if it does."""
        if self.allowed and self.as_is and self.as_is.verdict != "ok":
            return f"the profile allows it, but {self.as_is.sentence}"
        if self.rewritten and self.rewritten.verdict != "ok":
            return f"it is rewritten and called ready, but {self.rewritten.sentence}"
        return ""

    @property
    def needlessly_refused(self) -> bool:
        return not self.allowed and self.as_is is not None and self.as_is.verdict == "ok"


@dataclass(frozen=True)
class Cause:
    """The blockers that share one reason, and that passes either all fix or all leave."""

    blockers: list[Blocker]

    @property
    def fixable(self) -> bool:
        return self.blockers[0].fixed_by is not None

    @property
    def heading(self) -> str:
        ops = [op for op, _ in Counter(blocker.op for blocker in self.blockers).most_common()]
        return f"{len(self.blockers)} × {', '.join(ops[:4])}{' and others' * (len(ops) > 4)}"

    @property
    def reason(self) -> str:
        return self.blockers[0].reason

    @property
    def advice(self) -> str:
        if self.fixable:
            return f"Fixed by: {', '.join(dict.fromkeys(str(blocker.fixed_by) for blocker in self.blockers))}."
        return self.blockers[0].advice


def by_cause(blockers: Iterable[Blocker]) -> list[Cause]:
    """Those that no pass fixes first, and then the commonest."""
    groups: dict[object, Cause] = {}
    for blocker in blockers:
        groups.setdefault((blocker.reason, blocker.fixed_by is None), Cause([])).blockers.append(blocker)
    return sorted(groups.values(), key=lambda cause: (cause.fixable, -len(cause.blockers)))
