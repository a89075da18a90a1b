"""Unrolls Loop and Scan with a constant trip count, and resolves the sequences that they build."""

from collections.abc import Sequence

import onnx

from graphfix import Builder, Declined, Node, Outcome, Tensor, limits, rule

_TOO_LONG = f"at most {limits.UNROLLED_STEPS} steps are unrolled"


@rule("Loop", open_shapes=True, any_opset=True)
def unroll_loop(node: Node, op: Builder) -> Outcome:
    trips, given = node.input(0), node.input(1)
    count = limits.UNROLLED_STEPS + 1 if trips is None else int(trips.values.item())
    condition, states = given or op.constant(True), node.operands[2:]
    scanned: list[list[Tensor]] = []
    for step in range(count):
        if given is not None and not condition.values.item():
            break
        if step == limits.UNROLLED_STEPS:
            return _TOO_LONG
        condition, *results = _step(node, op, [op.constant(step), condition, *states])
        states, scanned = results[: len(states)], [*scanned, results[len(states) :]]
    return [*states, *(_stacked(op, steps, 0) for steps in zip(*scanned, strict=True))]


@rule("Scan", open_shapes=True, any_opset=True)
def unroll_scan(node: Node, op: Builder) -> Outcome:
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
    items = _items(op, node.x)
    if node.op == "SequenceLength":
        return op.constant(len(items))
    if node.op == "SequenceAt":
        return items[node.ints(1)[0]]
    return (
        _stacked(op, items, node.attr("axis")) if node.attr("new_axis") else op.Concat(*items, axis=node.attr("axis"))
    )


def _step(node: Node, op: Builder, inputs: Sequence[Tensor]) -> list[Tensor]:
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
            del items[edit.ints(1, [-1])[0]]
    return items


def _split(op: Builder, node: Node) -> list[Tensor]:
    x, axis, split = node.x, node.axis, node.input(1)
    size = x.shape[axis]
    if split is None and not node.attr("keepdims"):
        return [_item(op, x, axis, position) for position in range(size)]
    sizes = node.ints(1, [1])
    starts = (
        list(range(0, size, sizes[0]))
        if split is None or not split.rank
        else [sum(sizes[:i]) for i in range(len(sizes))]
    )
    return [op.slice(x, {axis: range(start, stop)}) for start, stop in zip(starts, [*starts[1:], size], strict=True)]
