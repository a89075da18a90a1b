"""Writes a graph, whole or divided, as models."""

import json
from collections.abc import Mapping

from onnx import helper

from graphfix.files.model import Model
from graphfix.files.parts import OUTPUTS_KEY
from graphfix.ir.exporter import export_graph
from graphfix.ir.graph import Graph
from graphfix.ir.part import Part
from graphfix.ir.tensor import Constant, Variable
from graphfix.rewrite.ports import reshape_node
from graphfix.targets.profile import Target


def export_parts(graph: Graph, target: Target, opsets: Mapping[str, int]) -> dict[str, Model]:
    """A model for each role in `opsets`. Its nodes must already be in the form that its opset defines."""
    models = {}
    if target.constant_outputs and list(opsets)[-1] == "npu":
        _give_constant_outputs_nodes(graph, opsets["npu"])
    for role, opset in opsets.items():
        part = None
        if len(opsets) > 1:
            stored = [y for y in graph.outputs if not y.producer and role == list(opsets)[-1]]
            found = Part.of([node for node in graph.nodes if node.role == role])
            inputs = dict.fromkeys([*(x for x in graph.inputs if x in found.inputs or x in stored), *found.inputs])
            outputs = dict.fromkeys([*(y for y in graph.outputs if y in found.outputs or y in stored), *found.outputs])
            part = Part(found.nodes, list(inputs), list(outputs))
        needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        models[role] = export_graph(graph, opset, target.ir_version if opset == target.opset else needed, part)
        if role != "npu":
            models[role].skeleton.metadata_props.add(key=OUTPUTS_KEY, value=json.dumps([y.name for y in graph.outputs]))
    return models


def _give_constant_outputs_nodes(graph: Graph, opset: int) -> None:
    """An importer may crash on an output that is only stored, as Acuity 6.6 does."""
    for stored in [y for y in graph.outputs if isinstance(y, Constant) and y.size]:
        y = Variable(stored.name, stored.dtype, stored.shape)
        y.is_output = True
        graph.outputs = [y if port is stored else port for port in graph.outputs]
        stored.name, stored.is_output = graph.fresh_name(f"{y.name}/stored"), False
        copy = Constant(graph.fresh_name(stored.name), stored.weight)
        reshape_node(graph, copy, y).opset = opset
