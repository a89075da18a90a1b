"""Unrolls Loop and Scan with a constant trip count, and resolves the sequences that they build."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import onnx

from graphfix import Builder, Declined, Node, Outcome, Tensor, limits, rule

_TOO_LONG = f"at most {limits.UNROLLED_STEPS} steps are unrolled"


@rule("Loop", open_shapes=True, any_opset=True)
def unroll_loop(node: Node, op: Builder) -> Outcome:
    """A Loop of n steps is its body n times over."""
    trips = node.input(0)
    count = limits.UNROLLED_STEPS + 1 if trips is None else int(trips.values.item())
    condition, states = node.input(1) or op.constant(True), node.operands[2:]
    scanned = []
    for step in range(count):
        # onnxruntime heeds the body's condition even in a Loop that is given none.
        if not condition.constant:
            return "when it ends depends on the data"
        if not condition.values.item():
            break
        if step == limits.UNROLLED_STEPS:
            return _TOO_LONG
        condition, *results = _step(node, op, [op.constant(step), condition, *states])
        scanned.append(results[len(states) :])
        states = results[: len(states)]
    return [*states, *(_stacked(op, steps, 0) for steps in zip(*scanned, strict=True))]


@rule("Scan", open_shapes=True, any_opset=True)
def unroll_scan(node: Node, op: Builder) -> Outcome:
    """A Scan over n items is its body once for each item."""
    count = node.attr("num_scan_inputs")
    states, sources = node.operands[:-count], node.operands[-count:]
    if node.opset < 9 or not all(x.static for x in sources):
        return None
    axes = [axis % x.rank for axis, x in zip(node.attr("scan_input_axes", [0] * count), sources, strict=True)]
    length, backward = sources[0].shape[axes[0]], node.attr("scan_input_directions", [0] * count)
    if length > limits.UNROLLED_STEPS:
        return _TOO_LONG
    scanned = []
    for step in range(length):
        items = [
            _item(op, x, axis, length - 1 - step if back else step)
            for x, axis, back in zip(sources, axes, backward, strict=True)
        ]
        results = _step(node, op, [*states, *items])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    zeros = [0] * (len(node.outputs) - len(states))
    layouts = zip(
        zip(*scanned, strict=True),
        node.attr("scan_output_axes", zeros),
        node.attr("scan_output_directions", zeros),
        strict=False,
    )
    return [*states, *(_stacked(op, steps[::-1] if back else steps, axis) for steps, axis, back in layouts)]


@rule("SequenceAt", "SequenceLength", "ConcatFromSequence", always=True, open_shapes=True, any_opset=True)
def read_known_sequence(node: Node, op: Builder) -> Outcome:
    """[a, b, c][1] is b, for a sequence whose items are all known.

    Its length and its concatenation follow likewise.
    """
    items = _items(op, node.x)
    if node.op == "SequenceLength":
        return op.constant(len(items))
    if node.op == "SequenceAt":
        return items[_position(node.ints(1)[0], items)]
    if not items:
        return "the sequence is empty"
    if node.attr("new_axis"):
        return _stacked(op, items, node.attr("axis"))
    return op.Concat(*items, axis=node.attr("axis"))


def _step(node: Node, op: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(op.emitted) > limits.UNROLLED_NODES:
        raise Declined(f"unrolled, it would take more than {limits.UNROLLED_NODES} nodes")
    body: onnx.GraphProto = node.attr("body")
    return op.inline(body, node.scope | dict(zip([port.name for port in body.input], inputs, strict=True)), node.opset)


def _stacked(op: Builder, items: Sequence[Tensor], axis: int) -> Tensor:
    return op.Concat(*(op.Unsqueeze(item, [axis]) for item in items), axis=axis)


def _item(op: Builder, x: Tensor, axis: int, position: int) -> Tensor:
    return op.reshape(op.slice(x, {axis: range(position, position + 1)}), x.shape[:axis] + x.shape[axis + 1 :])


def _items(op: Builder, sequence: Tensor) -> list[Tensor]:
    edits = []
    while (node := sequence.producer) and node.op in ("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(node)
        sequence = node.x
    if node and node.op in ("SequenceEmpty", "SequenceConstruct"):
        items = list(node.inputs)
    elif node and node.op == "SplitToSequence" and node.x.static:
        items = _split(op, node)
    else:
        raise Declined("the sequence is made at run time")
    for edit in reversed(edits):
        if edit.op == "SequenceInsert":
            items.insert(edit.ints(2, [len(items)])[0], edit.inputs[1])
        elif edit.op == "SequenceErase":
            del items[_position(edit.ints(1, [-1])[0], items)]
    return items


def _split(op: Builder, node: Node) -> list[Tensor]:
    x, axis, split = node.x, node.axis, node.input(1)
    size = x.shape[axis]
    if split is None and not node.attr("keepdims"):
        return [_item(op, x, axis, position) for position in range(size)]
    sizes = node.ints(1, [1])
    if split is None or not split.rank:
        borders = [*range(0, size, sizes[0]), size]
    else:
        borders = list(accumulate(sizes, initial=0))
    return [op.slice(x, {axis: range(start, stop)}) for start, stop in pairwise(borders)]


def _position(index: int, items: Sequence[Tensor]) -> int:
    if not -len(items) <= index < len(items):
        raise Declined(f"the sequence has no item {index}")
    return index
