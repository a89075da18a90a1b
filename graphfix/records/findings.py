"""What a run, a check, a comparison or a look at a model found."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from rich.filesize import decimal

from graphfix.records.blockers import Blocker, MixedScale
from graphfix.records.differences import Difference, OutputError
from graphfix.records.quantization import Quantization, ruined_outputs
from graphfix.records.rewrites import PortChange, Rewrite, Step, Undone
from graphfix.records.sketch import Sketch
from graphfix.records.split import Split
from graphfix.records.vendors import VendorVerdict

EVIDENCE = {
    "simulator": "the vendor's simulator and compiler, not a board",
    "compiler": "the vendor's compiler, not its simulator or a board",
    "documents": "the vendor's documents alone, not its toolchain or a board",
}
_WAY_OUT = "Give the worst layers 16 bits in the vendor's own quantizer."


class Profile(Protocol):
    """As much of a target as a report tells."""

    @property
    def name(self) -> str: ...

    @property
    def evidence(self) -> str: ...

    @property
    def quantizes(self) -> bool: ...


class Findings:
    @property
    def verdict(self) -> str:
        """The outcome, in a few sentences."""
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
class ForTarget(Findings):
    """What a check and a run both tell of a target's 8 bits."""

    target: Profile
    _: KW_ONLY
    quantization: Quantization | None = None
    how_to_check: str = "Give real inputs with --inputs to check them."
    """Said of a target that quantizes, if 8 bits were not measured. Empty where they will not be used."""

    @property
    def ruin(self) -> str:
        """A clause on what 8 bits ruin. Empty if nothing, or if they were not measured."""
        if self.quantization and self.quantization.ruined:
            return f"8 bits ruin {ruined_outputs(self.quantization.final.outputs)}{self.quantization.culprits}"
        return ""

    @property
    def _advice(self) -> list[str]:
        return self.quantization.advice if self.quantization else []

    def _ways_out(self, by_quantizing: str) -> list[str]:
        """Where a split is advised, it comes first, as nothing else cures mixed scales."""
        return sorted([by_quantizing, *self._advice], key=lambda sentence: "--split" not in sentence)

    @property
    def _survival(self) -> str:
        """What is known of 8 bits that ruin nothing."""
        if self.quantization:
            kind = "held-out sample" if self.quantization.inexact else "sample"
            samples = counted(self.quantization.final.samples, kind)
            return f"It survives 8 bits, as simulated on {samples}."
        return f"8 bits were not checked. {self.how_to_check}" if self.target.quantizes and self.how_to_check else ""

    @property
    def _basis(self) -> str:
        return f"The profile rests on {EVIDENCE[self.target.evidence]}."


@dataclass(frozen=True)
class Check(ForTarget):
    blockers: list[Blocker]
    mixed_scales: list[MixedScale]
    notes: list[str] = field(default_factory=list)

    @property
    def ready(self) -> bool:
        return not self.blockers

    @property
    def float_only(self) -> bool:
        """Whether 8 bits ruin the model as it is."""
        return bool(self._ruin_and_cure)

    @property
    def fixable(self) -> bool:
        """Whether a pass removes every blocker."""
        return all(blocker.fixed_by for blocker in self.blockers)

    @property
    def verdict(self) -> str:
        name = self.target.name
        if self.blockers:
            lasting = sum(not blocker.fixed_by for blocker in self.blockers)
            outlook = f"No pass fixes {lasting} of them." if lasting else "A run fixes them all."
            opening = f"Not ready for {name}: {counted(len(self.blockers), 'blocker')}. {outlook}"
            return _joined(opening, self._ruin_and_cure)
        if self.float_only:
            return f"Ready for {name} in float only. {self._ruin_and_cure}"
        return _joined(f"Ready for {name} as it is.", self._survival, self._basis)

    @property
    def _ruin_and_cure(self) -> str:
        if self.ruin:
            return _joined(f"{self.ruin}.", *self._ways_out("A run with --quantize may cure that."))
        if self.quantization and self.quantization.before.ruined:
            return (
                f"8 bits ruin {ruined_outputs(self.quantization.before.outputs)}. A run with these inputs cures that."
            )
        return ""


class PartSize(NamedTuple):
    nodes: int
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Run(ForTarget):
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
    _: KW_ONLY
    split: Split | None = None
    dequantized: bool = False
    """Whether the file was already quantized, so that its float form stood for the original."""

    @property
    def verified(self) -> bool:
        """Whether the exact steps' result is equivalent to the original."""
        return self.comparison.equivalent

    @property
    def inexact(self) -> bool:
        """Whether steps for 8 bits then changed the float model."""
        return bool(self.quantization and self.quantization.inexact)

    @property
    def equivalent(self) -> bool:
        """Whether the result itself is verified equivalent to the user's file."""
        return self.verified and not self.inexact and not self.dequantized

    @property
    def ready(self) -> bool:
        """Verified, with nothing left that the target refuses, and sound in 8 bits where that was asked for."""
        return self.verified and not self._obstacle

    @property
    def float_only(self) -> bool:
        """Whether 8 bits ruin the result, by graphfix's estimate or by a vendor's."""
        return bool(self.ruin)

    @property
    def ruin(self) -> str:
        culprits = self.quantization.culprits if self.quantization else ""
        by_vendors = [
            f"{vendor.toolchain} ruins {ruined} in {vendor.arithmetic}{culprits}"
            for vendor in self.vendors
            if (ruined := ruined_outputs(vendor.losses))
        ]
        return super().ruin or next(iter(by_vendors), "")

    @property
    def verdict(self) -> str:
        name = self.target.name
        if not self.verified:
            return f"Not verified. {self.comparison.verdict}"
        if self._obstacle:
            return f"Not ready for {name}: {self._obstacle}"
        if self.float_only:
            opening = f"Ready for {name} in float only: it is verified equivalent, but {self.ruin}."
            return _joined(opening, *self._ways_out("Add --quantize, which may cure that."))
        grounds = self._basis
        if any(vendor.by_vendor for vendor in self.vendors):
            grounds = "The vendor's toolchain agrees. No board has run it."
        measured_by_vendor_alone = not self.quantization and any(vendor.losses for vendor in self.vendors)
        survival = "" if measured_by_vendor_alone else self._survival
        if self.equivalent:
            return _joined(f"Ready for {name}, and verified equivalent.", survival, grounds)
        against = " against the file's float form" if self.dequantized else ""
        drift = self.quantization.drift if self.quantization and self.inexact else ""
        return _joined(f"Ready for {name}.", survival, f"The exact steps were verified{against}.", drift, grounds)

    @property
    def _obstacle(self) -> str:
        """Why a verified result is not ready, if it is not."""
        if self.blockers:
            left = f"{counted(len(self.blockers), 'blocker')} left."
            return f"equivalent, but with {left}" if self.equivalent else left
        failed = [vendor for vendor in self.vendors if vendor.verdict != "ok"]
        must_survive = self.quantization is not None and self.quantization.required
        if must_survive and self.ruin:
            return _joined(f"{self.ruin}.", *(self._advice or [_WAY_OUT]))
        if not failed:
            return ""
        return f"equivalent, but {failed[0].fault}." if self.equivalent else f"{failed[0].fault}."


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


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
