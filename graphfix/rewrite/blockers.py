"""What the target refuses in a graph, and what the user can do about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphfix.files.inputs import declared_shape
from graphfix.files.model import Model
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.ir.tensor import UNKNOWN_TYPE, Tensor
from graphfix.records.blockers import Blocker
from graphfix.rewrite.ports import lacking_first_axis
from graphfix.rewrite.rewriter import Rewriter
from graphfix.targets.profile import Target

# What can be done without graphfix. Its own options are added where a trial shows that they help.
_ADVICE = {
    "invalid": "Correct the model and export it again.",
    "shape": "Change the model so that its shapes are fixed.",
    "type": "Clamp or cast the values in the model, as they may not fit a narrower type.",
    "range": "Bring the values nearer to 1 in the model.",
}
_USUAL_ADVICE = "Replace the operation in the model."
# Its block size is not in the file, so no rule can undo it.
_CPU_LAYOUT = "com.microsoft.nchwc"
_LAYOUT_ADVICE = (
    "Start from the file before onnxruntime laid it out for one CPU, or save that with ORT_ENABLE_EXTENDED."
)
_OUTPUT_ADVICE = "Leave it out of the model's outputs."


def blockers_of(part: Part, rewriter: Rewriter) -> list[Blocker]:
    target = rewriter.target
    return [
        *_node_blockers(part.nodes, target, rewriter.journal.setbacks),
        *_port_blockers(part.inputs, part.outputs, target),
    ]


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


def _node_blockers(nodes: Iterable[Node], target: Target, setbacks: Mapping[Node, str]) -> Iterator[Blocker]:
    for node in nodes:
        if refusal := target.own_refusal(node):
            advice = _LAYOUT_ADVICE if node.domain == _CPU_LAYOUT else _ADVICE.get(refusal.kind, _USUAL_ADVICE)
            if node in setbacks:
                advice += f" ({setbacks[node]}.)"
            yield Blocker(node.origin, node.op, refusal.reason, advice)
        # An inner node's origin is its path, such as "If_7/then_branch/Conv_2".
        if not target.refuses(node, "operator"):
            for body in node.bodies:
                yield from _node_blockers(body.nodes, target, setbacks)


def _port_blockers(inputs: Sequence[Tensor], outputs: Sequence[Tensor], target: Target) -> Iterator[Blocker]:
    lacking = lacking_first_axis(inputs, target) if target.shared_batch else []
    for port in dict.fromkeys((*inputs, *outputs)):
        role = "input" if port in inputs else "output"
        if port in inputs and port in outputs:
            yield Blocker(port.name, role, "the input is also an output", _OUTPUT_ADVICE)
        elif port.constant and not target.constant_outputs:
            yield Blocker(port.name, role, f"it is a constant, and {target.name} drops such an output", _OUTPUT_ADVICE)
        elif not port.uses and not target.unused_inputs:
            yield Blocker(port.name, role, f"nothing reads it, and {target.name} drops such an input", "Remove it.")
        elif port.dtype != UNKNOWN_TYPE and not target.takes(port.dtype):
            yield Blocker(port.name, role, f"{target.name} has no {port.dtype} ports", _ADVICE["type"])
        elif port in lacking:
            reason = f"{target.name} takes each input's first axis for the batch, and this one has another or none"
            yield Blocker(port.name, role, reason, "Give it a first axis of size 1.")
