"""Takes onnxruntime's fused layer normalizations apart."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor

from ..helpers.contrib import contrib_rule, microsoft, plus

_FUSED_EPSILON = 1e-12
_RMS_NORM_SINCE = 23


@contrib_rule("LayerNormalization")
def early_layer_norm(node: Node, op: Builder, x: Tensor, scale: Tensor, bias: Tensor | None) -> Outcome:
    """onnxruntime's layernorm(x), in a file older than opset 17, is ONNX's."""
    if node.schema:
        return None
    return _layer_norm(node, op, x, scale, bias, node.attr("epsilon", 1e-5))


@contrib_rule("SimplifiedLayerNormalization")
def simplified_norm_as_rms(node: Node, op: Builder, x: Tensor, scale: Tensor) -> Outcome:
    """simplifiedlayernorm(x) is rmsnorm(x)."""
    return _rms_norm(node, op, x, scale, node.attr("epsilon", 1e-5))


@contrib_rule(*microsoft("SkipLayerNormalization"))
def unfuse_skip_norm(
    node: Node, op: Builder, x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor | None, bias: Tensor | None
) -> Outcome:
    """skiplayernorm(x, skip, bias) is layernorm(x + bias + skip)."""
    total = op.Add(plus(op, x, bias), skip)
    return [*_layer_norm(node, op, total, scale, shift, node.attr("epsilon", _FUSED_EPSILON)), total]


@contrib_rule(*microsoft("SkipSimplifiedLayerNormalization"))
def unfuse_skip_rms_norm(
    node: Node, op: Builder, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None
) -> Outcome:
    """skipsimplifiedlayernorm(x, skip, bias) is rmsnorm(x + bias + skip)."""
    total = op.Add(plus(op, x, bias), skip)
    y, gain = _rms_norm(node, op, total, scale, node.attr("epsilon", _FUSED_EPSILON))
    return [y, None, gain, total]


@contrib_rule(*microsoft("EmbedLayerNormalization"))
def unfuse_embedding(
    node: Node,
    op: Builder,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    position_ids: Tensor | None,
) -> Outcome:
    """embedlayernorm(ids) is layernorm(words[ids] + positions + segments[kinds]), and the count of the mask's 1s."""
    batch, length = ids.shape
    total = op.Add(op.Gather(words, ids), op.Gather(positions, position_ids or np.arange(length)[None]))
    if segments is not None:
        total = op.Add(total, op.Gather(segments, segment_ids))
    y = op.LayerNormalization(total, scale, shift, epsilon=node.attr("epsilon", _FUSED_EPSILON))
    if mask is None:
        return [y, op.constant(np.zeros(batch, np.int32)), total]
    return [y, op.ReduceSum(op.cast(op.Equal(mask, 1), np.float32), [1], keepdims=0), total]


def _layer_norm(
    node: Node, op: Builder, x: Tensor, scale: Tensor, shift: Tensor | None, epsilon: float
) -> list[Tensor | None]:
    """The result, and the mean and the inverse deviation if either is read."""
    attrs = {"axis": node.attr("axis", -1), "epsilon": epsilon}
    if any(y.uses for y in node.outputs[1:3]):
        return [*op.emit("LayerNormalization", [x, scale, shift], attrs, outputs=3)]
    return [op.LayerNormalization(x, scale, shift, **attrs), None, None]


def _rms_norm(node: Node, op: Builder, x: Tensor, scale: Tensor, epsilon: float) -> list[Tensor]:
    """The result, and the inverse of the root mean square."""
    axis = node.attr("axis", -1)
    [y] = op.emit("RMSNormalization", [x, scale], {"axis": axis, "epsilon": epsilon}, opset=_RMS_NORM_SINCE)
    mean_square = op.ReduceMean(op.Mul(x, x), list(range(axis % x.rank, x.rank)))
    return [y, op.Div(1, op.Sqrt(op.Add(mean_square, epsilon)))]
