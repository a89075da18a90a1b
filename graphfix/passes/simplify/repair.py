"""Repairs what exporters write against the specification: indices of a float type."""

import numpy as np

from graphfix import Builder, Node, Outcome, rule

_INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND", "Slice")
_SHAPING = ("ConstantOfShape", "Expand", "Pad", "Reshape", "Tile", "TopK")


@rule(*_INDEXING, *_SHAPING, fixes="invalid", open_shapes=True, any_opset=True)
def cast_float_indices(node: Node, op: Builder) -> Outcome:
    """Indices and sizes as int64, where only integers are allowed."""
    assert node.schema
    inputs = list(node.inputs)
    for index, x in enumerate(inputs):
        if x.dtype.kind == "f" and all(dtype.kind == "i" for dtype in node.schema.input(index).dtypes):
            if x.constant and not np.array_equal(x.values, np.round(x.values)):
                return f"{x.name!r} holds fractions, so the intended indices are unclear"
            inputs[index] = op.cast(x, np.int64)
    return op.like(node, inputs) if inputs != node.inputs else None
