"""Finds the nodes at which samples overflow or vanish in half precision, and so spoil the outputs.

Only the range of float16 is simulated. Its coarser rounding is everywhere, and no rescaling changes that.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.ir.evaluate import ancestors, missing_nodes, stream
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.tensor import Tensor
from graphfix.verify.activations import Activations
from graphfix.verify.statistics import ActivationStatistics, Statistics

_LARGEST = 65504.0
_SMALLEST_NORMAL = 2.0**-14
# Below this peak, most of a tensor's values have lost digits.
_FAINT = 2.0**-10
# RKNN takes a constant near float32's own end for a mask, and stores this in its place.
_MASK_FROM, _STORED_MASK = 3e38, 1e4
_MOST_ROUNDED_CONSTANT = 4096
_SAMPLES_FOR_MASKS = 4
_TOLERANCE, _SHARE_OFF = 1e-2, 1e-3
# A compiler reads their constants in full precision, and stores other numbers in their place.
_FOLDED_OPS = ("BatchNormalization", "Clip", "Resize")
# For each operator with a pole at 0, the operand that has it.
_POLES = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0}


def out_of_range(graph: Graph, samples: Sequence[Sample], statistics: ActivationStatistics) -> dict[Node, str]:
    """Each with the reason. It is empty if the outputs survive, as they do with most masks and small values."""
    try:
        ranges = {x: statistics.of(x) for node in graph.nodes for x in node.tensors if _is_surveyed(x)}
        suspects = [x for x, found in ranges.items() if _is_suspect(x, found)]
        if not suspects:
            return {}
        only_masks = all(ranges[x].maximum <= _LARGEST < -ranges[x].minimum for x in suspects)
        tried = islice(samples, _SAMPLES_FOR_MASKS if only_masks else None)
        spoilt = {node for sample in tried for node in _spoilt_nodes(graph, Activations(graph, sample))}
    except Unrunnable:
        return {}

    def peak_at(node: Node) -> float:
        return max((float(ranges[x].peak) for x in node.tensors if x in ranges and not x.constant), default=0)

    def vanishing_operands(node: Node) -> list[Tensor]:
        """Small values are lost before the node at which that shows."""
        computed = [x for x in node.inputs if x in ranges and not x.constant]
        return [x for x in computed if _vanishes(ranges[x])] if peak_at(node) <= _LARGEST else []

    ends = [node.y for node in graph.nodes if node in spoilt]
    peaks = {node: peak_at(node) for node in ancestors(ends, vanishing_operands)}
    overflow = f"the samples reach {max(peaks.values(), default=0):.2g} here, and half precision ends at {_LARGEST:g}"
    vanishing = "values that matter here are too small for half precision"
    return {node: overflow if peak > _LARGEST else vanishing for node, peak in peaks.items()}


def _is_surveyed(x: Tensor) -> bool:
    return x.dtype.kind == "f" and x.static and not (x.constant and x.size > _MOST_ROUNDED_CONSTANT)


def _is_suspect(x: Tensor, found: Statistics) -> bool:
    if x.constant:  # whatever harm a tiny one does shows in a computed tensor
        return bool(_LARGEST < found.peak < _MASK_FROM)
    at_a_pole = any(_has_pole(reader, x) for reader in x.consumers) and found.minimum < _SMALLEST_NORMAL
    return bool(found.peak > _LARGEST or 0 < found.peak < _FAINT or at_a_pole)


def _has_pole(node: Node, x: Tensor) -> bool:
    if node.op == "Pow" and node.inputs[1].constant and (node.inputs[1].values >= 0).all():
        return False
    return node.op in _POLES and node.inputs[_POLES[node.op]] is x


def _vanishes(found: Statistics) -> bool:
    return bool(found.peak > 0 and (found.peak < _FAINT or 0 <= found.minimum < _SMALLEST_NORMAL))


def _spoilt_nodes(graph: Graph, sample: Activations) -> list[Node]:
    """If an output goes wrong, the nodes that go wrong even on the right operands."""
    nodes = [node for node in missing_nodes(graph.outputs, sample) if not node.y.constant]
    exact = {y: value for y, value in stream(nodes, sample.of) if y.is_output}
    try:
        halved = [(y, value) for y, value in stream(nodes, sample.of, _run_in_half) if y.is_output]
        if not any(_is_off(exact[y], value) for y, value in halved):
            return []
    except Unrunnable:  # a NaN has become an index, say
        pass
    spoilt = []

    def run_both(node: Node, operands: Sequence[Value | None]) -> list[Value]:
        results = run_node(node, operands)
        if any(map(_is_off, results, _run_in_half(node, operands))):
            spoilt.append(node)
        return results

    for _ in stream(nodes, sample.of, run_both):
        pass
    return spoilt


def _run_in_half(node: Node, operands: Iterable[Value | None]) -> list[Value]:
    held = []
    for x, value in zip(node.inputs, operands, strict=True):
        if not x.constant:
            held.append(_in_range(value))
        else:
            held.append(value if node.op in _FOLDED_OPS else _stored(value))
    return [_in_range(result) for result in run_node(node, held)]


def _stored(constant: Value) -> Value:
    if constant.dtype.kind != "f":
        return constant
    if constant.size > _MOST_ROUNDED_CONSTANT and _FAINT < max(constant.max(), -constant.min()) <= _LARGEST:
        return constant
    return np.asarray(_in_range(np.where(np.abs(constant) >= _MASK_FROM, np.sign(constant) * _STORED_MASK, constant)))


@np.errstate(over="ignore")
def _in_range(value: Value) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    size = np.abs(value)
    outside = (size > _LARGEST) | ((size < _SMALLEST_NORMAL) & (size > 0))
    if not outside.any():
        return value
    held = value.copy()
    held[outside] = value[outside].astype(np.float16)
    return held


def _is_off(expected: Value, got: Value) -> bool:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "biuf":
        return False
    if expected.shape != got.shape:
        return True
    masked = (expected < -_LARGEST) & (got < -_STORED_MASK / 2)
    counted = np.isfinite(expected) & ~masked
    want, have = expected[counted].astype(np.float64), got[counted].astype(np.float64)
    if not np.isfinite(have).all():
        return True
    if not want.size:
        return False
    # Tiny values may go, as a classifier's unlikely classes do, unless there are no others.
    least = max(_TOLERANCE * np.median(np.abs(want)), min(_SMALLEST_NORMAL, _TOLERANCE * np.abs(want).max()))
    return bool(np.mean(~np.isclose(have, want, _TOLERANCE, least)) > _SHARE_OFF)
