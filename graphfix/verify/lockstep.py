"""Runs two models side by side, tensor by tensor, to see past their outputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.ir.evaluate import ancestors
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.records.differences import Difference
from graphfix.verify.activations import Activations
from graphfix.verify.liveness import is_non_constant
from graphfix.verify.noise import Noise
from graphfix.verify.reference import Subject
from graphfix.verify.sensitivity import is_step
from graphfix.verify.sizing import sizing_tensors
from graphfix.verify.stand_ins import observed
from graphfix.verify.tolerance import EXACT, MODEL, REWRITE, SLACK, Gap, explain
from graphfix.verify.trials import stress_trials


class _Side:
    """One model's tensors on one sample. Nothing is imported or computed until it is asked for."""

    def __init__(self, subject: Subject, sample: Sample) -> None:
        self._subject, self._sample = subject, sample
        self._given = set(sample)

    @property
    def graph(self) -> Graph:
        return self._subject.graph

    @cached_property
    def values(self) -> Activations:
        return Activations(self.graph, self._sample)

    @cached_property
    def observed(self) -> dict[str, Tensor]:
        return observed(self.graph, self._sample)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        computed = [y for node in self.graph.nodes for y in node.outputs if y.name and not y.constant]
        return {tensor.name: tensor for tensor in (*self.graph.inputs, *computed)}

    def tensor(self, name: str) -> Tensor:
        return self.observed[name] if name in self.observed else self.tensors[name]

    def value(self, name: str) -> Value:
        return self.values.of(self.tensor(name))

    def entrances(self, output: str, border: Iterable[Tensor]) -> set[str]:
        """The tensors from which this output is computed, going back no further than the border's namesakes."""
        stops = {x.name for x in border}

        def inner(node: Node) -> list[Tensor]:
            return [x for x in node.inputs if x.name not in stops and not x.constant]

        nodes = ancestors([self.tensor(output)], inner)
        return {x.name for node in nodes for x in node.inputs if x.name in stops or x.is_input}

    def force(self, name: str, value: Value) -> None:
        """From here on, the tensor has this value and no noise."""
        self.values[self.tensors[name]] = value.astype(self.tensors[name].dtype)
        self._given.add(name)

    def draw(self, names: Sequence[str], seed: int, rounded_operands: bool) -> list[Value]:
        wanted = [self.tensor(name) for name in names]
        return Noise(wanted, self.values.of, lambda x: x.name in self._given, rounded_operands)(seed)


