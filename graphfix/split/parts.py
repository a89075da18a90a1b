"""Writes a graph, whole or divided, as models."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

from onnx import helper

from graphfix.errors import Unrunnable
from graphfix.files.model import Model
from graphfix.files.parts import OUTPUTS_KEY
from graphfix.ir.bodies import nested
from graphfix.ir.exporter import export_graph
from graphfix.ir.graph import Graph
from graphfix.ir.part import Part
from graphfix.ir.tensor import OPEN, Constant, Variable
from graphfix.rewrite.fixpoint import sweep_with_bodies
from graphfix.rewrite.opset import encoding, writable_opset
from graphfix.rewrite.ports import reshape_node
from graphfix.rewrite.rewriter import Rewriter
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations


def restated_parts(rewriter: Rewriter, roles: Iterable[str]) -> dict[str, Model]:
    """Brings each part to the target's opset, or the nearest one that can express all its nodes, and exports it."""
    graph, opsets = rewriter.graph, {}
    for role in roles:
        nodes = [node for node in graph.nodes if node.role == role]
        opsets[role] = writable_opset(graph, nodes, rewriter.target.opset)
        for node in nested(nodes):
            node.role = role
    sweep_with_bodies(rewriter, encoding(lambda node: opsets[node.role]))
    assert rewriter.samples
    _rank_ports(graph, rewriter.samples[0])
    return _export_parts(graph, rewriter.target, opsets)


def _rank_ports(graph: Graph, sample: Activations) -> None:
    """ONNX wants a type and a rank for each port. Where inference has found none, the sample shows them."""
    for node in graph.nodes:
        for y in node.outputs:
            is_port = y.is_output or any(reader.role != node.role for reader in y.consumers)
            if is_port and not y.ranked and not y.container and isinstance(y, Variable):
                with suppress(Unrunnable):
                    value = sample.of(y)
                    y.set_type(value.dtype, (OPEN,) * value.ndim)


def _export_parts(graph: Graph, target: Target, opsets: Mapping[str, int]) -> dict[str, Model]:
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
