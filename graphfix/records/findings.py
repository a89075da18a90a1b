"""What a run, a check, a comparison or a look at a model found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from rich.filesize import decimal

from graphfix.records.blockers import Blocker, MixedScale
from graphfix.records.differences import Difference, OutputError
from graphfix.records.quantization import Quantization
from graphfix.records.rewrites import PortChange, Rewrite, Step, Undone
from graphfix.records.sketch import Sketch
from graphfix.records.vendors import VendorVerdict

EVIDENCE = {
    "simulator": "the vendor's simulator and compiler, not a board",
    "compiler": "the vendor's compiler, not its simulator or a board",
    "documents": "the vendor's documents alone, not its toolchain or a board",
}


class Profile(Protocol):
    """As much of a target as a report tells."""

    @property
    def name(self) -> str: ...

    @property
    def evidence(self) -> str: ...


class Findings:
    @property
    def verdict(self) -> str:
        """One sentence."""
        raise NotImplementedError


@dataclass(frozen=True)
class Comparison(Findings):
    outputs: list[OutputError] = field(default_factory=list)
    first_difference: Difference | None = None
    obstacle: str = ""
    """Why the two could not be compared."""
    notes: list[str] = field(default_factory=list)
    sample: int | None = None
    """The index of the sample on which they differ."""

    @property
    def equivalent(self) -> bool:
        within = all(output.error <= output.tolerance for output in self.outputs)
        return within and not self.obstacle and not self.first_difference

    @property
    def verdict(self) -> str:
        if self.obstacle:
            return f"Equivalence could not be established: {self.obstacle}"
        if at := self.first_difference:
            return f"Not equivalent: they differ first at {at.tensor!r}, from {at.op} node {at.node!r}."
        worst = max(self.outputs, key=lambda output: output.error / output.tolerance)
        if self.equivalent:
            return f"Equivalent: the largest error is {worst.error:.2g}, and the tolerance is {worst.tolerance:g}."
        return f"Not equivalent: they differ at output {worst.name!r}."


@dataclass(frozen=True)
class Check(Findings):
    target: Profile
    blockers: list[Blocker]
    mixed_scales: list[MixedScale]
    quantization: Quantization | None = field(default=None, kw_only=True)

    @property
    def ready(self) -> bool:
        return not self.blockers

    @property
    def fixable(self) -> bool:
        """Whether a pass removes every blocker."""
        return all(blocker.fixed_by for blocker in self.blockers)

    @property
    def verdict(self) -> str:
        if self.ready:
            return f"Ready for {self.target.name} as it is. {_basis(self.target)}"
        lasting = sum(not blocker.fixed_by for blocker in self.blockers)
        outlook = f"No pass fixes {lasting} of them." if lasting else "A run fixes them all."
        return f"Not ready for {self.target.name}: {counted(len(self.blockers), 'blocker')}. {outlook}"


class PartSize(NamedTuple):
    nodes: int
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Run(Findings):
    target: Profile
    opset: int
    passes: list[Step]
    rewrites: list[Rewrite]
    undone: list[Undone]
    blockers: list[Blocker]
    ports: list[PortChange]
    comparison: Comparison
    """The finished model against the original."""
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    mixed_scales: list[MixedScale]
    part_sizes: dict[str, PartSize]
    vendors: list[VendorVerdict]
    notes: list[str]
    written: list[Path]
    quantization: Quantization | None = field(default=None, kw_only=True)

    @property
    def verified(self) -> bool:
        return self.comparison.equivalent

    @property
    def ready(self) -> bool:
        """Verified equivalent, with nothing left that the target refuses."""
        if self.quantization and self.quantization.required and self.quantization.ruined:
            return False
        return self.verified and not self.blockers and all(vendor.verdict == "ok" for vendor in self.vendors)

    @property
    def verdict(self) -> str:
        name = self.target.name
        if not self.verified:
            return f"Not verified. {self.comparison.verdict}"
        if self.blockers:
            return f"Not ready for {name}: equivalent, but with {counted(len(self.blockers), 'blocker')} left."
        if not self.ready:
            return f"Not ready for {name}: equivalent, but the vendor's toolchain fails on it."
        grounds = "The vendor's toolchain agrees. No board has run it." if self.vendors else _basis(self.target)
        return f"Ready for {name}, and verified equivalent. {grounds}"


@dataclass(frozen=True)
class Summary(Findings):
    opset: int
    producer: str
    weight_bytes: int
    ports: dict[str, dict[str, str]]
    operators: dict[str, int]
    metadata: dict[str, str]

    @property
    def verdict(self) -> str:
        nodes = counted(sum(self.operators.values()), "node")
        source = f", from {self.producer}" if self.producer else ""
        return f"{nodes} at opset {self.opset}, with {decimal(self.weight_bytes)} of weights{source}."


@dataclass(frozen=True)
class Drawing(Findings):
    node: str
    sketch: Sketch

    @property
    def verdict(self) -> str:
        return f"Around {self.node!r}."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _basis(target: Profile) -> str:
    return f"The profile rests on {EVIDENCE[target.evidence]}."
