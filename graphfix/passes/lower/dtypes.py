"""Narrows int64 to int32 where the values provably fit, and other floats to float32 where that is precise enough."""

import numpy as np

from graphfix import Builder, Node, Outcome, Target, Tensor, fits, rule
from graphfix.families import MOVEMENT_OPS

from ..helpers.parameters import reduced_axes, slice_ranges
from ..helpers.precision import is_port_cast, whole_in_float32, why_float64_is_needed
from ..helpers.readers import later_readers, rounds
from ..helpers.wide_integers import looks_wider_than_int32

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)
_OTHER_FLOATS = ("bfloat16", "float16", "float64")
_SMALL_OFFSET = 1024
_THRESHOLDS = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "Less", "LessOrEqual")
_INDEXING = ("Gather", "GatherElements", "ScatterElements")
# In these, the low 32 bits of the result follow from the low 32 bits of the operands.
_WRAPPING = MOVEMENT_OPS | {"Add", "CumSum", "Mul", "Neg", "ReduceSum", "Sub"}


def substitute(dtype: np.dtype, target: Target) -> np.dtype | None:
    """The type that stands in for one that the target lacks."""
    if target.takes(dtype):
        return None
    if dtype.kind in "iu" and dtype.itemsize >= 4 and target.takes(_INT32):
        return _INT32
    if dtype.name in _OTHER_FLOATS and target.takes(_FLOAT32):
        return _FLOAT32
    return None


def port_type(port: Tensor, target: Target) -> np.dtype | None:
    dtype = substitute(port.dtype, target)
    if dtype == _INT32 and port.is_output and not fits(port, _INT32):
        return None
    if dtype == _INT32 and port.is_input and looks_wider_than_int32(port):
        return None
    if dtype == _FLOAT32 and _float64_need([port]):
        return None
    return dtype


@rule("Slice", fixes="type")
def clamp_slice_bounds(node: Node, op: Builder) -> Outcome:
    """x[a:b] is x[a:min(b, length)], where an exporter wrote the largest int64 for "to the end"."""
    return op.slice(node.x, slice_ranges(node)) if node.inputs[1] in op.target.mistyped(node) else None


@rule("Cast", always=True, open_shapes=True)
def skip_lacking_type(node: Node, op: Builder) -> Outcome:
    """cast(cast(x, a type that the target lacks), t) is cast(x, t), or cast(trunc(x), t) through int64."""
    first = node.x.producer
    if not first or first.op != "Cast" or not first.readable or op.target.takes(node.x.dtype):
        return None
    x, through, dtype = first.x, node.x.dtype, node.y.dtype
    if first.source and through.itemsize < 4 and _shows_rounding(node.y, x):
        return None
    narrowed_port = is_port_cast(first) and through.itemsize >= 4
    through_float = substitute(through, op.target) == _FLOAT32 and _FLOAT32 in (x.dtype, dtype)
    if narrowed_port or through_float or (through == np.int64 and dtype == _INT32):
        return op.emit("Cast", [x], node.attrs, opset=max(first.opset, node.opset))  # x may be of a newer type
    if through == np.int64 and x.dtype.kind == "f" and dtype.kind in "fb":
        return op.cast(op.Mul(op.Sign(x), op.Floor(op.Abs(x))), dtype)  # whole numbers of any size fit a float
    return None


@rule("Cast", always=True, open_shapes=True)
def narrow_before_arithmetic(node: Node, op: Builder) -> Outcome:
    """int32(a + b) is int32(a) + int32(b), even if that wraps around, and likewise for products and moves."""
    wide = node.x.producer
    if node.y.dtype != _INT32 or node.x.dtype != np.int64 or op.target.takes(np.int64) or not wide or not wide.readable:
        return None
    if wide.op not in _WRAPPING or wide.attr("reduction", "none") != "none":
        return None
    assert wide.schema
    group = wide.schema.outputs[0].group
    inputs = [
        op.cast(x, _INT32) if x.name and wide.schema.input(i).group == group else x for i, x in enumerate(wide.inputs)
    ]
    if wide.op == "ReduceSum" and not fits(node.x, _INT32):
        return _wrapping_sum(wide, op, inputs[0])
    return op.like(wide, inputs)[wide.outputs.index(node.x)]


