"""Reduces nodes to the boxes and arrows of a drawing."""

from collections.abc import Collection, Sequence

from graphfix.ir.node import Node
from graphfix.ir.tensor import Constant, Tensor
from graphfix.records.sketch import Box, Sketch

MOST_NODES = 24


def sketch(nodes: Sequence[Node], results: Sequence[Tensor] = (), focus: Collection[Node] = ()) -> Sketch:
    """Of a long list, the last nodes. `results` are shown even if none of the nodes gives them."""
    shown = nodes[-MOST_NODES:]
    boxes: dict[object, Box] = {
        node: Box("focus" if node in focus else "node", node.op, _describe(node.y), node.name) for node in shown
    }
    arrows: dict[tuple[object, object], None] = {}
    for x, reader in [*((x, node) for node in shown for x in node.inputs), *((y, None) for y in results)]:
        source = x.producer if x.producer in boxes else x
        if source is x and x.name and (reader is None or not isinstance(x, Constant)):
            boxes[x] = Box("tensor", "constant" if x.constant else x.name, _describe(x), x.name)
        if reader and source in boxes:
            arrows[source, reader] = None
    if len(nodes) > len(shown):
        boxes["rest"] = Box("tensor", f"and {len(nodes) - len(shown)} nodes before", "", "")
    index = {key: position for position, key in enumerate(boxes)}
    return Sketch(tuple(boxes.values()), tuple((index[start], index[end]) for start, end in arrows))


def _describe(tensor: Tensor) -> str:
    shape = "×".join("?" if size < 0 else str(size) for size in tensor.shape) or "scalar" if tensor.ranked else "?"
    return shape if tensor.dtype.name in ("float32", "void") else f"{shape} {tensor.dtype.name}"
