"""Writes onnxruntime's GroupQueryAttention, with its cache of keys and values, in standard operators."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor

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
from ..helpers.movement import on_axis, take, with_length


@contrib_rule(*microsoft("GroupQueryAttention"))
def unfuse_grouped_attention(
    node: Node,
    op: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last: Tensor,
    total: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    positions: Tensor | None,
    score_bias: Tensor | None,
    sink: Tensor | None,
) -> Outcome:
    """groupqueryattention(q, k, v) is causal attention over a cache, in which several heads share each k and v."""
    if node.attr("sliding_window_cache"):
        return "its cache is a sliding window"
    heads, groups = node.attr("num_heads"), node.attr("kv_num_heads")
    batch, length, width = query.shape
    if key is None or value is None:
        size = width // (heads + 2 * groups)
        query, key, value = pieces(op, query, [heads * size, groups * size, groups * size])
    if key.shape[1] != length:
        return "its query and key differ in length"
    q, k, v = split_heads(op, query, heads), split_heads(op, key, groups), split_heads(op, value, groups)

    # The first prompt starts at 0, and may be padded at its end. Later tokens end at `last`.
    is_prompt = total.values.item() == length
    if is_prompt and 0 < node.attr("local_window_size", -1) < length and not last.is_all(length - 1):
        return "its prompt is longer than its window and may be padded, which onnxruntime's kernels treat differently"
    last = op.reshape(last, [batch])
    start = op.constant([0], last.dtype) if is_prompt else op.Sub(last, length - 1)
    places = positions_from(op, start, length)
    if node.attr("do_rotary") and cos is not None and sin is not None:
        if positions is not None and is_prompt:  # onnxruntime reads only the first
            positions = positions_from(op, op.slice(op.reshape(positions, [positions.size]), {0: range(1)}), length)
        cos, sin = (angles_at(op, table, positions or places) for table in (cos, sin))
        q, k = (rotated(op, x, cos, sin, node.attr("rotary_interleaved")) for x in (q, k))

    slots = max(total.values.item(), 0 if past_k is None else past_k.shape[2])
    places = op.reshape(op.cast(places, q.dtype), [places.shape[0], 1, length, 1])
    k, v = (_stored(op, past, new, places, slots) for past, new in ((past_k, k), (past_v, v)))

    scores = scaled_scores(node, op, q, _shared(op, k, heads))
    if cap := node.attr("softcap"):
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    scores = plus(op, scores, score_bias and with_length(op, score_bias, 3, slots))
    ends = op.reshape(op.cast(last, q.dtype), [batch, 1, 1, 1])
    weights = _visible_softmax(node, op, scores, places, ends if is_prompt else None, sink)
    return [merge_heads(op, op.MatMul(weights, _shared(op, v, heads))), k, v]


def _stored(op: Builder, past: Tensor | None, new: Tensor, places: Tensor, slots: int) -> Tensor:
    """The cache: the past up to the first of `places`, then the new entries, then zeros."""
    if places.constant or past is None:
        starts = np.unique(places.values[:, 0, 0, 0]).astype(int)
        if len(starts) == 1:
            kept = [] if past is None else [op.slice(past, {2: range(starts[0])})]
            return with_length(op, op.concat([*kept, new], 2), 2, slots)
    assert past is not None
    numbers = np.arange(slots).reshape(1, 1, slots, 1)
    across = op.transpose(places, (0, 1, 3, 2))
    is_earlier = op.cast(op.Greater(across, numbers + 0.5), new.dtype)
    is_reached = op.cast(op.Greater(across, numbers - 0.5), new.dtype)
    kept_rows = op.Mul(with_length(op, past, 2, slots), op.slice(is_earlier, {3: range(1)}))
    choice = op.Sub(is_reached, is_earlier)  # 1 where a slot is a new entry's place
    return op.Add(kept_rows, op.Mul(choice, new) if new.shape[2] == 1 else op.MatMul(choice, new))


def _shared(op: Builder, x: Tensor, heads: int) -> Tensor:
    """Each group's keys or values, once for each of its heads."""
    return take(op, x, 1, np.arange(heads) // (heads // x.shape[1]))


def _visible_softmax(
    node: Node, op: Builder, scores: Tensor, places: Tensor, ends: Tensor | None, sink: Tensor | None
) -> Tensor:
    """Each token sees the slots in its window, up to its own. `ends` are those of padded prompts."""
    *leading, slots = scores.shape
    numbers, window = np.arange(slots).reshape(1, 1, 1, slots), node.attr("local_window_size", -1)
    if node.attr("causal", 1):
        newest = places if ends is None else op.Min(places, ends)
    else:
        newest = ends or op.slice(places, {2: range(places.shape[2] - 1, places.shape[2])})
    hidden = op.Less(newest, numbers - 0.5)
    if 0 < window < slots:
        hidden = op.Or(hidden, op.Greater(places, numbers + window - 0.5))
    if not hidden.is_all(False):
        scores = op.Where(hidden, np.finfo(scores.dtype).min, scores)
    if sink is not None or node.attr("smooth_softmax") == 1:  # one more score, whose weight is thrown away
        column = op.constant(np.zeros([*leading, 1]), scores.dtype)
        scores = op.concat([scores, plus(op, column, sink and on_axis(op, sink, 1, 4))], 3)
    return op.slice(op.Softmax(scores, axis=3), {3: range(slots)})
