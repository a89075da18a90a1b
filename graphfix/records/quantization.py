"""What 8 bits do to a model, and what was done about it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Measure: TypeAlias = Literal["top class", "sequences", "detections", "overlap", "cosine", "equal", "signal-to-noise"]

_FIGURES: dict[Measure, str] = {
    "top class": "{:.0%} same top class",
    "sequences": "{:.0%} same sequence",
    "detections": "{:.0%} same detections",
    "overlap": "{:.0%} overlap",
    "cosine": "cosine {:.3f}",
    "equal": "{:.0%} equal",
    "signal-to-noise": "{:.1f} dB signal-to-noise",
}


@dataclass(frozen=True)
class OutputLoss:
    """How close one output, or one part of it, stays to the original's."""

    output: str
    part: str
    """An index such as "[:, 4:84]", or empty for the whole."""
    measure: Measure
    value: float
    """At most 1, where nothing is lost. Signal-to-noise is in dB."""
    snr_db: float
    ruined: bool

    @property
    def label(self) -> str:
        return f"{self.output}{self.part}"

    @property
    def figure(self) -> str:
        return _FIGURES[self.measure].format(self.value)


@dataclass(frozen=True)
class LayerLoss:
    """One of the user's nodes, and how much of the outputs' error comes from rounding there."""

    node: str
    op: str
    rounded: Literal["weights", "result"]
    share: float


class CurvePoint(NamedTuple):
    node: str
    snr_db: float


@dataclass(frozen=True)
class Estimate:
    """One model in the target's arithmetic, on the user's samples."""

    samples: int
    outputs: list[OutputLoss]
    layers: list[LayerLoss] = field(default_factory=list)
    """The worst first."""
    curve: list[CurvePoint] = field(default_factory=list)
    """The signal-to-noise ratio after each of the user's nodes, in the order in which they run."""

    @property
    def ruined(self) -> bool:
        return any(loss.ruined for loss in self.outputs)


@dataclass(frozen=True)
class InexactStep:
    """A step that changes the float model to make the 8-bit one better."""

    name: str
    summary: str
    layers: list[str]
    kept: bool
    gain_db: float
    """What it adds to the 8-bit outputs' signal-to-noise ratio, on samples that it was not fitted to."""
    float_snr_db: float
    """The float model's outputs with this step, against those without it."""


@dataclass(frozen=True)
class Quantization:
    before: Estimate
    """Without the passes for 8 bits."""
    after: Estimate | None = None
    """None if they changed nothing, or did not run."""
    steps: list[InexactStep] = field(default_factory=list)
    float_outputs: list[OutputLoss] = field(default_factory=list)
    """The float model after the inexact steps, against the original."""
    advice: list[str] = field(default_factory=list)
    """The ways out, if 8 bits ruin it."""
    required: bool = False
    """Whether the result is ready only if 8 bits do not ruin it."""

    @property
    def final(self) -> Estimate:
        return self.after or self.before

    @property
    def ruined(self) -> bool:
        return self.final.ruined

    @property
    def inexact(self) -> bool:
        """Whether the result is no longer equivalent to the original."""
        return any(step.kept for step in self.steps)
