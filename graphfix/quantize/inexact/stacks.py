"""Runs each node on all samples before the next, so that a layer can be fitted to what really reaches it."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeAlias

from graphfix.files.inputs import Sample
from graphfix.ir.evaluate import missing_nodes, stream
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.quantize.network import Network
from graphfix.verify.activations import Activations

Stack: TypeAlias = Sequence[Value]
"""A tensor's value for each sample."""

_HELD_BYTES = 400 << 20


def run_stacked(
    network: Network,
    samples: Sequence[Sample],
    run: Callable[[Node, Sequence[Stack]], list[list[Value]]],
    progress: Callable[[str], None],
    label: str,
) -> None:
    """`run` gets each sample's operands, and returns each sample's results. It runs as far as the last layer."""
    given = [Activations(network.graph, sample) for sample in samples]
    needed = set(missing_nodes([node.y for node in network.layers], given[0]))
    nodes, numbers = [node for node in network.nodes if node in needed], count(1)

    def stack_of(x: Tensor) -> Stack:
        return [given[0].of(x)] * len(given) if x.constant else [values.of(x) for values in given]

    def run_node(node: Node, stacks: Sequence[Stack | None]) -> list[Stack]:
        progress(f"{label}, at node {next(numbers)} of {len(nodes)}")
        operands = list(zip(*(stack or [None] * len(given) for stack in stacks), strict=True))
        return list(zip(*run(node, operands or [()] * len(given)), strict=True))

    for _ in stream(nodes, stack_of, run_node):
        pass


def most_samples(network: Network) -> int:
    """How many fit in memory at once."""
    reads_left = Counter(x for node in network.nodes for x in node.inputs if x.producer and not x.constant)
    live = peak = 0
    for node in network.nodes:
        live += sum(_bytes(y) for y in node.outputs)
        peak = max(peak, live)
        reads_left.subtract(node.inputs)
        live -= sum(_bytes(x) for x in set(node.inputs) if not reads_left[x])
    return max(_HELD_BYTES // max(peak, 1), 2)


def _bytes(x: Tensor) -> int:
    return x.size * x.dtype.itemsize if x.static else 0
