"""What the target refuses in a graph, and what the user can do about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphfix.files.inputs import declared_shape
from graphfix.files.model import Model
from graphfix.ir.node import Node
from graphfix.ir.tensor import UNKNOWN_TYPE, Tensor
from graphfix.records.blockers import Blocker
from graphfix.targets.profile import Target

_ADVICE = {
    "invalid": "Correct the model and export it again.",
    "shape": "No rewrite can fix that. Leave it to the host with --split.",
    "type": "The values may not fit a narrower type. Clamp or cast them in the model, or use --split.",
}
_CONSTANT_OUTPUT_ADVICE = "Let the host give it with --split, or leave it out of the model's outputs."
_USUAL_ADVICE = "Leave it to the host with --split, or replace the operation in the model."


def file_blockers(model: Model, target: Target) -> Iterator[Blocker]:
    """What the target refuses in the file as a whole. Every run fixes these."""
    versions = ("opset", model.opset, target.opset), ("IR version", model.skeleton.ir_version, target.ir_version)
    for what, found, most in versions:
        if found > most:
            reason = f"its {what} is {found}, and {target.name} reads up to {most}"
            yield Blocker("", "model", reason, "Every run writes the target's.", "opset")
    if not target.static_shapes:
        return
    for port in model.inputs:
        shape = declared_shape(port)
        if shape is None or None in shape:
            yield Blocker(port.name, "input", "it has an open dimension", "Every run fixes the input shapes.", "fold")


def blockers_in(nodes: Iterable[Node], target: Target, setbacks: Mapping[Node, str]) -> Iterator[Blocker]:
    for node in nodes:
        if refusal := target.own_refusal(node):
            advice = _ADVICE.get(refusal.kind, _USUAL_ADVICE)
            if node in setbacks:
                advice += f" ({setbacks[node]}.)"
            yield Blocker(node.origin, node.op, refusal.reason, advice)
        # An inner node's origin is its path, such as "If_7/then_branch/Conv_2".
        if not target.refuses(node, "operator"):
            for body in node.bodies:
                yield from blockers_in(body.nodes, target, setbacks)


def port_blockers(inputs: Sequence[Tensor], outputs: Sequence[Tensor], target: Target) -> Iterator[Blocker]:
    for port in dict.fromkeys((*inputs, *outputs)):
        role = "input" if port in inputs else "output"
        if port in inputs and port in outputs:
            yield Blocker(port.name, role, "the input is also an output", "Leave it out of the model's outputs.")
        elif port.constant and not target.constant_outputs:
            reason = f"it is a constant, and {target.name} drops such an output"
            yield Blocker(port.name, role, reason, _CONSTANT_OUTPUT_ADVICE)
        elif port.dtype != UNKNOWN_TYPE and not target.takes(port.dtype):
            yield Blocker(port.name, role, f"{target.name} has no {port.dtype} ports", _ADVICE["type"])
        elif target.shared_batch and port in inputs and port.shape[:1] != inputs[0].shape[:1]:
            reason = (
                f"{target.name} takes each input's first axis for the batch, and this one's differs from the first's"
            )
            yield Blocker(port.name, role, reason, "Give every input a first axis of size 1, and export again.")
