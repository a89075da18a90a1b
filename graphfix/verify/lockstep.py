"""Runs two models side by side, tensor by tensor, to see past their outputs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.families import MOVEMENT_OPS, STEP_OPS
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.evaluate import ancestors
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_chain
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.records.differences import Difference
from graphfix.verify.activations import Activations
from graphfix.verify.reference import observed
from graphfix.verify.samples import is_lively
from graphfix.verify.stress import stress_values
from graphfix.verify.tolerance import error_between


class _Side:
    def __init__(self, graph: Graph, sample: Sample) -> None:
        self.graph, self.sample = graph, sample
        self.values = Activations(graph, sample)
        computed = [y for node in graph.nodes for y in node.outputs if y.name and not y.constant]
        self.tensors = {tensor.name: tensor for tensor in (*graph.inputs, *computed)}

    def outputs_given(self, forced: Mapping[str, Value]) -> dict[str, Value]:
        values = Activations(self.graph, self.sample)
        values.update({self.tensors[name]: value.astype(self.tensors[name].dtype) for name, value in forced.items()})
        return {y.name: values.of(y) for y in self.graph.outputs}


class Lockstep:
    def __init__(
        self,
        first: Model,
        second: Sequence[Model],
        shapes: Mapping[str, tuple[int, ...]],
        sample: Sample,
        tolerance: float,
    ) -> None:
        self._first, self._second = (_Side(import_chain(chain, shapes), sample) for chain in ([first], second))
        self._tolerance = tolerance

    def realign(self, everywhere: bool) -> None:
        """Gives the second model the first one's values wherever the two agree: before each step, or everywhere."""
        sensitive = {x.name for node in self._first.graph.nodes if everywhere or _is_step(node) for x in node.inputs}
        for name, tensor in self._second.tensors.items():
            if name in sensitive and tensor.dtype.kind == "f" and self._twin_agrees(name):
                self._second.values[tensor] = self._first.values.of(self._first.tensors[name]).astype(tensor.dtype)

    def outputs(self) -> dict[str, Value]:
        return observed(self._second.graph, self._second.values, self._second.sample)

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

    def hidden_difference(self, dead_outputs: Iterable[str]) -> Difference | None:
        """Compares the last lively tensors that both models name, then drives both from there with stress values."""
        border: dict[str, Value] = {}

        def beyond(node: Node) -> list[Tensor]:
            for x in node.inputs:
                twin = self._second.tensors.get(x.name)
                if (
                    twin is not None
                    and twin.shape == x.shape
                    and not x.constant
                    and is_lively(self._first.values.of(x))
                ):
                    border[x.name] = self._first.values.of(x)
            return [x for x in node.inputs if x.name not in border and not x.constant]

        names = [name for name in dead_outputs if name in self._first.tensors]
        ancestors([self._first.tensors[name] for name in names], beyond)
        if differing := [name for name in border if not self._twin_agrees(name)]:
            return self.first_difference(differing)
        for seed, gain in enumerate((1, 100)):
            floats = {name: real for name, real in border.items() if real.dtype.kind == "f"}
            forced = {
                name: stress_values(self._first.tensors[name], real, 2 * (seed + index), infinite=False) * gain
                for index, (name, real) in enumerate(floats.items())
            }
            try:
                expected = self._first.outputs_given(forced)
            except Unrunnable:
                continue
            actual = self._second.outputs_given(forced)
            for name in names:
                if error_between(expected[name], actual[name]) > self._tolerance:
                    return _difference(self._first.tensors[name])
        return None

    def _agree(self, ours: Tensor, theirs: Tensor) -> bool:
        try:
            return error_between(self._first.values.of(ours), self._second.values.of(theirs)) <= self._tolerance
        except Unrunnable:
            return False

    def _twin_agrees(self, name: str) -> bool:
        ours, theirs = self._first.tensors.get(name), self._second.tensors.get(name)
        return ours is not None and theirs is not None and self._agree(ours, theirs)

    def _is_computed_too(self, tensor: Tensor) -> bool:
        """Other tools rename tensors, so one is also looked for by its values."""
        if self._twin_agrees(tensor.name):
            return True
        total = _total(self._first.values, tensor)
        alike = [other for other, theirs in self._totals.items() if abs(theirs - total) <= 4 * self._tolerance * total]
        return any(other.shape == tensor.shape and self._agree(tensor, other) for other in alike)

    @cached_property
    def _totals(self) -> dict[Tensor, float]:
        return {tensor: _total(self._second.values, tensor) for tensor in self._second.tensors.values()}


def _total(values: Activations, tensor: Tensor) -> float:
    try:
        value = values.of(tensor)
    except Unrunnable:
        return np.nan
    return float(np.abs(value).sum(dtype=np.float64)) if tensor.dtype.kind in "biuf" else np.nan


def _is_step(node: Node) -> bool:
    if node.op == "Sigmoid":  # onnxruntime computes its tail in steps of 6e-8, which are all that a dead output holds
        return all(reader.op in MOVEMENT_OPS for reader in node.y.consumers)
    return node.op in STEP_OPS or (node.op == "Cast" and (node.y.dtype.kind != "f" or node.y.dtype.itemsize < 4))


def _difference(tensor: Tensor) -> Difference:
    node = tensor.producer
    return Difference(tensor.name, node.name if node else tensor.name, node.op if node else "input")
