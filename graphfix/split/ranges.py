"""Finds tensors whose parts differ so much in scale that 8 bits would erase some."""

from collections.abc import Iterator

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.records.blockers import MixedScale
from graphfix.verify.activations import Activations
from graphfix.verify.statistics import ActivationStatistics

# At this ratio the smaller part is left with 16 of the 256 levels.
_RATIO = 16
_FEWEST_IN_A_SLICE = 8
_FEWEST_ANCHORS = 8


def mixed_scales(graph: Graph, statistics: ActivationStatistics) -> Iterator[tuple[Node, MixedScale]]:
    """Scales meet in a Concat, or come apart by a constant that differs along an axis."""
    for node in graph.nodes:
        if (
            node.op in ("Concat", "Add", "Sub", "Mul", "Div")
            and node.y.dtype.kind == "f"
            and node.static
            and node.y.size
        ):
            try:
                found = _between_parts(node, statistics) if node.op == "Concat" else _between_slices(node, statistics)
            except Unrunnable:
                continue
            if found is not None and found.max() > _RATIO * found.min():
                yield node, MixedScale(node.y.name, node.origin, float(found.min()), float(found.max()))


def adds_a_grid(node: Node, sample: Activations) -> bool:
    """Whether it adds a constant that spreads wider than the data, as anchors do. 8 bits are then spent on that."""
    if node.op not in ("Add", "Sub") or node.y.dtype.kind != "f" or not node.static or not node.y.size:
        return False
    x, grid = sorted(node.inputs, key=lambda x: x.constant)
    if x.constant or not grid.constant or grid.size < _FEWEST_ANCHORS:
        return False
    try:
        return bool(np.ptp(grid.values) > np.ptp(sample.of(x)))
    except Unrunnable:
        return False


def _between_parts(node: Node, statistics: ActivationStatistics) -> np.ndarray | None:
    """A constant part may widen the range, but nothing is lost where it is the small one."""
    peaks = {x: statistics.of(x).peak.item() for x in node.inputs if x.size}
    computed = [peak for x, peak in peaks.items() if peak and not x.constant]
    return np.array([*computed, max(peaks.values())]) if computed else None


def _between_slices(node: Node, statistics: ActivationStatistics) -> np.ndarray | None:
    constants, y = [x for x in node.inputs if x.constant], node.y
    if len(constants) != 1 or max(constants[0].shape, default=1) != constants[0].size or constants[0].size == 1:
        return None
    axis = y.rank - constants[0].rank + int(np.argmax(constants[0].shape))
    x, magnitudes = node.inputs[1 - node.inputs.index(constants[0])], np.abs(constants[0].values)
    if (
        x.shape != y.shape
        or y.size < _FEWEST_IN_A_SLICE * y.shape[axis]
        or magnitudes.max() <= _RATIO * magnitudes.min()
    ):
        return None
    if not y.is_output and all(reader.op not in ("Concat", "Reshape", "Transpose") for reader in y.consumers):
        return None  # inside a network, such a constant is a learnt gain or bias
    before, after = (peaks[peaks > 0] for peaks in (statistics.of(x, axis).peak, statistics.of(y, axis).peak))
    return after if before.size and after.size and before.max() <= _RATIO * before.min() else None
