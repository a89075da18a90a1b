"""Has a recurrent layer give all its steps, where a toolchain fails on one that gives only its last state."""

from graphfix import Builder, Node, Outcome, rule


@rule("GRU", "LSTM", "RNN", fixes="form")
def last_state_from_the_steps(node: Node, op: Builder) -> Outcome:
    """The last state is the last step going forward, and the first going backward."""
    if node.y.uses or len(node.outputs) < 2 or node.attr("layout"):
        return None
    length, directions = node.x.shape[0], node.inputs[1].shape[0]
    if (lengths := node.input(4)) and not lengths.is_all(length):
        return "its sequences differ in length"
    steps, *states = op.emit(node.op, node.inputs, node.attrs, len(node.outputs))
    is_backward = [node.attr("direction") == "reverse", True]
    times = [0 if backward else length - 1 for backward in is_backward[:directions]]
    ends = [op.slice(steps, {0: range(time, time + 1), 1: range(i, i + 1)}) for i, time in enumerate(times)]
    return [None, op.reshape(op.concat(ends, 1), states[0].shape), *states[1:]]
