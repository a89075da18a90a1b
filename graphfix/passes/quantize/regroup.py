"""Runs an activation between scaled tensors, on groups of channels of like range."""

from collections.abc import Callable, Sequence

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from .equalize import restored, stored


@rule(always=True)
def activate_in_groups(node: Node, op: Builder) -> Outcome:
    """f(r * x) is s * concat(f(r * part) / s for each part of x's channels), for an elementwise f.

    The scales are 1×1 convolutions, which also pick the parts and put them back in order.
    """
    regrouping = op.equalization.regroupings.get(node)
    if regrouping is None:
        return None
    [before], [after] = op.equalization.scales[node]
    true = next(x for x in regrouping.nodes[0].inputs if not x.constant)
    x, floor = stored(op, true, before), 0.0
    if regrouping.floor is not None and (clipped := _clipped(op, x, regrouping.floor / before.ravel())):
        x, floor = clipped, regrouping.floor
    gains, inverses = before.ravel(), 1 / after.ravel()

    def activate(part: Tensor) -> Tensor:
        return repeated(op, regrouping.nodes, {true: part})

    if all(len(groups) == 1 for groups in regrouping.slabs):
        slabs = [groups[0] for groups in regrouping.slabs]
        return restored(
            op, _scale_slabs(op, activate(_scale_slabs(op, x, slabs, gains, floor)), slabs, inverses), after
        )
    parts = [_in_groups(op, x, groups, activate, gains, floor, inverses) for groups in regrouping.slabs]
    return restored(op, op.concat(parts, 1), after)


def _in_groups(
    op: Builder,
    x: Tensor,
    groups: Sequence[np.ndarray],
    activate: Callable[[Tensor], Tensor],
    gains: np.ndarray,
    shift: float,
    inverses: np.ndarray,
) -> Tensor:
    order = np.concatenate(groups)
    slab, picks = _channels(op, x, order), np.eye(len(order))
    parts = []
    for group in groups:
        part = mixed(op, slab, picks[group - order.min()] * gains[group, None], shift)
        parts.append(scaled(op, activate(part), inverses[group]))
    return mixed(op, op.concat(parts, 1), picks[np.argsort(order)])


def _clipped(op: Builder, x: Tensor, floors: np.ndarray) -> Tensor | None:
    """max(x, floors) - floors, which a convolution gives for nothing: by its bias, and a Relu."""
    if convolution := x.made_by("Conv"):
        bias = convolution.input(2)
        shifted = -floors if bias is None else bias.values - floors
        return op.Relu(op.like(convolution, [*convolution.inputs[:2], shifted])[0])
    joining = x.made_by("Concat")
    if joining is None:
        return None
    shares = np.split(floors, np.cumsum([part.shape[1] for part in joining.inputs])[:-1])
    parts = [_clipped(op, part, share) for part, share in zip(joining.inputs, shares, strict=True)]
    return op.concat([part for part in parts if part], 1) if all(parts) else None


def repeated(op: Builder, nodes: Sequence[Node], replaced: dict[Tensor, Tensor]) -> Tensor:
    """The same nodes on another input. Some toolchains need each to have constants of its own."""
    for node in nodes:
        inputs = [op.copy(x) if x.constant else replaced.get(x, x) for x in node.inputs]
        replaced[node.y] = op.like(node, inputs)[0]
    return replaced[nodes[-1].y]


def _scale_slabs(op: Builder, x: Tensor, slabs: Sequence[np.ndarray], factors: np.ndarray, shift: float = 0) -> Tensor:
    if (factors == 1).all() and not shift:
        return x
    return op.concat([scaled(op, _channels(op, x, slab), factors[slab], shift) for slab in slabs], 1)


def _channels(op: Builder, x: Tensor, slab: np.ndarray) -> Tensor:
    return op.slice(x, {1: range(slab.min(), slab.max() + 1)})


def scaled(op: Builder, x: Tensor, factors: np.ndarray, shift: float = 0) -> Tensor:
    scaled = mixed(op, x, factors[:, None], shift)
    assert scaled.producer
    return mixed(op, x, np.diag(factors), shift) if op.target.refuses(scaled.producer) else scaled


def mixed(op: Builder, x: Tensor, weights: np.ndarray, shift: float = 0) -> Tensor:
    groups, bias = x.shape[1] // weights.shape[1], np.full(len(weights), shift)
    return op.Conv(x, weights[:, :, None, None], bias, group=groups, kernel_shape=[1, 1])
