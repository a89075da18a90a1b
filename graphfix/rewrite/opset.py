"""The two steps that every run has: up to valid nodes of the working opset, and out to the target's opset."""

import math
from collections.abc import Callable, Sequence

import onnx

from graphfix.errors import Declined
from graphfix.files.load import OLDEST_OPSET
from graphfix.files.model import opsets_of
from graphfix.ir.ambiguities import clarified_inputs, resized_shape
from graphfix.ir.bodies import cannot_run, nested
from graphfix.ir.graph import Graph
from graphfix.ir.guard import read_only
from graphfix.ir.node import Node
from graphfix.ir.opsets import SOFTMAX_ON_ONE_AXIS_SINCE, SOFTMAX_OPS, implied_nearest_mode, restate
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.tensor import OPEN
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, Pass, rule


@rule(*SOFTMAX_OPS, always=True, open_shapes=True, any_opset=True)
def spell_out_flattening(node: Node, op: Builder) -> Outcome:
    """Before opset 13, Softmax flattens all axes from `axis` on into one."""
    x = node.x
    if node.opset >= SOFTMAX_ON_ONE_AXIS_SINCE or node.attr("axis") == -1 or node.axis == x.rank - 1:
        return None
    if x.static:
        flat = op.reshape(x, [*x.shape[: node.axis], math.prod(x.shape[node.axis :])])
        return op.reshape(op.emit(node.op, [flat], {"axis": node.axis})[0], x.shape)
    flat = op.emit(node.op, [op.Flatten(x, axis=node.attr("axis"))], {"axis": 1})[0]
    # An open size may turn out to be 0, which Reshape reads as "copy the input's size" unless told otherwise.
    if x.shape.count(OPEN) == 1 and 0 not in x.shape:
        return op.Reshape(flat, x.shape)
    return op.Reshape(flat, op.Shape(x), allowzero=1)


@rule("Resize", always=True, open_shapes=True, any_opset=True)
def shrink_then_enlarge(node: Node, op: Builder) -> Outcome:
    """Opset 10's nearest Resize rounds up on the axes that shrink, and down on those that grow."""
    if node.opset >= 11 or node.invalid or node.attr("mode") != "nearest" or implied_nearest_mode(node):
        return None
    scales, asymmetric = node.inputs[1], {"coordinate_transformation_mode": "asymmetric"}
    shrunk = op.Resize(node.x, None, op.Min(scales, 1), nearest_mode="ceil", **asymmetric)
    return op.Resize(shrunk, None, op.Max(scales, 1), nearest_mode="floor", **asymmetric)


@rule("BatchNormalization", always=True, open_shapes=True, any_opset=True)
def flatten_non_spatial_norm(node: Node, op: Builder) -> Outcome:
    """With opset 7's spatial=0, each element of a sample is a channel of its own."""
    if node.attr("spatial") != 0 or node.invalid or len(node.outputs) > 1:
        return None
    parameters = [op.Reshape(parameter, [-1]) for parameter in node.inputs[1:]]
    flat = op.BatchNormalization(op.Flatten(node.x), *parameters, epsilon=node.attr("epsilon"))
    return op.Reshape(flat, op.Shape(node.x))


@rule("Dropout", always=True, open_shapes=True, any_opset=True)
def drop_early_dropout(node: Node, op: Builder) -> Outcome:
    """Before opset 10, Dropout only ever copies, and its mask is of a type that no later opset gives."""
    return node.x if node.opset < 10 and len(node.outputs) > 1 else None


@rule("Range", "Resize", "Slice", "Squeeze", always=True, open_shapes=True)
def clarify_shape(node: Node, op: Builder) -> Outcome:
    """The same node, spelt so that ONNX infers the shape that onnxruntime computes."""
    if resized_shape(node) and node.y.static:
        return op.like(node, [node.x, node.input(1), None, node.y.shape], axes=None)
    clarified = clarified_inputs(node)
    if not clarified:
        return None
    return op.like(node, [clarified.get(index, x) for index, x in enumerate(node.inputs)])


@rule("If", always=True, open_shapes=True, any_opset=True)
def drop_branch_that_cannot_run(node: Node, op: Builder) -> Outcome:
    """A branch that is invalid for these input shapes can only fail, and no valid file can hold it."""
    working = [body for body in node.bodies if not cannot_run(body)]
    if len(working) != 1:
        return None
    return op.inline(node.attr(working[0].name), node.scope, node.opset)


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
            with read_only(False):  # only the label changes
                node.opset = opset
        return None

    return Pass("opset", [restate_in_opset], "Writes each node as the target's opset spells it.")


UPGRADE = Pass(
    "opset",
    [
        drop_branch_that_cannot_run,
        spell_out_flattening,
        shrink_then_enlarge,
        flatten_non_spatial_norm,
        drop_early_dropout,
        *encoding(lambda _: WORKING_OPSET).rules,
        clarify_shape,
    ],
)


def writable_opset(graph: Graph, nodes: Sequence[Node], wanted: int) -> int:
    """`wanted`, or else the nearest opset that can express every node, newer ones first, or else the original's."""
    candidates = range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
    for opset in sorted(candidates, key=lambda opset: (opset < wanted, abs(opset - wanted))):
        try:
            for node in nested(nodes):
                restate(node, opset)
        except Declined:
            continue
        return opset
    return opsets_of(graph.shell).get("", wanted)
