"""Custom operators that onnxruntime cannot run: what goes in is compared, and seeded values stand in for the rest."""

from collections.abc import Collection, Sequence
from typing import Any

import onnx

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model, opsets_of, standard
from graphfix.ir.contrib import has_kernel
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import operand_key
from graphfix.ir.tensor import UNKNOWN_TYPE, Tensor
from graphfix.records.differences import Difference
from graphfix.verify.activations import Activations
from graphfix.verify.trials import seeded_value


class WithStandIns(Sequence[Sample]):
    def __init__(self, samples: Sequence[Sample], stand_ins: Sample) -> None:
        self._samples, self._stand_ins = samples, stand_ins

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [sample | self._stand_ins for sample in self._samples[index]]
        return self._samples[index] | self._stand_ins


def stand_ins_for(graph: Graph, sample: Sample) -> Sample:
    """Values for the outputs of custom operators that cannot be run, where the file declares their types."""
    found: Sample = {}
    values = Activations(graph, sample)
    for node in graph.nodes:
        outputs = [y for y in node.outputs if y.name]
        declared = all(y.dtype != UNKNOWN_TYPE and (y.ranked or not y.consumers) for y in outputs)
        if not node.domain or has_kernel(node) or not node.y.name or not declared:
            continue
        try:
            values.of(node.y)
        except Unrunnable:
            for y in outputs:
                values[y] = found[y.name] = seeded_value(y, len(found), open_size=1)
    return found


def observed(graph: Graph, sample: Sample) -> dict[str, Tensor]:
    """The tensors that a run of the model gives: its outputs, and the operands of the nodes that are stood in for."""
    replaced = [node for node in graph.nodes if node.domain and node.y.name in sample]
    operands = {operand_key(node.y.name, i): x for node in replaced for i, x in enumerate(node.inputs) if x.name}
    return {y.name: y for y in graph.outputs} | operands


def other_custom_operator(first: Model, second: Sequence[Model], stand_ins: Collection[str]) -> Difference | None:
    """The first node that is stood in for, and that the second model has with another type or other attributes."""
    theirs = {node.output[0]: _form(node, model) for model in second for node in _custom_nodes(model)}
    for node in _custom_nodes(first):
        if node.output[0] in stand_ins and theirs.get(node.output[0]) != _form(node, first):
            return Difference(node.output[0], node.name or node.output[0], node.op_type)
    return None


def _custom_nodes(model: Model) -> list[onnx.NodeProto]:
    return [node for node in model.skeleton.graph.node if standard(node.domain) and node.output]


def _form(node: onnx.NodeProto, model: Model) -> tuple[Any, ...]:
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    operands = [index for index, name in enumerate(node.input) if name]
    version = opsets_of(model.skeleton).get(node.domain)
    return node.domain, version, node.op_type, attributes, operands, list(node.output)
