"""Removes nodes that do nothing or repeat another's work, and merges chains of data movement."""

import numpy as np
from onnx import helper

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.parameters import either_order, pad_widths, resizes_whole_frame, slice_ranges

_COMPARED_ELEMENTS = 4096
# NumPy's own. The 8-bit floats claim to hold integers that they round.
_NUMBER_TYPES = frozenset(map(np.dtype, "?bhiqBHIQefd"))


@rule("Identity", "Dropout", always=True, open_shapes=True)
def skip_copy(node: Node, op: Builder) -> Outcome:
    """identity(x) is x, and so is dropout(x) outside training."""
    if node.random:
        return None
    masked = len(node.outputs) > 1 and node.outputs[1].uses
    return [node.x, op.Expand(True, op.Shape(node.x))] if masked else node.x


@rule("Cast", always=True, open_shapes=True)
def skip_cast(node: Node, op: Builder) -> Outcome:
    """cast(x) is x for its own type, and cast(cast(x)) is cast(x) if the first loses nothing."""
    if node.x.dtype == node.y.dtype:
        return node.x
    first = node.x.producer
    if first is None or first.op != "Cast" or not first.readable or node.y.dtype not in _NUMBER_TYPES:
        return None
    if not _holds_all(node.x.dtype, first.x.dtype):
        return "the type in between rounds or wraps some values"
    return op.like(node, [first.x])


@rule("CastLike", always=True, open_shapes=True)
def name_cast_type(node: Node, op: Builder) -> Outcome:
    """cast_like(x, other) is cast(x) to the type of the other."""
    if node.y.dtype.name == "void":
        return "the other operand's type is not known"
    return op.Cast(node.x, to=helper.np_dtype_to_tensor_dtype(node.y.dtype), saturate=node.attrs.get("saturate"))


@rule("Reshape", "Expand", "Tile", "Concat", "Split", "Sum", "Max", "Min", "Mean", always=True)
def skip_same_shape(node: Node, op: Builder) -> Outcome:
    """f(x) is x, for an f that only arranges or combines its one operand and keeps its shape."""
    alone = len(node.inputs) == 1 or node.op in ("Reshape", "Expand", "Tile", "Split")
    return node.x if alone and len(node.outputs) == 1 and node.x.shape == node.y.shape else None


@rule("Slice", always=True)
def skip_whole_slice(node: Node, op: Builder) -> Outcome:
    """x[:] is x."""
    whole = node.x.shape == node.y.shape and all(r.step > 0 for r in slice_ranges(node).values())
    return node.x if whole else None


@rule("Pad", always=True)
def skip_empty_pad(node: Node, op: Builder) -> Outcome:
    """pad(x, 0) is x."""
    return None if pad_widths(node) else node.x


@rule("Resize", always=True)
def skip_resize_to_same_size(node: Node, op: Builder) -> Outcome:
    """resize(x, scale=1) is x."""
    scales = node.input(2)
    unscaled = node.x.shape == node.y.shape and (scales is None or scales.is_all(1))
    return node.x if unscaled and resizes_whole_frame(node) else None


@rule("Add", "Mul", "Sub", "Div", "Pow", "And", "Or", always=True)
def skip_neutral_operand(node: Node, op: Builder) -> Outcome:
    """x + 0, x - 0, x * 1, x / 1, pow(x, 1), x and true, and x or false are all x."""
    neutral = 0 if node.op in ("Add", "Sub", "Or") else 1
    orders = [(node.x, node.inputs[1])] if node.op in ("Sub", "Div", "Pow") else either_order(node)
    for x, other in orders:
        if x.shape == node.y.shape and other.is_all(neutral):
            if op.target.tuning.keep_unit_gain and _is_gain_of_a_norm(node, x):
                return "the compiler fuses a normalization with its bias only if the gain is there"
            return x
    return None


@rule("Where", always=True)
def skip_constant_condition(node: Node, op: Builder) -> Outcome:
    """where(true, a, b) is a, and where(false, a, b) is b."""
    for condition, chosen in ((True, node.inputs[1]), (False, node.inputs[2])):
        if chosen.shape == node.y.shape and node.x.is_all(condition):
            return chosen
    return None


@rule(always=True, open_shapes=True)
def reuse_twin(node: Node, op: Builder) -> Outcome:
    """f(x) is the f(x) that an earlier node has computed, unless f is random."""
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
    if wide not in _NUMBER_TYPES or narrow not in _NUMBER_TYPES:
        return False
    if narrow.kind in "iu" and narrow.itemsize == 8 and wide.kind == "f":  # NumPy calls this safe, though it rounds
        return False
    return bool(np.can_cast(narrow, wide))


def _is_gain_of_a_norm(node: Node, x: Tensor) -> bool:
    """Whether the node is the product between a normalization and its bias."""
    division = x.made_by("Div") if node.op == "Mul" else None
    return bool(division and division.inputs[1].made_by("Sqrt")) and [n.op for n in node.y.consumers] == ["Add"]
