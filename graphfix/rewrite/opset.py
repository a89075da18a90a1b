"""The two steps that every run has: up to the working opset, and out to the target's."""

import math
from collections.abc import Callable, Sequence

import onnx

from graphfix.errors import Declined
from graphfix.files.model import opsets_of
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.opsets import SOFTMAX_ON_ONE_AXIS_SINCE, SOFTMAX_OPS, restate
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, Pass, rule


@rule(*SOFTMAX_OPS, always=True, open_shapes=True, any_opset=True)
def spell_out_flattening(node: Node, op: Builder) -> Outcome:
    """Before opset 13, Softmax flattens all axes from `axis` on into one."""
    x = node.x
    if node.opset >= SOFTMAX_ON_ONE_AXIS_SINCE or node.attr("axis") == -1 or node.axis == x.rank - 1:
        return None
    if not x.static:
        return op.Reshape(op.emit(node.op, [op.Flatten(x, axis=node.attr("axis"))], {"axis": 1})[0], op.Shape(x))
    flat = op.reshape(x, [*x.shape[: node.axis], math.prod(x.shape[node.axis :])])
    return op.reshape(op.emit(node.op, [flat], {"axis": node.axis})[0], x.shape)


def encoding(opset_for: Callable[[Node], int]) -> Pass:
    @rule(always=True, open_shapes=True, any_opset=True)
    def restate_in_opset(node: Node, op: Builder) -> Outcome:
        """The same node, as the opset spells it."""
        opset = opset_for(node)
        if node.opset == opset or node.domain or node.invalid:
            return None
        try:
            form = restate(node, opset)
        except Declined:
            return None
        # What changed after the working opset may be more than is known here, so that step is always checked.
        assert node.schema
        if not form.spells(node) or (node.schema.since > WORKING_OPSET >= opset and not node.inner_nodes):
            return op.emit(form.op, form.inputs, form.attrs, [bool(y.name) for y in node.outputs], opset)
        if not node.inner_nodes:  # bodies stay in the opset that they were written in
            node.opset = opset
        return None

    return Pass("opset", [restate_in_opset], "Writes each node as the target's opset spells it.")


UPGRADE = Pass("opset", [spell_out_flattening, *encoding(lambda _: WORKING_OPSET).rules])


def writable_opset(graph: Graph, nodes: Sequence[Node], wanted: int) -> int:
    """`wanted`, or else the nearest opset that can say every node, or else the original's."""
    for opset in range(wanted, onnx.defs.onnx_opset_version() + 1):
        try:
            for node in nodes:
                restate(node, opset)
        except Declined:
            continue
        return opset
    return opsets_of(graph.shell).get("", wanted)
