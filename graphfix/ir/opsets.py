"""Converts one node to another opset. This is the one place that knows how the opsets differ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from graphfix.errors import Declined
from graphfix.families import REDUCE_OPS
from graphfix.ir.node import Node
from graphfix.ir.schemas import Schema, schema_of
from graphfix.ir.tensor import OPEN, UNKNOWN_TYPE, Tensor

SOFTMAX_OPS = ("Softmax", "LogSoftmax", "Hardmax")
SOFTMAX_ON_ONE_AXIS_SINCE = 13

# Operator: the opset from which these attributes are inputs instead, after the first input.
_BECAME_INPUTS = {
    "Clip": (11, ("min", "max")),
    "DFT": (20, ("dft_length", "axis")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    **dict.fromkeys(REDUCE_OPS, (18, ("axes",))),
    "ReduceSum": (13, ("axes",)),
}
_RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}
_NEW_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", kind): 18 for op in ("ScatterND", "ScatterElements") for kind in ("min", "max")},
    **{(op, "reduction", "mean"): 29 for op in ("ScatterND", "ScatterElements")},
}


@dataclass
class Form:
    """A node that is yet to be built. Its inputs are tensors, values for new constants, or None."""

    op: str
    inputs: list[Any]
    attrs: dict[str, Any]

    def spells(self, node: Node) -> bool:
        inputs = _operands(node)
        same_inputs = len(inputs) == len(self.inputs) and all(a is b for a, b in zip(inputs, self.inputs, strict=True))
        return self.op == node.op and same_inputs and self.attrs == node.attrs


def restate(node: Node, opset: int) -> Form:
    """The node as `opset` spells it. Declines if that opset cannot express it. Bodies are not looked at."""
    form = Form(_RENAMED.get(node.op, node.op), _operands(node), dict(node.attrs))
    if node.domain:
        return form
    source, goal = node.schema, schema_of(form.op, opset)
    if source is None or goal is None or goal.definition.deprecated:
        raise Declined(f"opset {opset} has no {node.op}")
    if source.since != goal.since:
        _move_attributes(node, form, opset)
        if node.op in _ADAPTERS:
            _ADAPTERS[node.op](node, form, opset)
        _drop_defaults(node, form, goal, opset)
        _check_tensors(node, form, goal, opset)
    return form


def _operands(node: Node) -> list[Any]:
    return [x if x.name else None for x in node.operands]


def _move_attributes(node: Node, form: Form, opset: int) -> None:
    if node.op not in _BECAME_INPUTS:
        return
    since, names = _BECAME_INPUTS[node.op]
    if node.opset < since <= opset:
        _attributes_to_inputs(node, form, names)
    elif opset < since <= node.opset:
        _inputs_to_attributes(node, form, names, opset)
    else:
        return
    while form.inputs[-1] is None:
        form.inputs.pop()


def _attributes_to_inputs(node: Node, form: Form, names: tuple[str, ...]) -> None:
    form.inputs += [None] * (1 + len(names) - len(form.inputs))
    for index, name in enumerate(names, 1):
        # DFT's default axis changed when it became an input.
        if name in form.attrs or name == "axis":
            value = node.attr(name)
            form.inputs[index] = [value] if name == "k" else value
            form.attrs.pop(name, None)


def _inputs_to_attributes(node: Node, form: Form, names: tuple[str, ...], opset: int) -> None:
    goal = schema_of(form.op, opset)
    assert goal
    for index, name in enumerate(names, 1):
        tensor = node.input(index)
        if tensor is None or name == "dft_length":
            continue
        if not tensor.constant:
            raise Declined(f"opset {opset} needs a constant {name} for {node.op}")
        is_list = goal.attribute_types[name] == AttributeProto.INTS
        form.attrs[name] = tensor.values.ravel().tolist() if is_list else tensor.values.item()
        form.inputs[index] = None
    if node.op == "DFT":
        form.attrs.setdefault("axis", -2)
    if node.op in REDUCE_OPS and form.attrs.get("axes"):
        form.attrs.pop("noop_with_empty_axes", None)
    if form.attrs.get("axes") == []:
        del form.attrs["axes"]


def _drop_defaults(node: Node, form: Form, goal: Schema, opset: int) -> None:
    """Removes the attributes that `opset` lacks. Declines if one of them makes a difference."""
    assert node.schema
    for name, value in list(form.attrs.items()):
        if isinstance(value, str) and opset < _NEW_VALUES.get((form.op, name, value), 0):
            raise Declined(f"opset {opset} has no {name} {value!r} for {form.op}")
        if name in goal.defaults:
            continue
        is_default = set(value) == {1} if name == "dilations" else value == node.schema.defaults.get(name)
        if not is_default:
            raise Declined(f"opset {opset} has no {name} for {form.op}")
        del form.attrs[name]


def _check_tensors(node: Node, form: Form, goal: Schema, opset: int) -> None:
    if len(form.inputs) > goal.definition.max_input or len(node.outputs) > goal.definition.max_output:
        raise Declined(f"{form.op} has fewer inputs or outputs at opset {opset}")
    if len(form.inputs) < goal.definition.min_input:
        raise Declined(f"{form.op} needs more inputs at opset {opset}")
    pairs = [(goal.input(index), x) for index, x in enumerate(form.inputs)]
    pairs += [(goal.output(index), y) for index, y in enumerate(node.outputs)]
    groups: dict[str, np.dtype[Any]] = {}
    for parameter, tensor in pairs:
        if not isinstance(tensor, Tensor):
            continue
        if tensor.container:
            if tensor.container.WhichOneof("value") not in parameter.containers:
                raise Declined(f"opset {opset} has {form.op} only on tensors")
        elif tensor.dtype != UNKNOWN_TYPE:
            if tensor.dtype not in parameter.dtypes:
                raise Declined(f"opset {opset} has no {form.op} on {tensor.dtype}")
            if parameter.homogeneous and groups.setdefault(parameter.group, tensor.dtype) != tensor.dtype:
                raise Declined(f"opset {opset} has no {form.op} on mixed types")


def _softmax(node: Node, form: Form, opset: int) -> None:
    """Before opset 13 it covers all axes from `axis` on, so the two agree only on the last one."""
    if (node.opset < SOFTMAX_ON_ONE_AXIS_SINCE) != (opset < SOFTMAX_ON_ONE_AXIS_SINCE):
        if node.attr("axis") != -1 and not (node.x.ranked and node.axis == node.x.rank - 1):
            raise Declined(f"{node.op} off the last axis means something else at opset {opset}")
        form.attrs["axis"] = node.x.rank - 1 if node.x.ranked else -1


def _resize(node: Node, form: Form, opset: int) -> None:
    if opset < 11:
        raise Declined(f"opset {opset} has no coordinate_transformation_mode for Resize")
    if node.opset < 11:
        scales = node.input(1) or form.attrs.pop("scales")
        form.inputs = [node.x, None, scales]
        form.attrs["coordinate_transformation_mode"] = "asymmetric"
        if node.attr("mode") == "nearest":
            form.attrs["nearest_mode"] = implied_nearest_mode(node)
            if not form.attrs["nearest_mode"]:
                raise Declined("it may shrink one axis and enlarge another")
    if opset >= 13 and node.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise Declined(f"opset {opset} has no tf_half_pixel_for_nn")
    form.inputs += [None] * (3 - len(form.inputs))
    for index in (1, 2):  # roi and scales, which opset 11 wants present but empty
        tensor = form.inputs[index]
        if opset < 13 and tensor is None:
            form.inputs[index] = np.empty(0, np.float32)
        elif opset >= 13 and isinstance(tensor, Tensor) and tensor.shape == (0,):
            form.inputs[index] = None


def implied_nearest_mode(node: Node) -> str | None:
    """Before opset 11, onnxruntime rounds up on an axis that shrinks, and down on others. None if both may occur."""
    if node.op == "Upsample":
        return "floor"
    scales = node.inputs[1]
    if scales.constant and scales.values.min() >= 1:
        return "floor"
    if scales.constant and scales.values.max() <= 1:
        return "ceil"
    return None


def _pool(node: Node, form: Form, opset: int) -> None:
    """Before opset 22, ceil_mode also counts a last window that starts in the padding at the end.

    onnxruntime never does, so a node with such a window would have one shape there and another in ONNX's inference.
    """
    if opset >= 22 or not node.attr("ceil_mode") or node.invalid:
        return
    axes = range(len(node.attr("kernel_shape")))
    counts = [count for axis in axes for count in _window_counts(node, axis)]
    if all(count.actual == count.rounded_up for count in counts):
        return
    if any(count.actual != count.rounded_down for count in counts):
        raise Declined(f"ceil_mode gives {node.op} one more window at opset {opset}")
    del form.attrs["ceil_mode"]


class _WindowCounts(NamedTuple):
    rounded_down: int
    actual: int
    rounded_up: int


def _window_counts(node: Node, axis: int) -> Iterator[_WindowCounts]:
    """For the size of this axis. If that is open, for one size of each remainder."""
    kernel = node.attr("kernel_shape")
    stride = node.attr("strides", [1] * len(kernel))[axis]
    extent = (kernel[axis] - 1) * node.attr("dilations", [1] * len(kernel))[axis] + 1
    before, after = node.attr("pads", [0] * 2 * len(kernel))[axis :: len(kernel)]
    known = node.x.ranked and node.x.shape[2 + axis] != OPEN
    sizes = [node.x.shape[2 + axis]] if known else range(extent, extent + stride)
    for size in sizes:
        if node.attr("auto_pad").startswith("SAME"):
            after = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
        steps = (before + size + after - extent) / stride
        rounded_up = math.ceil(steps) + 1
        starts_inside = (rounded_up - 1) * stride < before + size
        yield _WindowCounts(math.floor(steps) + 1, rounded_up if starts_inside else rounded_up - 1, rounded_up)


def _split(node: Node, form: Form, opset: int) -> None:
    form.attrs.pop("num_outputs", None)
    if len(form.inputs) > 1 or "split" in form.attrs:
        return
    if opset >= 18:
        form.attrs["num_outputs"] = len(node.outputs)
    elif node.opset >= 18:  # only there may the last part be shorter
        if not all(y.static for y in node.outputs):
            raise Declined(f"opset {opset} needs the sizes of the parts")
        sizes = [y.shape[node.axis] for y in node.outputs]
        if opset >= 13:
            form.inputs.append(sizes)
        else:
            form.attrs["split"] = sizes


def _reshape(node: Node, form: Form, opset: int) -> None:
    if opset < 14 and node.inputs[1].constant and node.inputs[1].values.all():
        form.attrs.pop("allowzero", None)


def _roi_align(node: Node, form: Form, opset: int) -> None:
    mode = "coordinate_transformation_mode"
    if node.opset < 16 <= opset:
        form.attrs[mode] = "output_half_pixel"
    elif opset < 16 <= node.opset and form.attrs.pop(mode, "") != "output_half_pixel":
        raise Declined(f"opset {opset} has no half_pixel RoiAlign")


def _grid_sample(node: Node, form: Form, opset: int) -> None:
    if opset < 20 and node.x.rank != 4:
        raise Declined(f"opset {opset} samples only images")
    mode = node.attr("mode").removeprefix("bi")
    if opset < 20 and mode != "nearest":
        mode = "bi" + mode
    form.attrs["mode"] = mode


def _quantization(node: Node, form: Form, opset: int) -> None:
    if node.inputs[1].size == 1:
        form.attrs.pop("axis", None)
    elif opset < 13:
        raise Declined(f"opset {opset} has no scale for each channel")


def _batch_norm(node: Node, form: Form, opset: int) -> None:
    if node.opset < 14 <= opset and len(node.outputs) > 1:
        raise Declined("it is in training mode")


def _group_norm(node: Node, form: Form, opset: int) -> None:
    if node.opset < 21:  # scale and bias were given for each group, not each channel
        if not node.x.ranked or node.x.shape[1] == OPEN:
            raise Declined(f"opset {opset} needs the number of channels")
        form.inputs[1:] = [np.repeat(t.values, node.x.shape[1] // t.size) for t in node.inputs[1:]]


def _dropout(node: Node, form: Form, opset: int) -> None:
    if (node.opset < 12) != (opset < 12) and any(mask.uses for mask in node.outputs[1:]):
        raise Declined("outside training, Dropout's mask is defined only from opset 12 on")


def _scan(node: Node, form: Form, opset: int) -> None:
    if min(node.opset, opset) < 9:
        raise Declined("Scan has a batch axis only at opset 8")


def _hamming_window(node: Node, form: Form, opset: int) -> None:
    raise Declined(f"HammingWindow has other coefficients at opset {opset}")


def _mean_variance_norm(node: Node, form: Form, opset: int) -> None:
    if opset < 29 <= node.opset:
        raise Declined(f"at opset {opset}, {node.op} loses the variance of values far from zero")


def _gemm(node: Node, form: Form, opset: int) -> None:
    if node.x.ranked and node.x.rank != 2:
        raise Declined(f"opset {opset} has Gemm only for matrices")


def _mod(node: Node, form: Form, opset: int) -> None:
    if opset < node.opset and node.x.dtype.kind == "f" and not node.attr("fmod"):
        raise Declined(f"opset {opset} has no floored remainder of floats")


_ADAPTERS = {
    **dict.fromkeys(SOFTMAX_OPS, _softmax),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    "BatchNormalization": _batch_norm,
    "DequantizeLinear": _quantization,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "HammingWindow": _hamming_window,
    "MeanVarianceNormalization": _mean_variance_norm,
    "Mod": _mod,
    "QuantizeLinear": _quantization,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Scan": _scan,
    "Split": _split,
    "Upsample": _resize,
}
