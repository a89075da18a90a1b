"""Finds the tensors whose values set a size or a number of steps. Stress values there could exhaust memory or time."""

from collections.abc import Sequence

from graphfix import limits
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor

# For each operator, the first of its inputs that can set a size.
_FIRST_SIZE = {
    **dict.fromkeys(
        ("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix", "Range"), 0
    ),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im", "DFT", "Expand", "OneHot", "Resize", "STFT"), 1),
    **dict.fromkeys(("Pad", "Tile", "Upsample"), 1),
    "MaxUnpool": 2,
}


def sizing_tensors(nodes: Sequence[Node]) -> set[Tensor]:
    """Those that lead to such an operand through these nodes."""
    inside = set(nodes)
    pending = [x for node in nodes for x in _size_operands(node)]
    found: set[Tensor] = set()
    while pending:
        x = pending.pop()
        if x not in found and not x.constant:
            found.add(x)
            if x.producer in inside and x.producer.op not in ("Shape", "Size"):
                pending += x.producer.inputs
    return found


def _size_operands(node: Node) -> list[Tensor]:
    if node.op == "Loop":
        trips = node.input(0)
        if trips is None or not trips.constant or trips.values.max(initial=0) > limits.LOOP_STEPS:
            return node.inputs
    for body in node.bodies:
        if not sizing_tensors(body.nodes).isdisjoint((*body.inputs, *body.captured.values())):
            return node.inputs
    if node.op not in _FIRST_SIZE or node.y.static:
        return []
    return node.inputs[_FIRST_SIZE[node.op] :]
