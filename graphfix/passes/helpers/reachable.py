"""Walks the graph from one tensor."""

from collections.abc import Callable, Iterable, Iterator

from graphfix import Tensor


def reachable(start: Tensor, neighbours: Callable[[Tensor], Iterable[Tensor]], kinds: str = "f") -> Iterator[Tensor]:
    """The start, and each tensor of these NumPy kinds that `neighbours` leads to from there, once."""
    pending, seen = [start], {start}
    while pending:
        tensor = pending.pop()
        yield tensor
        for neighbour in neighbours(tensor):
            if neighbour.dtype.kind in kinds and neighbour not in seen:
                seen.add(neighbour)
                pending.append(neighbour)
