"""Makes the tensors that cross a border fit to be ports of the NPU's part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.ir.tensor import Tensor, Variable
from graphfix.rewrite.ports import lacking_first_axis, reshape_node
from graphfix.targets.profile import Target


def unfit_for_border(nodes: Sequence[Node], target: Target) -> dict[Node, str]:
    """The NPU's nodes that the target would refuse once their tensors are ports, each with the reason."""
    part = Part.of(nodes)
    unfit: dict[Node, str] = {}
    for x in (*part.inputs, *part.outputs):
        if not target.takes(x.dtype):
            ends = x.consumers if x in part.inputs else x.inputs
            unfit |= dict.fromkeys(ends, f"{target.name} has no {x.dtype} ports")
    reshaped = _lacking_first_axis(part, target)
    with _as_ports([x for x in part.inputs if x not in reshaped], part.outputs):
        for x in (*part.inputs, *part.outputs):
            for node in (*x.inputs, *x.consumers):
                if refusal := target.own_refusal(node):
                    unfit.setdefault(node, refusal.reason)
    return {node: unfit[node] for node in nodes if node in unfit}


def add_first_axes(graph: Graph, target: Target) -> None:
    """Where the NPU's inputs need a first axis of size 1, the host adds it, and the NPU takes it off again."""
    part = Part.of([node for node in graph.nodes if node.role == "npu"])
    for x in _lacking_first_axis(part, target):
        port = Variable(graph.fresh_name(f"{x.name}/port"), x.dtype, (1, *x.shape))
        reshape_node(graph, x, port).role = "pre"
        # One for each reader, as a toolchain may merge a Reshape into the node after it.
        for reader in [node for node in dict.fromkeys(x.consumers) if node.role == "npu"]:
            restored = Variable(graph.fresh_name(f"{x.name}/restored"), x.dtype, x.shape)
            reshape_node(graph, port, restored).kept = True
            for index, operand in enumerate(reader.inputs):
                if operand is x:
                    reader.inputs[index] = restored
    graph.sort()


def _lacking_first_axis(part: Part, target: Target) -> list[Tensor]:
    with _as_ports(part.inputs, ()):
        return lacking_first_axis(part.inputs, target)


@contextmanager
def _as_ports(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Iterator[None]:
    before = {x: (x.is_input, x.is_output) for x in (*inputs, *outputs)}
    for x in inputs:
        x.is_input = True
    for y in outputs:
        y.is_output = True
    try:
        yield
    finally:
        for x, flags in before.items():
            x.is_input, x.is_output = flags
