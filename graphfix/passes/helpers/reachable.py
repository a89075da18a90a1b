"""Walks the graph from one tensor."""

from collections.abc import Callable, Iterable, Iterator

from graphfix import Tensor


def reachable(start: Tensor, neighbours: Callable[[Tensor], Iterable[Tensor]]) -> Iterator[Tensor]:
    """The start, and each float tensor that `neighbours` leads to from there, once."""
    pending, seen = [start], {start}
    while pending:
        tensor = pending.pop()
        yield tensor
        for neighbour in neighbours(tensor):
            if neighbour.dtype.kind == "f" and neighbour not in seen:
                seen.add(neighbour)
                pending.append(neighbour)
