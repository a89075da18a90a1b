"""What 8 bits do to a model, and what was done about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Measure: TypeAlias = Literal["top class", "sequences", "detections", "overlap", "cosine", "equal", "signal-to-noise"]

_NAMED_LAYERS = 3
_TERMS: dict[Measure, str] = {
    "top class": "same top class",
    "sequences": "same sequence",
    "detections": "same detections",
    "equal": "equal values",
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
    def term(self) -> str:
        return _TERMS.get(self.measure, self.measure)

    @property
    def amount(self) -> str:
        if self.measure == "signal-to-noise":
            return f"{self.value:.1f} dB"
        return f"{self.value:.3f}" if self.measure == "cosine" else f"{self.value:.0%}"

    @property
    def figure(self) -> str:
        return f"cosine {self.amount}" if self.measure == "cosine" else f"{self.amount} {self.term}"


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

    @property
    def sentence(self) -> str:
        gain = f"{self.gain_db:+.1f} dB in 8 bits, on samples that it was not fitted to"
        return f"{'Kept' if self.kept else 'Left out'} the inexact step {self.name!r}: {gain}."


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

    @property
    def drift(self) -> str:
        """How far the inexact steps moved the float model, at the output that moved most."""
        worst = min(self.float_outputs, key=lambda loss: loss.snr_db, default=None)
        if worst is None:
            return "Inexact steps then changed the float model."
        noise = "" if worst.measure == "signal-to-noise" else f", {worst.snr_db:.1f} dB signal-to-noise"
        return f"Inexact steps then moved the float model: {worst.figure}{noise} at {worst.label!r}."

    @property
    def culprits(self) -> str:
        """A clause that names the layers which do most damage, to follow one on what is ruined."""
        nodes = list(dict.fromkeys(layer.node for layer in self.final.layers))[:_NAMED_LAYERS]
        return f", most of all at {', '.join(map(repr, nodes))}" if nodes else ""


def ruined_outputs(losses: Sequence[OutputLoss]) -> str:
    """The first by name and figure, and a count of the others. Empty if there are none."""
    ruined = [loss for loss in losses if loss.ruined]
    if not ruined:
        return ""
    others = f" and {len(ruined) - 1} more" if len(ruined) > 1 else ""
    return f"{ruined[0].label!r} ({ruined[0].figure}){others}"
