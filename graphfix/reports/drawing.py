"""Draws a sketch as SVG. Graphviz places the boxes, and never sees their text."""

from functools import lru_cache
from typing import NamedTuple

import pygraphviz

from graphfix.records.sketch import Box, Sketch
from graphfix.reports.markup import Markup, tag

_HEIGHT, _LETTER, _LONGEST, _MARGIN = 34, 6.8, 24, 3
_POINTS_PER_INCH = 72
Point = tuple[float, float]


class _Layout(NamedTuple):
    width: float
    height: float
    centres: list[Point]
    curves: list[list[Point]]
    """The tip of each arrow, then its Bézier points."""


def draw(sketch: Sketch) -> Markup:
    widths = tuple(_LETTER * max(len(_short(box.title)), len(box.detail) * 0.9) + 16 for box in sketch.boxes)
    layout = _lay_out(widths, sketch.arrows)
    width, height = layout.width + 2 * _MARGIN, layout.height + 2 * _MARGIN
    return tag(
        "svg",
        map(_arrow, layout.curves),
        map(_box, sketch.boxes, layout.centres, widths),
        viewBox=f"{-_MARGIN} {-_MARGIN} {width:.0f} {height:.0f}",
        width=f"{width:.0f}",
        role="img",
        aria_label=", ".join(box.title for box in sketch.boxes),
    )


@lru_cache(256)
def _lay_out(widths: tuple[float, ...], arrows: tuple[tuple[int, int], ...]) -> _Layout:
    graph = pygraphviz.AGraph(directed=True, ranksep=0.25, nodesep=0.15)
    for index, width in enumerate(widths):
        size = {"width": width / _POINTS_PER_INCH, "height": _HEIGHT / _POINTS_PER_INCH}
        graph.add_node(index, label="", shape="box", fixedsize=True, **size)
    graph.add_edges_from(arrows, arrowsize=0.55)
    graph.layout("dot")
    width, height = map(float, graph.graph_attr["bb"].split(",")[2:])

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    centres = [point(graph.get_node(index).attr["pos"]) for index in range(len(widths))]
    return _Layout(width, height, centres, [list(map(point, edge.attr["pos"].split())) for edge in graph.edges()])


def _box(box: Box, centre: Point, width: float) -> Markup:
    x, y = centre
    return tag(
        "g",
        tag("title", box.name),
        tag("rect", x=f"{x - width / 2:.1f}", y=f"{y - _HEIGHT / 2:.1f}", width=f"{width:.1f}", height=_HEIGHT, rx=5),
        tag("text", _short(box.title), x=f"{x:.1f}", y=f"{y - 2:.1f}"),
        tag("text", box.detail, x=f"{x:.1f}", y=f"{y + 11:.1f}", class_="detail"),
        class_=box.kind,
    )


def _arrow(points: list[Point]) -> Markup:
    (tip_x, tip_y), start, *curve = points
    end_x, end_y = curve[-1]
    across_x, across_y = (tip_y - end_y) / 2, (end_x - tip_x) / 2
    head = (tip_x, tip_y), (end_x + across_x, end_y + across_y), (end_x - across_x, end_y - across_y)
    return tag("g", tag("path", d=f"M{_listed(start)} C{_listed(*curve)}"), tag("polygon", points=_listed(*head)))


def _listed(*points: Point) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _short(text: str) -> str:
    """The end of a name says most about it."""
    return text if len(text) <= _LONGEST else "…" + text[1 - _LONGEST :]
