"""Scores what the NPU's part gives in a board's arithmetic, by what becomes of the original's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model, nested_nodes
from graphfix.files.samples import Samples
from graphfix.files.weights import Array
from graphfix.ir.runtime import Runner
from graphfix.quantize.gauge import SELECTING_OPS
from graphfix.quantize.measures import Yardstick
from graphfix.records.vendors import VendorVerdict
from graphfix.vendors.ports import declared, feeds_for
from graphfix.verify.reference import Reference

_MOST_SCORED = 50


class Scorer:
    def __init__(self, parts: Mapping[str, Model], reference: Reference) -> None:
        self.parts, self.reference = parts, reference
        self._runners = {role: Runner(part) for role, part in parts.items()}
        count = len(reference.samples)
        self.scored: list[int] = np.linspace(0, count - 1, min(count, _MOST_SCORED)).round().astype(int).tolist()
        """The numbers of the samples to simulate, spread over all."""
        self._selected = _selected(part for role, part in parts.items() if role != "pre")

    @cached_property
    def npu_samples(self) -> Sequence[Sample]:
        samples = Samples()
        for sample in self.reference.samples:
            samples.append(feeds_for(self.parts["npu"], self._after("pre", sample)))
        return samples

    def named(self, outputs: Iterable[Array]) -> Sample:
        """The NPU's outputs, from a runtime that gives them in order and in any shape."""
        ports = map(declared, self.parts["npu"].skeleton.graph.output)
        return {port.name: value.reshape(port.shape) for port, value in zip(ports, outputs, strict=True)}

    def in_float(self, number: int) -> Sample:
        """The NPU's outputs for a sample."""
        return self._runners["npu"](self.npu_samples[number])

    def expected(self, number: int) -> Sample:
        """The original's outputs. The NPU's own stand for those that cannot be compared element by element."""
        outputs = self.reference.outputs(number, self.reference.samples[number])
        if self._selected:
            outputs = self.in_float(number) | outputs
        return {name: value for name, value in outputs.items() if name not in self._selected}

    def finished(self, number: int, npu_outputs: Sample) -> Sample:
        """With what the host's parts make of them."""
        return self._after("post", self._after("pre", self.reference.samples[number]) | npu_outputs)

    def with_losses(self, verdict: VendorVerdict, simulated: Sequence[Sample], required: bool) -> VendorVerdict:
        """`simulated` has the NPU's outputs for the first scored samples. Seeded samples would tell nothing."""
        if self.reference.is_seeded or not simulated:
            return verdict
        expected, got = Samples(), Samples()
        for number, outputs in zip(self.scored, simulated, strict=False):
            try:
                found = self.finished(number, outputs)
            except Unrunnable as cause:  # an index has been rounded out of range, say
                warning = f"In {verdict.arithmetic}, the host's part fails on sample {number + 1}. {cause}"
                outcome = "ruined" if required else verdict.verdict
                return replace(verdict, verdict=outcome, warnings=[warning, *verdict.warnings])
            wanted = {name: value for name, value in self.expected(number).items() if name in found}
            expected.append(wanted)
            got.append({name: found[name] for name in wanted})
        losses = Yardstick(expected).losses(expected, got)
        verdict = replace(verdict, losses=losses, samples=len(simulated))
        return replace(verdict, verdict="ruined") if required and any(loss.ruined for loss in losses) else verdict

    def _after(self, role: str, values: Sample) -> Sample:
        return values | self._runners[role](values) if role in self._runners else values


def _selected(parts: Iterable[Model]) -> set[str]:
    """The tensors that follow a selection of rows."""
    selected: set[str] = set()
    for node in (node for part in parts for node in part.skeleton.graph.node):
        if any(inner.op_type in SELECTING_OPS or selected.intersection(inner.input) for inner in nested_nodes([node])):
            selected.update(filter(None, node.output))
    return selected
