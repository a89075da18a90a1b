"""Drops Tile and Expand where the consumer broadcasts, and turns the rest into Concat."""

import numpy as np
from onnx.numpy_helper import to_array

from graphfix import Builder, Node, Outcome, Tensor, rule
from graphfix.families import BROADCASTING_OPS

from ..helpers.movement import repeated
from ..helpers.parameters import aligned, broadcasts


@rule(*BROADCASTING_OPS, always=True)
def let_consumer_broadcast(node: Node, op: Builder) -> Outcome:
    """f(x, expand(z)) is f(x, z), where f broadcasts z to the same shape."""
    inputs = _unrepeated_inputs(node)
    if inputs == node.inputs:
        return None
    pairs = zip(inputs, node.inputs, strict=True)
    return op.like(node, [x if x is was else op.reshape(x, aligned(x, node.y.rank)) for x, was in pairs])


@rule("ConstantOfShape")
def fill_by_expanding(node: Node, op: Builder) -> Outcome:
    """ConstantOfShape is its one value, expanded."""
    value = node.attr("value")
    return op.Expand(op.constant(0 if value is None else to_array(value).item(), node.y.dtype), list(node.y.shape))


@rule("Tile", "Expand")
def repeat_to_concat(node: Node, op: Builder) -> Outcome:
    """A Tile or an Expand is a Concat of copies, axis by axis."""
    if not node.y.is_output and all(node.y not in _unrepeated_inputs(reader) for reader in node.y.consumers):
        return "its consumers broadcast"
    if not node.y.size:
        return op.constant(np.empty(node.y.shape, node.y.dtype))
    x = op.reshape(node.x, aligned(node.x, node.y.rank))
    for axis in reversed(range(x.rank)):
        x = repeated(op, x, axis, node.y.shape[axis] // x.shape[axis])
    return x


def _unrepeated_inputs(node: Node) -> list[Tensor]:
    inputs = list(node.inputs)
    if node.op not in BROADCASTING_OPS or not node.static:
        return inputs
    for index, x in enumerate(node.inputs):
        trial = [*inputs[:index], _before_repeat(x), *inputs[index + 1 :]]
        if np.broadcast_shapes(*(operand.shape for operand in trial)) == node.y.shape:
            inputs = trial
    return inputs


def _before_repeat(x: Tensor) -> Tensor:
    repeat = x.made_by("Tile", "Expand")
    return repeat.x if repeat and broadcasts(aligned(repeat.x, x.rank), x.shape) else x
