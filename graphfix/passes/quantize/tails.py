"""Carries the long tail of a loud channel in a channel of its own, so that its other values get a finer grid."""

from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Layer, Node, Outcome, Tensor, rule

from .regroup import mixed, repeated, scaled

_RELU6_TOP = 6


@rule("Conv", always=True)
def split_off_tails(node: Node, op: Builder) -> Outcome:
    """w * f(x) is w * f(min(x, t)) + w * relu(x - t), for a Relu or a HardSwish, which is x itself above t."""
    tail, reader = op.equalization.tails.get(node), Layer.of(node)
    if tail is None or reader is None:
        return None
    x, y = next(x for x in tail.nodes[0].inputs if not x.constant), tail.nodes[-1].y
    writer = x.producer and Layer.of(x.producer)
    if not writer:
        return None
    loud, quiet = tail.channels, np.setdiff1d(np.arange(y.shape[1]), tail.channels)

    def written(channels: np.ndarray, origin: np.ndarray | float = 0, gain: np.ndarray | float = 1) -> Tensor:
        weights = _dense(writer)[channels] * np.reshape(gain, (-1, 1, 1, 1))
        return op.like(writer.node, [writer.node.x, weights, (writer.bias[channels] - origin) * gain], group=1)[0]

    # A layer clips for nothing only to [0, 6], so that is where the body goes.
    gain = _RELU6_TOP / (tail.start - tail.floor)
    body = scaled(op, op.Clip(written(loud, tail.floor, gain), 0, _RELU6_TOP), 1 / gain, tail.floor)
    parts = [
        _onward(op, tail.between, y, repeated(op, tail.nodes, {x: body}) if tail.floor else body, loud),
        _onward(op, tail.between, y, op.Relu(written(loud, tail.start)), loud, shifts=False),
    ]
    if len(quiet):
        parts.append(_onward(op, tail.between, y, repeated(op, tail.nodes, {x: written(quiet)}), quiet))
    weights = _dense(reader)[:, np.concatenate([loud, loud, quiet])]
    return op.like(node, [op.concat(parts, 1), weights, reader.bias], group=1)


def _onward(
    op: Builder, steps: Sequence[Node], whole: Tensor, part: Tensor, channels: np.ndarray, shifts: bool = True
) -> Tensor:
    """Takes some channels through scales, shifts and gates. Of two parts that will be summed, only one is shifted."""
    for step in steps:
        if layer := Layer.of(step):
            bias = layer.bias[channels] if shifts else np.zeros(len(channels))
            part = op.like(step, [part, layer.weights.values[channels], bias], group=len(channels))[0]
        elif shifts or step.op == "Mul":
            other = next(operand for operand in step.inputs if operand is not whole)
            if other.constant and other.size > 1:
                other = op.constant(other.values.take(channels, -3))
            elif not other.constant and other.shape[1] > 1:
                other = mixed(op, other, np.eye(other.shape[1])[channels])
            part = op.like(step, [part, other])[0]
        whole = step.y
    return part


def _dense(layer: Layer) -> np.ndarray:
    """The weights, with a column for every input channel even if the layer is depthwise."""
    weights = layer.weights.values
    return weights if layer.groups == 1 else weights * np.eye(layer.groups, dtype=np.float32)[:, :, None, None]
