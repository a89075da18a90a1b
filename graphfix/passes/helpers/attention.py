"""The steps that every kind of attention shares. Heads are laid out as batch × head × position × feature."""

import math

import numpy as np

from graphfix import Builder, Node, Tensor

_SWAP_HEADS = (0, 2, 1, 3)


def split_heads(op: Builder, x: Tensor, heads: int) -> Tensor:
    batch, length, width = x.shape
    return op.transpose(op.reshape(x, [batch, length, heads, width // heads]), _SWAP_HEADS)


def merge_heads(op: Builder, x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return op.reshape(op.transpose(x, _SWAP_HEADS), [batch, length, heads * size])


def pieces(op: Builder, x: Tensor, widths: list[int]) -> list[Tensor]:
    """x cut along its last axis."""
    ends = np.cumsum(widths).tolist()
    return [op.slice(x, {-1: range(end - width, end)}) for width, end in zip(widths, ends, strict=True)]


def scaled_scores(node: Node, op: Builder, q: Tensor, k: Tensor) -> Tensor:
    scale = node.attr("scale") or 1 / math.sqrt(q.shape[-1])
    return op.Mul(op.MatMul(q, op.transpose(k, (0, 1, 3, 2))), scale)


def rotated(op: Builder, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Pairs of x's first features, each turned by an angle: (a, b) becomes (a cos - b sin, b cos + a sin).

    `cos` and `sin` have one value for each pair, and broadcast against x.
    """
    pairs = cos.shape[-1]
    if interleaved:
        a, b = (op.slice(x, {-1: range(first, 2 * pairs, 2)}) for first in (0, 1))
    else:
        a, b = pieces(op, x, [pairs, pairs])
    turned = [op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin))]
    if interleaved:
        columns = [op.reshape(half, [a.size, 1]) for half in turned]
        turned = [op.reshape(op.concat(columns, 1), [*a.shape[:-1], 2 * pairs])]
    return op.concat([*turned, op.slice(x, {-1: range(2 * pairs, x.shape[-1])})], -1)


def angles_at(op: Builder, table: Tensor, positions: Tensor) -> Tensor:
    """The rows for these batch × position indices, shaped to broadcast over the heads."""
    batch, length = positions.shape
    return op.reshape(op.Gather(table, positions), [batch, 1, length, table.shape[1]])


def positions_from(op: Builder, first: Tensor, length: int) -> Tensor:
    """For each entry of `first`, a row of `length` positions that starts there."""
    return op.Add(op.reshape(first, [first.size, 1]), np.arange(length)[None])
