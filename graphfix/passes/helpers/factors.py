"""Guards a ReduceProd of integers, which saturates in onnxruntime where its replacements wrap around."""

import math

import numpy as np

from graphfix import Builder, Declined, Node, Tensor, bounds


def safe_factors(op: Builder, node: Node) -> Tensor:
    """The ReduceProd's operand. Declines if its product may overflow."""
    x = node.x
    if x.dtype.kind not in "iu":
        return x
    if (sizes := _sizes_from_their_tensor(op, x)) is not None:  # their product counts elements
        return sizes
    largest = max(*map(abs, bounds(x)), 1)
    if x.size // node.y.size * math.log2(largest) >= math.log2(np.iinfo(x.dtype).max):
        raise Declined("the product may overflow, where Mul wraps around and ReduceProd does not")
    return x


def _sizes_from_their_tensor(op: Builder, x: Tensor) -> Tensor | None:
    """If x is part of a shape, x computed anew. The check then starts at the tensor, and tries only real sizes."""
    node = x.producer
    if node is None or node.op not in ("Identity", "Shape", "Slice") or not node.readable:
        return None
    source = node.x if node.op == "Shape" else _sizes_from_their_tensor(op, node.x)
    return None if source is None else op.like(node, [source, *node.inputs[1:]])[0]
