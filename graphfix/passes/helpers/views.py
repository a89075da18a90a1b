"""A chain of Reshape, Transpose and Slice, reduced to one cut and one reordering of the tensor at its start."""

import math
from typing import NamedTuple, TypeAlias

from graphfix import Builder, Node, Tensor

from .parameters import permutation, slice_ranges

_LONGEST_CHAIN = 8
Piece: TypeAlias = tuple[int, int]
"""A stretch of an axis: how many steps, and how far apart they lie in the base."""


class View(NamedTuple):
    """Reshape `base` to `extents`, take `ranges` and transpose by `perm`. No axis is longer than it needs to be."""

    base: Tensor
    extents: tuple[int, ...]
    ranges: tuple[range, ...]
    perm: tuple[int, ...]
    transposes: int
    """How many the chain itself has."""

    @property
    def cut_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def reorders(self) -> bool:
        moved = [axis for axis in self.perm if len(self.ranges[axis]) > 1]
        return moved != sorted(moved)

    @property
    def own_cut(self) -> dict[int, range] | None:
        """The cut in terms of the base's own axes, if it is along just one of them."""
        cuts = [axis for axis, extent in enumerate(self.extents) if len(self.ranges[axis]) < extent]
        if len(cuts) != 1:
            return None if cuts else {}
        (cut,) = cuts
        outer, inner = math.prod(self.extents[:cut]), math.prod(self.extents[cut + 1 :])
        start, stop = self.ranges[cut].start * inner, self.ranges[cut].stop * inner
        for axis, size in enumerate(self.base.shape):
            stride = math.prod(self.base.shape[axis + 1 :])
            if size > 1 and math.prod(self.base.shape[:axis]) == outer and start % stride == stop % stride == 0:
                return {axis: range(start // stride, stop // stride)}
        return None

    def cut(self, op: Builder) -> Tensor:
        """The values, still in the base's order."""
        if self.own_cut is not None:
            return op.slice(self.base, self.own_cut)
        return op.slice(_with_batch(op, self.base, self.extents), dict(enumerate(self.ranges, -len(self.ranges))))

    def reorder(self, op: Builder, cut: Tensor, shape: tuple[int, ...]) -> Tensor:
        if self.reorders:
            x = _with_batch(op, cut, self.cut_shape)
            lead = x.rank - len(self.perm)
            cut = op.transpose(x, [*range(lead), *(axis + lead for axis in self.perm)])
        return op.reshape(cut, shape)


def view_of(x: Tensor) -> View | None:
    """Of the longest chain behind x that has such a form."""
    chain: list[Node] = []
    while len(chain) < _LONGEST_CHAIN and (node := x.made_by("Reshape", "Slice", "Transpose")):
        if not all(operand.constant for operand in node.inputs[1:] if operand.name):
            break
        chain, x = [node, *chain], node.x
    while chain and chain[-1].op == "Reshape":
        chain.pop()
    if not chain or chain[-1].y.size <= 1:
        return None
    views = (_compose(chain[start:]) for start in range(len(chain)))
    return next((view for view in views if view), None)


def _compose(chain: list[Node]) -> View | None:
    base, offset = chain[0].x, 0
    axes = _regrouped([(base.size, 1)], base.shape)
    for node in chain:
        if axes is None:
            break
        if node.op == "Transpose":
            axes = [axes[axis] for axis in permutation(node)]
        elif node.op == "Reshape":
            axes = _regrouped([piece for pieces in axes for piece in pieces], node.y.shape)
        else:
            for axis, taken in slice_ranges(node).items():
                if taken != range(node.x.shape[axis]):
                    (size, stride), *inner = axes[axis]
                    step = node.x.shape[axis] // size
                    if taken.step != 1 or taken.start % step or len(taken) % step:
                        return None
                    axes[axis] = [(len(taken) // step, stride), *inner]
                    offset += taken.start // step * stride
    if axes is None:
        return None

    sizes = {stride: size for size, stride in _joined([piece for pieces in axes for piece in pieces])}
    sizes.setdefault(1, 1)
    strides = sorted(sizes, reverse=True)
    extents, cuts = [], []
    for outer, stride in zip([base.size, *strides], strides, strict=False):
        start = offset % outer // stride
        if outer % stride or start + sizes[stride] > outer // stride:
            return None
        extents.append(outer // stride)
        cuts.append(range(start, start + sizes[stride]))
    transposes = [node.op for node in chain].count("Transpose")
    return View(base, tuple(extents), tuple(cuts), tuple(map(strides.index, sizes)), transposes)


def _joined(pieces: list[Piece]) -> list[Piece]:
    """The same positions, with pieces that adjoin in the base as one."""
    joined: list[Piece] = []
    for size, stride in pieces:
        if size == 1:
            continue
        if joined and joined[-1][1] == size * stride:
            joined[-1] = (joined[-1][0] * size, stride)
        else:
            joined.append((size, stride))
    return joined


def _regrouped(pieces: list[Piece], shape: tuple[int, ...]) -> list[list[Piece]] | None:
    """The pieces shared out among these axes, if the borders between axes divide them evenly."""
    pending = _joined(pieces)[::-1]
    axes: list[list[Piece]] = []
    for wanted in shape:
        axes.append([])
        while wanted > 1:
            size, stride = pending.pop()
            taken = min(size, wanted)
            if size % taken or wanted % taken:
                return None
            axes[-1].append((taken, stride * (size // taken)))
            if size > taken:
                pending.append((size // taken, stride))
            wanted //= taken
    return axes


def _with_batch(op: Builder, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With a leading 1 where there is room, as toolchains take the first axis for the batch."""
    return op.reshape(x, (1, *shape) if len(shape) < (op.target.max_rank or 4) else shape)
