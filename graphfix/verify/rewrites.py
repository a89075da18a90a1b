"""Checks one rewrite: the nodes that it replaces against those that replace them, on the same values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.ir.evaluate import execute, value_in
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Constant, Tensor
from graphfix.verify.activations import Activations
from graphfix.verify.noise import Noise
from graphfix.verify.region import Region
from graphfix.verify.sizing import sizing_tensors
from graphfix.verify.tolerance import EXACT, STRICT, Gap, explain
from graphfix.verify.trials import Trial, non_finite_trial, stress_trials


class Mismatch(Exception):
    """A rewrite computes something else, or could not be shown to compute the same."""


class Imprecise(Mismatch):
    """A rewrite's algebra may be right, but it rounds worse than the old nodes."""


@dataclass
class RewriteCheck:
    region: Region
    slack: float
    """How much of their own rounding the new nodes may add."""
    strict: bool = False
    """Whether even an error within the tolerance must be rounding, as what follows would magnify it."""
    trusts_finite: bool = False
    """Whether the rule is built in, and so may rest on its own proof that a guard against NaN or Inf is needless."""
    gives_up_float64: bool = False
    """If so, only the samples can tell whether the digits and the range that float32 lacks were needed."""
    samples_only: bool = False
    trials: int = 0
    error: float = 0.0
    identical: bool = True
    """Whether old and new gave the same numbers throughout."""
    stressed: bool = False
    """Whether stress values were tried, or nothing varies that they could stand for."""

    def run(self, samples: Sequence[Activations]) -> None:
        """Raises Mismatch unless the rewrite passes."""
        region, obstacle = self.region, ""
        stored: dict[Tensor, Value] = {x: x.values for x in region.roots if isinstance(x, Constant)}
        real: dict[Tensor, Value] = {}
        for activations in samples:
            try:
                real = {x: activations.of(x) for x in region.roots if x not in stored}
                values = self._try(Trial("the sample input", real), stored, is_real=True)
            except Unrunnable as cause:
                obstacle = str(cause)
                continue
            activations.update({y: values[y] for node in region.after for y in node.outputs if y.name})

        self.stressed = region.node.y.constant or all(x.constant for x in region.roots)
        for trial in () if self.samples_only else self._stress_trials(real):
            try:
                self._try_within_bounds(trial, stored)
            except Unrunnable as cause:  # an index out of range, say: the original has no answer there
                obstacle = str(cause)
            else:
                self.stressed = True
        if not self.trials:
            raise Mismatch(f"it could not be checked, as onnxruntime cannot run the original: {obstacle}")

    def _stress_trials(self, real: Mapping[Tensor, Value]) -> Iterator[Trial]:
        region = self.region
        # Integers keep their real values if the old nodes refused all others, or if open shapes may make them sizes.
        static = all(node.static for node in region.before)
        sizing = sizing_tensors(region.before)
        varying = [x for x in region.roots if not x.constant and x not in sizing and (x in real or x.static)]
        for kinds in ("fbiu", "fb") if static else ("fb",):
            free = [x for x in varying if _kind(x) in kinds]
            kept = [x for x in region.roots if x not in free and not isinstance(x, Constant)]
            if self.stressed or not free or not all(x.constant or x in real for x in kept):
                continue
            held = {x: x.values if x.constant else real[x] for x in kept}
            trials = stress_trials(free, real, [*region.before, *region.after], region.tolerance == EXACT)
            guards = [region.node] if self.trusts_finite else region.before
            if any(node.op in ("IsInf", "IsNaN") for node in guards):
                trials = chain(trials, [non_finite_trial(free, real)])
            for trial in trials:
                yield Trial(trial.label, {**held, **trial.values}, trial.far)

    def _try_within_bounds(self, trial: Trial, stored: Mapping[Tensor, Value]) -> None:
        """A rule may rest on a tensor's proven range. The proof is slow, so only a failure asks for it."""
        try:
            self._try(trial, stored)
        except Mismatch:
            bounded = trial.within_bounds()
            if bounded is None:
                raise
            self._try(bounded, stored)

    def _try(self, trial: Trial, stored: Mapping[Tensor, Value], is_real: bool = False) -> dict[Tensor, Value]:
        region, values = self.region, {**stored, **trial.values}
        narrowed = self.gives_up_float64 and not is_real
        if narrowed:
            values = {x: _as_float32_holds(value) for x, value in values.items()}
        execute(region.before, values)
        if narrowed:
            values |= {old: _as_float32_holds(values[old]) for old in region.replacements}
        try:
            execute(region.after, values)
        except Unrunnable as cause:
            raise Mismatch(f"onnxruntime cannot run its result on {trial.label}: {cause}") from None

        value_of = partial(value_in, values)
        # A Cast to float16 overflows at 65504, and the nodes that leave it out need not.
        finite_only = trial.far or any(n.op == "Cast" and n.y.dtype == np.float16 for n in region.before)
        tolerance = min(region.tolerance, STRICT) if self.strict else region.tolerance
        gaps = [Gap(values[old], value_of(new), tolerance, finite_only) for old, new in region.replacements.items()]
        if region.tolerance != EXACT and not all(gap.closed for gap in gaps):
            # No nudge reaches the roundings inside a fused kernel. A built-in rule spells out those very steps.
            is_unfused = self.trusts_finite and region.node.schema is None
            for gap in gaps:
                gap.slack = math.inf if is_unfused else self.slack * (gap.unit if is_real else 1)
            is_given = set(region.roots).__contains__
            old = Noise(list(region.replacements), value_of, is_given)
            new = Noise(list(region.replacements.values()), value_of, is_given, rounded_operands=True)
            explain(gaps, old, new)

        error = max(gap.error for gap in gaps)
        if not all(gap.closed for gap in gaps):
            amount = f"by {error:.2g}, and the tolerance is {tolerance:g}" if math.isfinite(error) else "outright"
            if all(gap.is_rounding for gap in gaps):
                raise Imprecise(f"on {trial.label}, it rounds so much worse that its result differs {amount}")
            raise Mismatch(f"on {trial.label}, its result differs {amount}")
        self.error = max(self.error, error)
        self.identical &= all(gap.identical for gap in gaps)
        self.trials += 1
        return values


def _kind(tensor: Tensor) -> str:
    return "f" if tensor.dtype.name == "bfloat16" else tensor.dtype.kind


@np.errstate(over="ignore")
def _as_float32_holds(value: Value) -> Value:
    is_double = isinstance(value, np.ndarray) and value.dtype == np.float64
    return value.astype(np.float32).astype(np.float64) if is_double else value
