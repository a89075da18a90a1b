"""A few nodes of a graph, reduced to what a drawing shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Box:
    kind: str
    """node, focus, or tensor for one at the border."""
    title: str
    detail: str
    name: str


@dataclass(frozen=True)
class Sketch:
    boxes: tuple[Box, ...]
    arrows: tuple[tuple[int, int], ...]
