"""Fits each step to most of the samples, and keeps it only if it helps on the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from graphfix.files.inputs import Sample
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.gauge import Gauge, snr_db
from graphfix.quantize.inexact.changes import Changes
from graphfix.quantize.inexact.clipping import clip_outliers
from graphfix.quantize.inexact.layerwise import fit_layers
from graphfix.quantize.inexact.stacks import most_samples
from graphfix.quantize.inexact.targets import targets_of
from graphfix.quantize.simulation import Simulation
from graphfix.records.quantization import InexactStep

FEWEST_SAMPLES = 4
_FEWEST_TO_CLIP = 16
_HELD_OUT_EVERY = 4
_MOST_HELD_OUT, _MOST_FITTED = 50, 64
_LEAST_GAIN_DB = 0.1

Step: TypeAlias = Callable[[Calibration, Sequence[Sample]], Changes]


class Refinement:
    """Changes the gauge's graph."""

    def __init__(self, gauge: Gauge, calibration: Calibration) -> None:
        self._gauge, self.calibration = gauge, calibration
        everything = range(len(gauge.samples))
        held_out = everything[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
        self.held_out = _spread(held_out, _MOST_HELD_OUT)
        room = min(most_samples(calibration.network), _MOST_FITTED)
        self._fitted = [gauge.samples[index] for index in _spread([i for i in everything if i not in held_out], room)]
        self._snr_db = self._in_8_bits(calibration)
        self.steps: list[InexactStep] = []

    def run(self) -> None:
        if len(self._fitted) >= _FEWEST_TO_CLIP:
            self._try("clipping", "Rare outliers are clipped after a Relu.", clip_outliers)
        fit = partial(fit_layers, targets=targets_of(self.calibration.network, self._fitted))
        summary = "Weights are rounded, and biases moved, to give each layer's float output most nearly."
        if not self._try("rounding", summary, partial(fit, rounds_weights=True)):
            summary = "Biases make up for the mean error that rounding leaves in each channel."
            self._try("biases", summary, partial(fit, rounds_weights=False))

    def _try(self, name: str, summary: str, step: Step) -> bool:
        """Returns whether it was kept."""
        gauge, label = self._gauge, f"judging the step {name}"
        changes = step(self.calibration, self._fitted)
        if not changes.constants:
            return False
        earlier = list(gauge.outputs(self.calibration.network.values, self.held_out, label))
        take_back = changes.make(gauge.graph)
        calibration = gauge.calibrate()
        gain = self._in_8_bits(calibration) - self._snr_db
        drift = snr_db(gauge.compare(earlier, gauge.outputs(calibration.network.values, self.held_out, label)))
        self.steps.append(InexactStep(name, summary, changes.layers, gain >= _LEAST_GAIN_DB, gain, drift))
        if self.steps[-1].kept:
            self.calibration, self._snr_db = calibration, self._snr_db + gain
        else:
            take_back()
        return self.steps[-1].kept

    def _in_8_bits(self, calibration: Calibration) -> float:
        return snr_db(self._gauge.losses(Simulation(calibration).values, self.held_out, "simulating 8 bits"))


def _spread(indices: Sequence[int], most: int) -> list[int]:
    count = min(len(indices), most)
    return [indices[number * len(indices) // count] for number in range(count)]
