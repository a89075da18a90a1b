"""Writes onnxruntime's multi-head attention and rotary embedding with products and a Softmax."""

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor

from ..helpers.attention import (
    angles_at,
    merge_heads,
    pieces,
    positions_from,
    rotated,
    scaled_scores,
    split_heads,
)
from ..helpers.contrib import contrib_rule, microsoft, plus

_MASK_FILTER_VALUE = -10000.0


@contrib_rule(*microsoft("Attention"))
def unfuse_attention(
    node: Node,
    op: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
) -> Outcome:
    """attention(x) is softmax(q @ k' * scale + mask) @ v for each head, where q, k and v are parts of x @ w + b."""
    widths = node.attr("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    products = [op.MatMul(x, part) for part in pieces(op, weights, widths)]
    q, k, v = (split_heads(op, part, node.attr("num_heads")) for part in _biased(op, products, bias))
    if past is not None:
        past_k, past_v = (op.reshape(op.slice(past, {0: range(i, i + 1)}), past.shape[1:]) for i in (0, 1))
        k, v = op.concat([past_k, k], 2), op.concat([past_v, v], 2)
    y = _attend(node, op, q, k, v, mask, score_bias)
    if k.shape != v.shape:
        return y
    return [y, op.reshape(op.concat([k, v], 0), [2, *k.shape])]


@contrib_rule(*microsoft("MultiHeadAttention"))
def unfuse_multi_head_attention(
    node: Node,
    op: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    score_bias: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
) -> Outcome:
    """multiheadattention(q, k, v) is softmax(q @ k' * scale + mask) @ v for each head."""
    if key is None or value is None:
        return "its query, key and value are packed together"
    heads = node.attr("num_heads")
    if key.rank == 4:  # cached for cross-attention: already in heads, and with their bias
        q, k, v = split_heads(op, _biased(op, [query], bias)[0], heads), key, value
    else:
        q, k, v = (split_heads(op, part, heads) for part in _biased(op, [query, key, value], bias))
    if node.attr("unidirectional") and q.shape[2] != k.shape[2]:
        return "it is causal, and its query and key differ in length"
    if past_k is not None and past_v is not None:
        k, v = op.concat([past_k, k], 2), op.concat([past_v, v], 2)
    return [_attend(node, op, q, k, v, mask, score_bias), k, v]


@contrib_rule(*microsoft("RotaryEmbedding"))
def rotate_by_products(node: Node, op: Builder, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Outcome:
    """rotary(a, b) is (a cos - b sin, b cos + a sin), with the angles of each token's position."""
    if node.attr("is_packed_batching"):
        return "its batch is packed"
    heads = x if x.rank == 4 else split_heads(op, x, node.attr("num_heads") or x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # only the first is given
        positions = positions_from(op, positions, heads.shape[2])
    pairs = (node.attr("rotary_embedding_dim") or heads.shape[3]) // 2
    cos, sin = (angles_at(op, op.slice(table, {1: range(pairs)}), positions) for table in (cos, sin))
    y = rotated(op, heads, cos, sin, node.attr("interleaved"))
    return y if x.rank == 4 else merge_heads(op, y)


def _biased(op: Builder, parts: list[Tensor], bias: Tensor | None) -> list[Tensor]:
    if bias is None:
        return parts
    return list(map(op.Add, parts, pieces(op, bias, [part.shape[-1] for part in parts])))


def _attend(
    node: Node, op: Builder, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, score_bias: Tensor | None
) -> Tensor:
    if node.attr("past_present_share_buffer"):
        raise Declined("its past and present share one buffer")
    batch, _, length, _ = q.shape
    total = k.shape[2]
    if mask is not None and (mask.rank == 1 or mask.shape[-1] == total):  # onnxruntime ignores a mask of one column
        padding = op.cast(_padding(op, mask, batch, total), q.dtype)
        score_bias = plus(op, op.Mul(padding, node.attr("mask_filter_value", _MASK_FILTER_VALUE)), score_bias)
    scores = plus(op, scaled_scores(node, op, q, k), score_bias)
    if node.attr("unidirectional") and length > 1:
        future = np.arange(total) > np.arange(total - length, total)[:, None]
        scores = op.Add(scores, future[None, None] * np.finfo(q.dtype).min)
    return merge_heads(op, op.MatMul(op.Softmax(scores, axis=3), v))


def _padding(op: Builder, mask: Tensor, batch: int, total: int) -> Tensor:
    """Which keys are padding. The mask has a flag for each, or else each sequence's end and perhaps its start.

    Whole numbers are compared with halves, so that a chip's rounding cannot tip the balance.
    """
    if mask.rank > 3:
        raise Declined("its mask has four axes")
    mask = op.cast(mask, np.float32)
    if mask.rank > 1:
        return op.Less(op.reshape(mask, [batch, 1, mask.size // (batch * total), total]), 0.5)
    middles = np.arange(total).reshape(1, 1, 1, total) + 0.5

    def borders(first: int) -> Tensor:
        return op.reshape(op.slice(mask, {0: range(first, first + batch)}), [batch, 1, 1, 1])

    after = op.Less(borders(0), middles)
    return op.Or(after, op.Greater(borders(batch), middles)) if mask.size == 2 * batch else after
