"""Repairs what exporters write against the specification: indices of a float type."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

_INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND", "Slice")
_SHAPING = ("ConstantOfShape", "Expand", "Pad", "Reshape", "Tile", "TopK")
# A Slice that runs to the end gives the largest int64, which as a float is past it and would wrap around.
_FARTHEST = 2.0**62


@rule(*_INDEXING, *_SHAPING, fixes="invalid", open_shapes=True, any_opset=True)
def cast_float_indices(node: Node, op: Builder) -> Outcome:
    """x[2.0] is x[2], where only integers are allowed."""
    assert node.schema
    inputs = list(node.inputs)
    for index, x in enumerate(inputs):
        if x.dtype.kind != "f" or any(dtype.kind != "i" for dtype in node.schema.input(index).dtypes):
            continue
        if not x.constant:
            inputs[index] = op.cast(x, np.int64)
        elif np.array_equal(x.values, np.round(x.values)):
            inputs[index] = op.constant(x.values.astype(np.float64).clip(-_FARTHEST, _FARTHEST), np.int64)
        else:
            return f"{x.name!r} holds fractions, so the intended indices are unclear"
    return op.like(node, inputs) if inputs != node.inputs else None
