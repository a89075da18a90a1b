"""Says one node in the words of another opset. This is the one place that knows how the opsets differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfix.errors import Declined
from graphfix.families import REDUCE_OPS
from graphfix.files.model import standard
from graphfix.ir.node import Node
from graphfix.ir.schemas import Schema, schema_of
from graphfix.ir.tensor import UNKNOWN_TYPE, Tensor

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
# Opsets at which a node that is spelt the same takes another meaning.
_NEW_MEANING = {"GridSample": 20, "GroupNormalization": 21, "Resize": 11, "RoiAlign": 16, "Split": 18}


@dataclass
class Form:
    """A node that is yet to be built. Its inputs are tensors, values for new constants, or None."""

    op: str
    inputs: list[Any]
    attrs: dict[str, Any]

    def spells(self, node: Node) -> bool:
        inputs = [node.input(index) for index in range(len(node.inputs))]
        same_inputs = len(inputs) == len(self.inputs) and all(a is b for a, b in zip(inputs, self.inputs, strict=True))
        return self.op == node.op and same_inputs and self.attrs == node.attrs


def restate(node: Node, opset: int) -> Form:
    """The node as `opset` spells it. Declines where that opset cannot say the same."""
    inputs: list[Any] = [node.input(index) for index in range(len(node.inputs))]
    form = Form(_RENAMED.get(node.op, node.op), inputs, dict(node.attrs))
    if node.domain:
        return form
    source, goal = node.schema, schema_of(form.op, opset)
    if source is None or goal is None or goal.definition.deprecated:
        raise Declined(f"opset {opset} has no {node.op}")
    if node.inner_nodes:
        _check_bodies(node, opset)
    if source.since != goal.since:
        _move_attributes(node, form, opset)
        if node.op in _ADAPTERS:
            _ADAPTERS[node.op](node, form, opset)
        _drop_defaults(node, form, goal, opset)
        _check_tensors(node, form, goal, opset)
    return form


def _move_attributes(node: Node, form: Form, opset: int) -> None:
    since, names = _BECAME_INPUTS.get(node.op, (0, ()))
    if node.opset < since <= opset:
        form.inputs += [None] * (1 + len(names) - len(form.inputs))
        for index, name in enumerate(names, 1):
            if name in form.attrs or name == "axis":
                value = node.attr(name)
                form.inputs[index] = [value] if name == "k" else value
                form.attrs.pop(name, None)
    elif opset < since <= node.opset:
        for index, name in enumerate(names, 1):
            tensor = node.input(index)
            if tensor is not None and name != "dft_length":
                if not tensor.constant:
                    raise Declined(f"opset {opset} needs a constant {name} for {node.op}")
                values = tensor.values if name == "axis" else tensor.values.ravel()
                form.attrs[name], form.inputs[index] = values.tolist(), None
        if node.op == "DFT":
            form.attrs.setdefault("axis", -2)
        if node.op in REDUCE_OPS and form.attrs.get("axes"):
            form.attrs.pop("noop_with_empty_axes", None)
        if form.attrs.get("axes") == []:
            del form.attrs["axes"]
    while len(form.inputs) > len(node.inputs) * (opset >= since) and form.inputs[-1] is None:
        form.inputs.pop()


def _drop_defaults(node: Node, form: Form, goal: Schema, opset: int) -> None:
    assert node.schema
    for name, value in list(form.attrs.items()):
        if isinstance(value, str) and opset < _NEW_VALUES.get((form.op, name, value), 0):
            raise Declined(f"opset {opset} has no {name} {value!r} for {form.op}")
        if name not in goal.defaults:
            if value != node.schema.defaults.get(name) and not (name == "dilations" and set(value) == {1}):
                raise Declined(f"opset {opset} has no {name} for {form.op}")
            del form.attrs[name]


def _check_tensors(node: Node, form: Form, goal: Schema, opset: int) -> None:
    if len(form.inputs) > goal.definition.max_input or len(node.outputs) > goal.definition.max_output:
        raise Declined(f"{form.op} has fewer inputs or outputs at opset {opset}")
    groups: dict[str, np.dtype[Any]] = {}
    pairs = [(goal.input(i), x) for i, x in enumerate(form.inputs)]
    for parameter, tensor in pairs + [(goal.output(i), y) for i, y in enumerate(node.outputs)]:
        if isinstance(tensor, Tensor) and tensor.dtype != UNKNOWN_TYPE and not node.inner_nodes:
            if tensor.dtype not in parameter.dtypes:
                raise Declined(f"opset {opset} has no {form.op} on {tensor.dtype}")
            if groups.setdefault(parameter.group, tensor.dtype) != tensor.dtype:
                raise Declined(f"opset {opset} has no {form.op} on mixed types")


def _check_bodies(node: Node, opset: int) -> None:
    """Bodies are carried as they are, so each of their operators must mean the same at `opset`."""
    for op in {inner.op_type for inner in node.inner_nodes if not standard(inner.domain)}:
        source, goal = schema_of(op, node.opset), schema_of(op, opset)
        changes = [
            _BECAME_INPUTS.get(op, (0,))[0],
            _NEW_MEANING.get(op, 0),
            SOFTMAX_ON_ONE_AXIS_SINCE * (op in SOFTMAX_OPS),
        ]
        if (
            source is None
            or goal is None
            or goal.since < source.since
            or goal.definition.deprecated
            or any(node.opset < change <= opset for change in changes)
        ):
            raise Declined(f"the {op} in its body is another at opset {opset}")


def _softmax(node: Node, form: Form, opset: int) -> None:
    """Before opset 13 it covers all axes from `axis` on, so the two agree only on the last one."""
    if (node.opset < SOFTMAX_ON_ONE_AXIS_SINCE) != (opset < SOFTMAX_ON_ONE_AXIS_SINCE):
        if node.attr("axis") != -1 and not (node.x.ranked and node.axis == node.x.rank - 1):
            raise Declined(f"{node.op} off the last axis means something else at opset {opset}")
        form.attrs["axis"] = node.x.rank - 1 if node.x.ranked else -1


def _resize(node: Node, form: Form, opset: int) -> None:
    if node.opset < 11:
        scales = node.input(1) or form.attrs.pop("scales")
        form.inputs = [node.x, None, scales]
        form.attrs["coordinate_transformation_mode"] = "asymmetric"
        if node.attr("mode") == "nearest":
            # onnxruntime rounds up where these opsets shrink an axis, and down where they enlarge one.
            factors = scales.values if isinstance(scales, Tensor) and scales.constant else np.ones(1)
            if factors.min() < 1 < factors.max():
                raise Declined("it shrinks one axis and enlarges another")
            form.attrs["nearest_mode"] = "ceil" if factors.min() < 1 else "floor"
    if opset >= 13 and node.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise Declined(f"opset {opset} has no tf_half_pixel_for_nn")
    form.inputs += [None] * (3 - len(form.inputs))
    for index in (1, 2):  # roi and scales, which opset 11 wants present but empty
        tensor = form.inputs[index]
        if opset < 13 and tensor is None:
            form.inputs[index] = np.empty(0, np.float32)
        elif opset >= 13 and isinstance(tensor, Tensor) and tensor.shape == (0,):
            form.inputs[index] = None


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
    form.attrs["mode"] = "bi" + mode if opset < 20 and mode != "nearest" else mode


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
        form.inputs[1:] = [np.repeat(t.values, node.x.shape[1] // t.size) for t in node.inputs[1:]]


def _gemm(node: Node, form: Form, opset: int) -> None:
    if node.x.ranked and node.x.rank != 2:
        raise Declined(f"opset {opset} has Gemm only for matrices")


def _mod(node: Node, form: Form, opset: int) -> None:
    if opset < node.opset and node.x.dtype.kind == "f" and not node.attr("fmod"):
        raise Declined(f"opset {opset} has no floored remainder of floats")


_ADAPTERS = {
    **dict.fromkeys(SOFTMAX_OPS, _softmax),
    "BatchNormalization": _batch_norm,
    "DequantizeLinear": _quantization,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "Mod": _mod,
    "QuantizeLinear": _quantization,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Split": _split,
    "Upsample": _resize,
}
