"""Removes nodes that do nothing or repeat another's work, and merges chains of data movement."""

import numpy as np
from onnx import helper

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.parameters import either_order, pad_widths, resizes_whole_frame, slice_ranges

_COMPARED_ELEMENTS = 4096


@rule("Identity", "Dropout", always=True, open_shapes=True)
def skip_copy(node: Node, op: Builder) -> Outcome:
    """Identity, and Dropout outside training."""
    if node.random:
        return None
    masked = len(node.outputs) > 1 and node.outputs[1].uses
    return [node.x, op.Expand(True, op.Shape(node.x))] if masked else node.x


@rule("Cast", always=True, open_shapes=True)
def skip_cast(node: Node, op: Builder) -> Outcome:
    """A Cast to the same type, or through one that loses nothing."""
    if node.x.dtype == node.y.dtype:
        return node.x
    first = node.x.producer
    if first and first.op == "Cast" and first.readable and _holds_all(node.x.dtype, first.x.dtype):
        return op.like(node, [first.x])
    return None


@rule("CastLike", always=True, open_shapes=True)
def name_cast_type(node: Node, op: Builder) -> Outcome:
    return op.Cast(node.x, to=helper.np_dtype_to_tensor_dtype(node.y.dtype), saturate=node.attrs.get("saturate"))


@rule("Reshape", "Expand", "Tile", "Concat", "Split", "Sum", "Max", "Min", "Mean", always=True)
def skip_same_shape(node: Node, op: Builder) -> Outcome:
    """An operator that leaves its one operand as it is."""
    alone = len(node.inputs) == 1 or node.op in ("Reshape", "Expand", "Tile", "Split")
    return node.x if alone and len(node.outputs) == 1 and node.x.shape == node.y.shape else None


@rule("Slice", always=True)
def skip_whole_slice(node: Node, op: Builder) -> Outcome:
    whole = node.x.shape == node.y.shape and all(r.step > 0 for r in slice_ranges(node).values())
    return node.x if whole else None


@rule("Pad", always=True)
def skip_empty_pad(node: Node, op: Builder) -> Outcome:
    return None if pad_widths(node) else node.x


@rule("Resize", always=True)
def skip_resize_to_same_size(node: Node, op: Builder) -> Outcome:
    scales = node.input(2)
    unscaled = node.x.shape == node.y.shape and (scales is None or scales.is_all(1))
    return node.x if unscaled and resizes_whole_frame(node) else None


@rule("Add", "Mul", "Sub", "Div", "Pow", "And", "Or", always=True)
def skip_neutral_operand(node: Node, op: Builder) -> Outcome:
    """x + 0, x * 1 and their kin."""
    neutral = 0 if node.op in ("Add", "Sub", "Or") else 1
    for x, other in either_order(node)[: 1 if node.op in ("Sub", "Div", "Pow") else 2]:
        if x.shape == node.y.shape and other.is_all(neutral):
            return None if op.target.tuning.keep_unit_gain and _is_gain_of_a_norm(node, x) else x
    return None


@rule("Where", always=True)
def skip_settled_choice(node: Node, op: Builder) -> Outcome:
    for condition, chosen in ((True, node.inputs[1]), (False, node.inputs[2])):
        if chosen.shape == node.y.shape and node.x.is_all(condition):
            return chosen
    return None


@rule(always=True, open_shapes=True)
def reuse_twin(node: Node, op: Builder) -> Outcome:
    """The outputs of an earlier node that does the same to the same inputs."""
    x = next((x for x in node.inputs if x.name and not x.constant), None)
    if x is None or len(x.consumers) < 2 or node.random:
        return None
    for twin in x.consumers:
        if twin is node:
            break
        if twin.form == node.form and twin.opset == node.opset and len(twin.inputs) == len(node.inputs):
            both_outputs = any(a.is_output and b.is_output for a, b in zip(twin.outputs, node.outputs, strict=True))
            if not both_outputs and all(map(_same, twin.inputs, node.inputs)):
                return twin.outputs
    return None


def _same(a: Tensor, b: Tensor) -> bool:
    if a is b or not (a.name or b.name):
        return True
    small = a.constant and b.constant and a.size <= _COMPARED_ELEMENTS
    return small and (a.dtype, a.shape) == (b.dtype, b.shape) and a.values.tobytes() == b.values.tobytes()


def _holds_all(wide: np.dtype, narrow: np.dtype) -> bool:
    if wide.kind not in "biuf" or narrow.kind not in "biuf":
        return False
    return bool(np.can_cast(narrow, wide)) and not (narrow.kind in "iu" and narrow.itemsize == 8 and wide.kind == "f")


def _is_gain_of_a_norm(node: Node, x: Tensor) -> bool:
    """Whether the node is the product between a normalization and its bias."""
    division = x.made_by("Div") if node.op == "Mul" else None
    return bool(division and division.inputs[1].made_by("Sqrt")) and [n.op for n in node.y.consumers] == ["Add"]