class Lockstep:
    def __init__(
        self, first: Subject, second: Subject, sample: Sample, noise_limit: float = math.inf, far: bool = False
    ) -> None:
        """On a `far` sample, the first model may overflow, and those values do not count."""
        self._far = far
        self._subjects, self._sample, self._noise_limit = (first, second), sample, noise_limit
        self._first, self._second = _Side(first, sample), _Side(second, sample)

    def _anew(self) -> "Lockstep":
        return Lockstep(*self._subjects, self._sample, self._noise_limit, self._far)

    def gaps(
        self, expected: Mapping[str, Value], actual: Mapping[str, Value], tolerance: float = MODEL
    ) -> dict[str, Gap]:
        """How far these tensors are apart, with as much as both models' noise explains."""
        gaps = {name: Gap(value, actual.get(name), tolerance, self._far) for name, value in expected.items()}
        names = [name for name, gap in gaps.items() if not gap.closed]
        for name in names:
            gaps[name].slack = SLACK * gaps[name].unit
            gaps[name].noise_limit = self._noise_limit
        explain(
            [gaps[name] for name in names],
            lambda seed: self._first.draw(names, seed, rounded_operands=False),
            lambda seed: self._second.draw(names, seed, rounded_operands=True),
        )
        return gaps

    def outputs(self) -> dict[str, Value]:
        """The second model's."""
        return {name: self._second.value(name) for name in self._second.observed}

    def realigned_at_ties(self) -> "Lockstep | None":
        """Before each step, the second model gets the first one's values where only rounding parts the two."""
        steps = [node for node in self._first.graph.nodes if is_step(node) or node.op == "TopK"]
        return self._anew()._realign({x.name for node in steps for x in node.inputs}, EXACT) if steps else None

    def realigned_everywhere(self) -> "Lockstep":
        """The second model gets the first one's values wherever the two agree, so that no noise can grow."""
        return self._anew()._realign(self._first.tensors.keys() - self._first.observed.keys(), REWRITE)

    def _realign(self, names: set[str], tolerance: float) -> Self:
        for name, tensor in self._second.tensors.items():
            if name not in names or name not in self._first.tensors or tensor.dtype.kind != "f":
                continue
            ours, theirs = self._first.value(name), self._second.value(name)
            if ours.shape == theirs.shape:
                apart = self.gaps({name: ours}, {name: theirs}, tolerance)[name].open_places
                merged = ours.copy()
                merged.flat[apart] = theirs.flat[apart]
                self._second.force(name, merged)
                if tolerance != EXACT and not len(apart):  # noise is measured afresh from here
                    self._first.force(name, ours)
        return self

    def first_difference(self, outputs: Iterable[str]) -> Difference | None:
        """The earliest tensor of the first model, on the way to these outputs, that the second does not compute."""
        ends = [self._first.tensors[name] for name in outputs if name in self._first.tensors]
        astray: dict[Tensor, bool] = dict.fromkeys(ends, True)

        def unmatched(node: Node) -> list[Tensor]:
            for x in node.inputs:
                if x not in astray:
                    astray[x] = bool(x.producer) and not x.constant and not self._is_computed_too(x)
            return [x for x in node.inputs if astray[x]]

        ancestors(ends, unmatched)
        suspects = [y for y in self._first.tensors.values() if astray.get(y) and y.producer]
        # A tensor without a namesake may only have been fused away.
        named = [y for y in suspects if y.name in self._second.tensors and not y.is_output]
        return _difference((named or suspects)[0]) if suspects else None

    def hidden_difference(self, dead_output: str) -> Difference | None:
        """Compares the last non-constant tensors that both models name, then drives both from there with stress."""
        border: dict[Tensor, Value] = {}

        def beyond(node: Node) -> list[Tensor]:
            for x in node.inputs:
                twin = self._second.tensors.get(x.name)
                shared = twin is not None and twin.shape == x.shape and not x.constant
                if shared and (x.is_input or is_non_constant(self._first.values.of(x))):
                    border[x] = self._first.values.of(x)
            return [x for x in node.inputs if x not in border and not x.constant]

        if dead_output not in self._first.tensors:
            return None
        tail = ancestors([self._first.tensors[dead_output]], beyond)
        if differing := self._differing([x.name for x in border]):
            return self.first_difference(differing)
        sizing = sizing_tensors(tail)
        floats = [x for x in border if x.dtype.kind == "f" and x not in sizing]
        # The tensors around a border are related, so both must start from just the same ones.
        if not floats or self._second.entrances(dead_output, border) != {x.name for x in border}:
            return None
        for trial in stress_trials(floats, border, tail, exact=False):
            driven = Lockstep(*self._subjects, self._sample, far=trial.far)
            for x, value in (trial.within_bounds() or trial).values.items():
                driven._first.force(x.name, value)
                driven._second.force(x.name, value)
            try:
                differing = driven._differing([dead_output])
            except Unrunnable:
                continue
            if differing:
                return _difference(self._first.tensors[dead_output])
        return None

    def _differing(self, names: Sequence[str]) -> list[str]:
        expected, actual = ({name: side.value(name) for name in names} for side in (self._first, self._second))
        return [name for name, gap in self.gaps(expected, actual).items() if not gap.closed]

    def _is_computed_too(self, tensor: Tensor) -> bool:
        """Other tools rename tensors, so one is also looked for by its values. This only points to a place."""
        twin = self._second.tensors.get(tensor.name)
        if twin is not None and self._are_alike(tensor, twin):
            return True
        total = _total(self._first.values, tensor)
        alike = [other for other, theirs in self._totals.items() if abs(theirs - total) <= 4 * MODEL * total]
        return any(other.shape == tensor.shape and self._are_alike(tensor, other) for other in alike)

    def _are_alike(self, ours: Tensor, theirs: Tensor) -> bool:
        try:
            return Gap(self._first.values.of(ours), self._second.values.of(theirs), MODEL).share <= MODEL
        except Unrunnable:
            return False

    @cached_property
    def _totals(self) -> dict[Tensor, float]:
        return {tensor: _total(self._second.values, tensor) for tensor in self._second.tensors.values()}


def _total(values: Activations, tensor: Tensor) -> float:
    try:
        value = values.of(tensor)
    except Unrunnable:
        return np.nan
    return float(np.abs(value).sum(dtype=np.float64)) if tensor.dtype.kind in "biuf" else np.nan


def _difference(tensor: Tensor) -> Difference:
    node = tensor.producer
    return Difference(tensor.name, node.name if node else tensor.name, node.op if node else "input")
