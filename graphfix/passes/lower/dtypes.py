"""Narrows int64 to int32 where the values provably fit, and other floats to float32."""

import numpy as np

from graphfix import Builder, Node, Outcome, Target, Tensor, fits, rule
from graphfix.families import MOVEMENT_OPS

from ..helpers.parameters import slice_ranges

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)
_OTHER_FLOATS = ("bfloat16", "float16", "float64")
_SMALL_OFFSET = 1024
_INDEXING = ("Gather", "GatherElements", "ScatterElements")
# In these, the low 32 bits of the result follow from the low 32 bits of the operands.
_WRAPPING = MOVEMENT_OPS | {"Add", "CumSum", "Mul", "Neg", "ReduceSum", "Sub"}


def substitute(dtype: np.dtype, target: Target) -> np.dtype | None:
    """The type that stands in for one that the target lacks."""
    if target.takes(dtype):
        return None
    stand_in = (
        _INT32 if dtype.kind in "iu" and dtype.itemsize >= 4 else _FLOAT32 if dtype.name in _OTHER_FLOATS else None
    )
    return stand_in if stand_in is not None and target.takes(stand_in) else None


def port_type(port: Tensor, target: Target) -> np.dtype | None:
    dtype = substitute(port.dtype, target)
    return None if dtype == _INT32 and port.is_output and not fits(port, _INT32) else dtype


@rule("Slice", fixes="type")
def clamp_slice_bounds(node: Node, op: Builder) -> Outcome:
    """Exporters write the largest int64 for "to the end"."""
    return op.slice(node.x, slice_ranges(node)) if node.inputs[1] in op.target.mistyped(node) else None


@rule("Cast", always=True, open_shapes=True)
def skip_lacking_type(node: Node, op: Builder) -> Outcome:
    """A Cast through a type that the target lacks, made directly."""
    first = node.x.producer
    if not first or first.op != "Cast" or not first.readable or op.target.takes(node.x.dtype):
        return None
    x, through, dtype = first.x, node.x.dtype, node.y.dtype
    stand_in = substitute(through, op.target)
    narrowed_port = x.is_input and x.dtype == stand_in and through.itemsize >= 4
    if (
        narrowed_port
        or (stand_in == _FLOAT32 and _FLOAT32 in (x.dtype, dtype))
        or (through == np.int64 and dtype == _INT32)
    ):
        return op.like(node, [x])
    if through == np.int64 and x.dtype.kind == "f" and dtype.kind in "fb":
        return op.cast(op.Mul(op.Sign(x), op.Floor(op.Abs(x))), dtype)  # whole numbers of any size fit a float
    return None


@rule("Cast", always=True, open_shapes=True)
def narrow_before_arithmetic(node: Node, op: Builder) -> Outcome:
    """Where only an int32 of the result is wanted, int32 arithmetic gives it, even if it wraps on the way."""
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
    return op.like(wide, inputs)[wide.outputs.index(node.x)]


@rule("Cast", always=True)
def offset_in_floats(node: Node, op: Builder) -> Outcome:
    """(1 - mask).float() may not fit int32 on the way, but a small offset is as exact in floats as the result is."""
    offset = node.x.made_by("Add", "Sub")
    if offset is None or node.y.dtype != _FLOAT32 or node.x.dtype.kind != "i" or op.target.takes(node.x.dtype):
        return None
    small = any(x.constant and np.abs(x.values).max(initial=0) <= _SMALL_OFFSET for x in offset.inputs)
    return op.like(offset, [op.cast(x, _FLOAT32) for x in offset.inputs]) if small else None


@rule(fixes="type", open_shapes=True)
def compute_in_substitute_type(node: Node, op: Builder) -> Outcome:
    """The operator between Casts, which cancel against its neighbours'."""
    schema, mistyped = node.schema, op.target.mistyped(node)
    only_indices = all(x.constant and x.dtype.kind == "i" for x in mistyped)
    if schema is None or node.inner_nodes or node.random or (only_indices and op.target.refuses(node, "operator")):
        return None
    if node.op == "Cast":
        dtype = substitute(node.y.dtype, op.target)
        if dtype is None or dtype == node.x.dtype or node.y.dtype.itemsize < 4:
            return None
        if dtype == _INT32 and not (fits(node.x, dtype) and fits(node.y, dtype)):
            return f"{node.y.name!r} may not fit int32"
        return op.Cast(op.cast(node.x, dtype), to=node.attr("to"))
    groups = [schema.input(index) for index in range(len(node.inputs))] + [
        schema.output(i) for i in range(len(node.outputs))
    ]
    changes: dict[str, np.dtype] = {}
    for parameter, tensor in zip(groups, (*node.inputs, *node.outputs), strict=True):
        if tensor in mistyped:
            dtype = substitute(tensor.dtype, op.target)
            if dtype is None or dtype not in parameter.dtypes:
                return f"ONNX has no {node.op} on a type that stands in for {tensor.dtype}"
            # A valid index is smaller than its table.
            is_index = node.op in _INDEXING and parameter.name == "indices"
            if dtype == _INT32 and not is_index and not fits(tensor, dtype):
                return f"{tensor.name!r} may not fit int32"
            changes[parameter.group] = dtype
    inputs = [
        op.cast(x, changes.get(p.group, x.dtype)) if x.name else x for p, x in zip(groups, node.inputs, strict=False)
    ]
    if inputs == node.inputs:
        return None
    return [
        op.cast(new, old.dtype) if old.name else None
        for new, old in zip(op.like(node, inputs), node.outputs, strict=True)
    ]
