"""What a vendor's toolchain made of a model."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from graphfix.records.quantization import OutputLoss

LITERT = "LiteRT"
"""In place of a toolchain's name, for the check of a .tflite file."""
_LISTED_LOSSES = 3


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
    """ok, wrong, rejected, or ruined where the result must survive the board's arithmetic and does not."""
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
    chip: str = ""
    """What it compiled for, if it compiled."""
    error: float | None = None
    """The simulator's largest relative error, if it ran."""
    tolerance: float | None = None
    outliers: int = 0
    """How many values are past the tolerance."""
    losses: list[OutputLoss] = field(default_factory=list)
    """What the board's arithmetic does to the original's outputs, on the user's samples."""
    samples: int = 0
    """On how many those were measured."""
    arithmetic: str = "8 bits"
    warnings: list[str] = field(default_factory=list)

    @property
    def by_vendor(self) -> bool:
        return self.toolchain != LITERT

    @property
    def fault(self) -> str:
        """A clause for the run's verdict, unless this one is ok."""
        if self.verdict == "ruined":
            return f"it is ruined in {self.toolchain}'s {self.arithmetic}"
        if self.verdict == "ok":
            return ""
        return "the vendor's toolchain fails on it" if self.by_vendor else "it cannot be written as .tflite"

    @property
    def costs(self) -> list[str]:
        sentences = []
        if self.cycles:
            engines = ", ".join(f"{count:,} on {engine}" for engine, count in self.cycles.items())
            sentences.append(f"It estimates {sum(self.cycles.values()):,} cycles: {engines}.")
        if self.on_cpu:
            operators = ", ".join(f"{count} × {op}" for op, count in self.on_cpu.items())
            sentences.append(f"It leaves to the CPU: {operators}.")
        return sentences

    @property
    def sentence(self) -> str:
        if self.verdict in ("ok", "ruined") and not self.by_vendor:
            return f"LiteRT runs the .tflite file, on the CPU.{self._figures}"
        if self.verdict in ("ok", "ruined"):
            built = f" It compiles for the chip {self.chip}." if self.chip else ""
            simulated = f"its simulator computes the original's numbers{self._margin}"
            return f"{self.toolchain} imports it, and {simulated}.{built}{self._figures}"
        fault = "computes other numbers" if self.verdict == "wrong" else f"fails to {self.stage} it"
        subject = f"{self.toolchain} {fault}" if self.by_vendor else "It cannot be written as .tflite"
        culprit = f" The first node at fault is {self.op} {self.node!r}." if self.node else ""
        return f"{subject}: {self.cause.rstrip('.')}.{culprit}"

    @property
    def _figures(self) -> str:
        if not self.losses:
            return ""
        worst = sorted(self.losses, key=lambda loss: (not loss.ruined, loss.snr_db))[:_LISTED_LOSSES]
        figures = "; ".join(f"{loss.label} {loss.figure}" for loss in worst)
        which = "the worst are " if len(self.losses) > len(worst) else ""
        ruin = " That ruins it." if worst[0].ruined else ""
        return f" In {self.arithmetic}, on {self.samples} of the samples: {which}{figures}.{ruin}"

    @property
    def _margin(self) -> str:
        if self.error is None or self.tolerance is None:
            return ""
        if not self.outliers:
            return f" to within {_percent(self.error) if self.error else 'float rounding'}"
        worst = f"up to {_percent(self.error)} off" if math.isfinite(self.error) else "different"
        return f" to within {_percent(self.tolerance)}, but for {self.outliers:,} of them, {worst}"


def _percent(share: float) -> str:
    """To two digits, and never with an exponent."""
    return f"{Decimal(f'{100 * share:.2g}'):f}%"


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
