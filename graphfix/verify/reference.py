"""The original model's answers, against which the finished model is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphfix.errors import InputError, Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import Value, operand_key, run_model
from graphfix.ir.tensor import UNKNOWN_TYPE, Variable
from graphfix.verify.activations import Activations
from graphfix.verify.samples import candidate_samples, is_lively
from graphfix.verify.stress import stress_values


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
        names = [port.name for port in self.model.skeleton.graph.output] if self.outputs else ()
        return [name for name in names if not any(is_lively(outputs[name]) for outputs in self.outputs)]


def take_reference(model: Model, graph: Graph, given: Sequence[Sample]) -> Reference:
    """Runs the original on the user's samples, or on seeded ones until every output has come alive."""
    dtypes = {y.dtype for node in graph.nodes for y in node.outputs if not y.constant}
    reference = Reference(model, {x.name: x.shape for x in graph.inputs}, dtypes)
    first: Sample | None = None
    for inputs in given or candidate_samples(graph):
        stand_ins = _stand_ins(graph, inputs)
        sample = inputs | stand_ins
        first = sample if first is None else first
        try:
            outputs, note = answers([model], graph, sample)
        except Unrunnable as cause:
            reference.obstacle = reference.obstacle or str(cause)
            if given:
                reference.outputs.clear()
                break
            continue
        reference.samples.append(sample)
        reference.outputs.append(outputs)
        reference.notes = [note] * bool(note) + [_STOOD_IN.format(", ".join(map(repr, stand_ins)))] * bool(stand_ins)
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


def answers(chain: Sequence[Model], graph: Graph | None, sample: Sample) -> tuple[dict[str, Value], str]:
    """The outputs of these models, run in turn, and a note if they had to be computed node by node on the graph."""
    try:
        outputs: dict[str, Value] = {}
        for model in chain:
            outputs |= run_model(model, sample | outputs)
        return outputs, ""
    except Unrunnable as cause:
        if graph is None:
            raise
        note = f"onnxruntime refuses the file as a whole, so it was run node by node. {cause}"
        return observed(graph, Activations(graph, sample), sample), note


def observed(graph: Graph, values: Activations, sample: Sample) -> dict[str, Value]:
    """What `run_model` would give, from the activations."""
    replaced = [node for node in graph.nodes if node.domain and node.y.name in sample]
    operands = {
        operand_key(node.y.name, i): values.of(x) for node in replaced for i, x in enumerate(node.inputs) if x.name
    }
    return {y.name: values.of(y) for y in graph.outputs} | operands


_STOOD_IN = (
    "onnxruntime does not know the custom operator that gives {}. "
    "What goes into it was compared, and seeded values stood in for what comes out."
)


def _stand_ins(graph: Graph, inputs: Sample) -> Sample:
    """Values for the outputs of custom operators that cannot be run, where the file declares their types."""
    found: Sample = {}
    custom = [node for node in graph.nodes if node.domain]
    values = Activations(graph, inputs)
    for node in custom:
        outputs = [y for y in node.outputs if y.name]
        try:
            values.of(outputs[0])
        except Unrunnable:
            if node.y.name and all(y.dtype != UNKNOWN_TYPE and (y.ranked or not y.consumers) for y in outputs):
                for y in outputs:
                    sized = Variable(y.name, y.dtype, tuple(map(abs, y.shape)))
                    values[y] = found[y.name] = stress_values(sized, None, 2 * len(found), infinite=False)
    return found
