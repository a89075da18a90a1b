"""Tries forms on the target, and lays tensors out so that one axis comes where the target wants it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from graphfix import Builder, Tensor

from .movement import inverse, to_position

Option = TypeVar("Option")
Built = TypeVar("Built")


def first_taken(op: Builder, options: Iterable[Option], build: Callable[[Option], Built]) -> Built | None:
    """What `build` gives for the first option with which it emits nothing that the target refuses."""
    for option in options:
        start = len(op.emitted)
        built = build(option)
        if not any(op.target.refuses(node) for node in op.emitted[start:] if not node.foldable):
            return built
    return None


@dataclass(frozen=True)
class Layout:
    """A tensor as an image, of rank 4, with one of its axes kept whole and moved to `axis`."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    axis: int

    def enter(self, op: Builder, x: Tensor) -> Tensor:
        return op.transpose(op.reshape(x, self._shape(x.size // math.prod(self.before + self.after))), self._perm)

    def leave(self, op: Builder, y: Tensor, shape: Sequence[int]) -> Tensor:
        return op.reshape(op.transpose(y, inverse(self._perm)), shape)

    @property
    def moves_data(self) -> bool:
        moved = [axis for axis in self._perm if self._shape(2)[axis] > 1]
        return moved != sorted(moved)

    @property
    def _perm(self) -> list[int]:
        return to_position(4, len(self.before), self.axis)

    def _shape(self, length: int) -> list[int]:
        return [*self.before, length, *self.after]


def layouts(shape: Sequence[int], axis: int) -> Iterator[Layout]:
    """The ways to lay out this axis. Those that need no Transpose come first."""
    if 0 in shape:
        return
    before, after = (tuple(size for size in side if size > 1) for side in (shape[:axis], shape[axis + 1 :]))
    found: list[Layout] = []
    for batch in ((1,), ()):
        for leading in range(len(batch), 4):
            free, trailing = leading - len(batch), 3 - leading
            if (before and not free) or (after and not trailing):
                continue
            sides = (*batch, *_in_axes(before, free)), _in_axes(after, trailing)
            found += [Layout(*sides, position) for position in (1, 2, 3)]
    yield from sorted(found, key=lambda layout: layout.moves_data)


def _in_axes(sizes: tuple[int, ...], count: int) -> tuple[int, ...]:
    """The same elements in this many axes: the first ones merged, or ones put in front."""
    if len(sizes) <= count:
        return (1,) * (count - len(sizes)) + sizes
    merged = len(sizes) - count + 1
    return math.prod(sizes[:merged]), *sizes[merged:]