@rule("Cast", always=True)
def offset_in_floats(node: Node, op: Builder) -> Outcome:
    """float(1 - n) is 1 - float(n), where 1 - n may not fit int32.

    Past 2^24 the last bit can differ. Unless the result is only scaled, as a mask is, the part of n that leaves room
    for the offset therefore gets it as an integer.
    """
    offset = node.x.made_by("Add", "Sub")
    if offset is None or node.y.dtype != _FLOAT32 or node.x.dtype.kind != "i" or op.target.takes(node.x.dtype):
        return None
    n, constant = sorted(offset.inputs, key=lambda x: x.constant)
    if not constant.constant or np.abs(constant.values, dtype=float).max(initial=0) > _SMALL_OFFSET:
        return None

    def offset_in(dtype: np.dtype, number: Tensor) -> Tensor:
        return op.like(offset, [op.cast(number if x is n else x, dtype) for x in offset.inputs])[0]

    if whole_in_float32(n) or all(reader.op in ("Div", "Mul") for reader in node.readers):
        return offset_in(_FLOAT32, n)
    if fits(node.x, _INT32) or not fits(n, _INT32):
        return None
    room = np.iinfo(_INT32).max - _SMALL_OFFSET
    inner = op.Clip(op.cast(n, _INT32), -room, room)
    rest = op.Sub(offset_in(_FLOAT32, n), offset_in(_FLOAT32, inner))
    return op.Add(op.cast(offset_in(_INT32, inner), _FLOAT32), rest)


@rule(fixes="type", open_shapes=True)
def compute_in_substitute_type(node: Node, op: Builder) -> Outcome:
    """f(x) is cast(f(cast(x, int32 or float32)), its own type). The Casts cancel against those of its neighbours."""
    schema, mistyped = node.schema, op.target.mistyped(node)
    only_indices = all(x.constant and x.dtype.kind == "i" for x in mistyped)
    if schema is None or node.inner_nodes or node.random or (only_indices and op.target.refuses(node, "operator")):
        return None
    if node.op == "Pad" and node.input(3) in mistyped:
        return None  # ONNX's shape inference fails on int32 axes, so another rule must write them out first
    if need := _float64_need(mistyped):
        return need
    if node.op == "Cast":
        return _cast_by_way_of_substitute(node, op)
    operands = [(schema.input(index), x) for index, x in enumerate(node.inputs)]
    results = [(schema.output(index), y) for index, y in enumerate(node.outputs)]
    changes: dict[str, np.dtype] = {}
    for parameter, tensor in operands + results:
        if tensor not in mistyped:
            continue
        dtype = substitute(tensor.dtype, op.target)
        if dtype is None or dtype not in parameter.dtypes:
            return f"ONNX has no {node.op} on a type that stands in for {tensor.dtype}"
        # A valid index is smaller than its table.
        is_index = node.op in _INDEXING and parameter.name == "indices"
        if dtype == _INT32 and not is_index and not fits(tensor, dtype):
            return f"{tensor.name!r} may not fit int32"
        changes[parameter.group] = dtype
    inputs = [op.cast(x, changes.get(parameter.group, x.dtype)) if x.name else x for parameter, x in operands]
    if inputs == node.inputs:
        return None
    return [
        op.cast(new, old.dtype) if old.name else None
        for new, old in zip(op.like(node, inputs), node.outputs, strict=True)
    ]


def _shows_rounding(rounded: Tensor, x: Tensor) -> bool:
    """Whether the model asks for the error of rounding x to half precision, for its overflow, or for a step of it."""
    if x.dtype.kind != "f":
        return False
    for reader in later_readers(rounded):
        if reader in rounded.consumers:
            if reader.op == "Sub" and x in reader.inputs:
                return True
        elif reader.op == "IsNaN":  # the Cast makes no NaN itself, but arithmetic on its Inf does
            return True
        if rounds(reader) or reader.op in _THRESHOLDS:
            return True
    return False


def _wrapping_sum(node: Node, op: Builder, x: Tensor) -> Tensor | None:
    """A ReduceSum as the end of a running sum, since onnxruntime's ReduceSum saturates where it should wrap around."""
    if not x.static or not x.size:
        return None
    for axis in reduced_axes(node):
        length = x.shape[axis]
        if length > 1:
            x = op.slice(op.CumSum(x, axis), {axis: range(length - 1, length)})
    return op.reshape(x, node.y.shape)


def _cast_by_way_of_substitute(node: Node, op: Builder) -> Outcome:
    dtype = substitute(node.y.dtype, op.target)
    if dtype is None or dtype == node.x.dtype or node.y.dtype.itemsize < 4:
        return None
    if dtype == _INT32 and not (fits(node.x, dtype) and fits(node.y, dtype)):
        return f"{node.y.name!r} may not fit int32"
    return op.Cast(op.cast(node.x, dtype), to=node.attr("to"))


def _float64_need(tensors: list[Tensor]) -> str | None:
    """Why these tensors of one node must stay float64, if they must."""
    computed = next((x for x in tensors if x.dtype == np.float64 and not x.constant), None)
    return None if computed is None else why_float64_is_needed(computed, compute_in_substitute_type.name)
