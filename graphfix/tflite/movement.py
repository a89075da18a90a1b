"""Operators that move elements and compute none. They leave a tensor on its grid."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from graphfix.errors import Declined
from graphfix.ir.node import Node
from graphfix.tflite.writer import NHWC, Value, Writer, translates


def sliced(x: Value, ranges: Mapping[int, range], w: Writer) -> Value:
    for axis, kept in ranges.items():
        if kept.step < 0:
            x = gathered(x, axis, kept, w)
    forward = {axis: kept for axis, kept in ranges.items() if kept.step > 0}
    every = [forward.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    shape = tuple(map(len, every))
    if shape == x.shape:
        return x
    bounds = zip(*((every[axis].start, every[axis].stop, every[axis].step) for axis in x.order), strict=True)
    return w.emit("STRIDED_SLICE", [x, *bounds], shape, x.order)


def gathered(x: Value, axis: int, indices: ArrayLike, w: Writer) -> Value:
    shape = (*x.shape[:axis], np.size(indices), *x.shape[axis + 1 :])
    return w.emit("GATHER", [x, indices], shape, x.order, axis=x.order.index(axis))


def padded(x: Value, pads: Sequence[Sequence[int]], mode: str, w: Writer) -> Value:
    """`pads` has a pair for each axis. The constant is zero."""
    if mode == "constant" and np.any(pads):
        shape = [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]
        return w.emit("PAD", [x, [pads[axis] for axis in x.order]], shape, x.order)
    for axis, (before, after) in enumerate(pads):
        if before or after:
            indices = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            x = gathered(x, axis, indices, w)
    return x


@translates("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
def reshape(node: Node, w: Writer) -> Value:
    return w.reshaped(w.stored(node.x), node.y.shape)


@translates("Transpose")
def transpose(node: Node, w: Writer) -> Value:
    x, permutation = w.stored(node.x), list(node.attr("perm", range(node.x.rank)[::-1]))
    return Value(x.buffer, tuple(permutation.index(axis) for axis in x.order))


@translates("Slice")
def slice_(node: Node, w: Writer) -> Value:
    starts, ends = node.ints(1), node.ints(2)
    axes, steps = node.ints(3, range(len(starts))), node.ints(4, [1] * len(starts))
    ranges = {
        axis % node.x.rank: range(node.x.shape[axis])[start:end:step]
        for start, end, axis, step in zip(starts, ends, axes, steps, strict=True)
    }
    return sliced(w.stored(node.x), ranges, w)


@translates("Split")
def split(node: Node, w: Writer) -> list[Value]:
    edges = accumulate((y.shape[node.axis] for y in node.outputs), initial=0)
    return [sliced(w.stored(node.x), {node.axis: range(*pair)}, w) for pair in pairwise(edges)]


@translates("Concat")
def concat(node: Node, w: Writer) -> Value:
    parts = [x for x in node.inputs if x.size]
    grid = w.grid(node.y) if any(w.stored(x).grid for x in parts) else None
    values = w.aligned([w.on_grid(w.stored(x), grid) for x in parts])
    order = values[0].order
    return w.emit("CONCATENATION", values, node.y.shape, order, axis=order.index(node.axis))


@translates("Gather")
def gather(node: Node, w: Writer) -> Value:
    x, indices = node.inputs
    table = w.quantized(x) if x.constant and x.dtype.kind == "f" else w.stored(x)
    if indices.constant:
        return w.reshaped(gathered(table, node.axis, indices.values.ravel() % x.shape[node.axis], w), node.y.shape)
    return w.emit("GATHER", [w.arranged(table), w.arranged(w.plain(indices))], node.y.shape, axis=node.axis)


@translates("Pad")
def pad(node: Node, w: Writer) -> Value:
    pads, filling = node.ints(1), node.input(2)
    if min(pads) < 0 or node.input(3) is not None or (filling is not None and not filling.is_all(0)):
        raise Declined("it crops, names axes or pads with a number other than zero")
    pairs = list(zip(pads[: node.x.rank], pads[node.x.rank :], strict=True))
    return padded(w.stored(node.x), pairs, node.attr("mode"), w)


@translates("DepthToSpace", "SpaceToDepth")
def shuffle(node: Node, w: Writer) -> Value:
    x, block = w.arranged(w.stored(node.x), NHWC), node.attr("blocksize")
    if node.attr("mode") == "CRD":  # TFLite has only the other order of channels
        x = gathered(x, 1, np.arange(x.shape[1]).reshape(-1, block**2).T.ravel(), w)
    op = "DEPTH_TO_SPACE" if node.op == "DepthToSpace" else "SPACE_TO_DEPTH"
    return w.emit(op, [x], node.y.shape, NHWC, blockSize=block)
