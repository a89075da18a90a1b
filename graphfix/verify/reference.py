"""The original model's answers, against which the finished model is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphfix.errors import InputError, Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import Value, run_model
from graphfix.verify.activations import Activations
from graphfix.verify.samples import candidate_samples, is_lively


@dataclass
class Reference:
    model: Model
    shapes: Mapping[str, tuple[int, ...]]
    dtypes: set[np.dtype]
    samples: list[Sample] = field(default_factory=list)
    outputs: list[dict[str, Value]] = field(default_factory=list)
    obstacle: str = ""
    """Why there are no outputs."""
    notes: list[str] = field(default_factory=list)

    @property
    def expected(self) -> list[Value]:
        """The outputs for the first sample."""
        return list(self.outputs[0].values())

    @property
    def dead_outputs(self) -> list[str]:
        names = self.outputs[0] if self.outputs else ()
        return [name for name in names if not any(is_lively(outputs[name]) for outputs in self.outputs)]


def take_reference(model: Model, graph: Graph, given: Sequence[Sample]) -> Reference:
    """Runs the original on the user's samples, or on seeded ones until every output has come alive."""
    dtypes = {y.dtype for node in graph.nodes for y in node.outputs if not y.constant}
    reference = Reference(model, {x.name: x.shape for x in graph.inputs}, dtypes)
    first: Sample | None = None
    for sample in given or candidate_samples(graph):
        first = sample if first is None else first
        try:
            outputs, note = answers(model, graph, sample)
        except Unrunnable as cause:
            reference.obstacle = reference.obstacle or str(cause)
            if given:
                reference.outputs.clear()
                break
            continue
        reference.samples.append(sample)
        reference.outputs.append(outputs)
        reference.notes = [note] if note else []
        if not given and not reference.dead_outputs:
            break
    if reference.outputs:
        reference.obstacle = ""
        return reference
    if not any(node.custom_domains for node in graph.nodes):
        raise InputError(f"onnxruntime cannot run the model. Check it, and its input shapes. {reference.obstacle}")
    reference.samples = [first or {}]
    reference.obstacle = f"onnxruntime cannot run the original. {reference.obstacle}"
    return reference


def answers(model: Model, graph: Graph | None, sample: Sample) -> tuple[dict[str, Value], str]:
    """The outputs by name, and a note if they had to be computed node by node on the graph."""
    names = [port.name for port in model.skeleton.graph.output]
    try:
        return dict(zip(names, run_model(model, sample), strict=True)), ""
    except Unrunnable as cause:
        if graph is None:
            raise
        activations = Activations(graph.inputs, sample)
        note = f"onnxruntime refuses the file as a whole, so it was run node by node. {cause}"
        return {y.name: activations.of(y) for y in graph.outputs}, note
