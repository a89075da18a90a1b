"""Fits each step to most of the samples, and keeps it only if it helps on the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.samples import Samples
from graphfix.files.weights import Array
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
_LEAST_GAIN_DB, _MOST_SAY_DB = 0.1, 20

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
        self._snrs = self._in_8_bits(calibration)
        self._outputs = self._in_float(calibration)
        self.steps: list[InexactStep] = []

    def run(self) -> None:
        if len(self._fitted) >= _FEWEST_TO_CLIP:
            self._try("clipping", "Rare outliers are clipped after a Relu.", clip_outliers)
        fit = partial(fit_layers, targets=targets_of(self.calibration.network, self._fitted))
        summary = "Weights are rounded against each layer's output."
        self._try("rounding", summary, partial(fit, rounds_weights=True, rounds_results=False))
        summary = "Weights and biases are fitted again, to inputs that have been through 8 bits."
        if not self._try("refitting", summary, partial(fit, rounds_weights=True, rounds_results=True)):
            summary = "Biases make up for the mean error that 8 bits leave in each channel."
            self._try("biases", summary, partial(fit, rounds_weights=False, rounds_results=True))

    def _try(self, name: str, summary: str, step: Step) -> bool:
        """Returns whether it was kept."""
        gauge = self._gauge
        changes = step(self.calibration, self._fitted)
        if not changes.constants:
            return False
        take_back = changes.make(gauge.graph)
        calibration = gauge.calibrate()
        snrs, outputs = self._in_8_bits(calibration), self._in_float(calibration)
        gain = float(np.clip(snrs - self._snrs, -_MOST_SAY_DB, _MOST_SAY_DB).mean())
        drift = snr_db(gauge.compare(self._outputs, outputs))
        self.steps.append(InexactStep(name, summary, changes.layers, gain >= _LEAST_GAIN_DB, gain, drift))
        if self.steps[-1].kept:
            self.calibration, self._snrs, self._outputs = calibration, snrs, outputs
        else:
            take_back()
        return self.steps[-1].kept

    def _in_float(self, calibration: Calibration) -> Samples:
        outputs = Samples()
        for found in self._gauge.outputs(calibration.network.values, self.held_out, "running in float"):
            outputs.append(found)
        return outputs

    def _in_8_bits(self, calibration: Calibration) -> Array:
        """The signal-to-noise ratio of each sample that is held out, as a few may have most of the noise."""
        run = Simulation(calibration).values
        return np.array([snr_db(self._gauge.losses(run, [index], "simulating 8 bits")) for index in self.held_out])


def _spread(indices: Sequence[int], most: int) -> list[int]:
    count = min(len(indices), most)
    return [indices[number * len(indices) // count] for number in range(count)]
