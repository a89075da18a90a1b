"""Charts the signal-to-noise ratio along a network as SVG. The plot stretches to the page, and its text does not."""

import math
from collections.abc import Iterable, Mapping, Sequence

from graphfix.records.quantization import CurvePoint
from graphfix.reports.markup import Content, Markup, tag

_LOWEST_DB, _HIGHEST_DB, _TICK_DB = -10, 50, 10
_HEIGHT, _TOP = 180, 10
_MOST_POINTS = 300

Placed = dict[int, CurvePoint]
"""A curve's points by their column in the plot."""


def chart(curves: Mapping[str, Sequence[CurvePoint]], marked: Sequence[str]) -> Content:
    """The last curve is the result's. The `marked` nodes are numbered on the first."""
    curves = {name: curve for name, curve in curves.items() if curve}
    if not curves:
        return None
    nodes = list(dict.fromkeys(point.node for point in next(iter(curves.values()))))
    width = min(len(nodes), _MOST_POINTS)
    columns = {node: index * width // len(nodes) for index, node in enumerate(nodes)}
    placed = {name: _placed(curve, columns) for name, curve in curves.items()}
    styles = dict.fromkeys(curves, "earlier") | {list(curves)[-1]: "final"}
    plot = tag(
        "svg",
        (_line(points, styles[name]) for name, points in placed.items()),
        (_tooltip(column, placed) for column in range(width)),
        viewBox=f"0 0 {width} {_HEIGHT + _TOP}",
        preserveAspectRatio="none",
        height=_HEIGHT + _TOP,
    )
    first = next(iter(placed.values()))
    marks = [
        _mark(number, (columns[node] + 0.5) / width, first[columns[node]].snr_db)
        for number, node in enumerate(marked, 1)
        if node in columns
    ]
    picture = tag(
        "svg",
        _axes(),
        plot,
        marks[::-1],
        width="100%",
        height=_HEIGHT + _TOP + 22,
        role="img",
        aria_label="The signal-to-noise ratio after each layer, in dB",
    )
    legend = [tag("span", name, class_=f"key {style}") for name, style in styles.items()] if len(curves) > 1 else None
    return tag(
        "div", tag("p", "Signal-to-noise after each layer, in dB. Higher is better.", legend), picture, class_="chart"
    )


def _placed(curve: Sequence[CurvePoint], columns: Mapping[str, int]) -> Placed:
    """Where several nodes share a column, the worst stands for them."""
    placed: Placed = {}
    column = 0
    for point in curve:
        column = columns.get(point.node, column)
        if column not in placed or point.snr_db < placed[column].snr_db:
            placed[column] = point
    return dict(sorted(placed.items()))


def _axes() -> Iterable[Markup]:
    for level in range(_LOWEST_DB, _HIGHEST_DB + 1, _TICK_DB):
        yield tag("line", x1=0, x2="100%", y1=_y(level), y2=_y(level), class_="grid" if level else "grid zero")
        yield tag("text", level, x=-6, y=_y(level), dy=4, class_="end")
    yield tag("text", "input", x=0, y=_HEIGHT + _TOP + 17, class_="start")
    yield tag("text", "output", x="100%", y=_HEIGHT + _TOP + 17, class_="end")


def _line(points: Placed, style: str) -> Markup:
    corners = [f"{column + 0.5},{_y(point.snr_db)}" for column, point in points.items()]
    return tag("polyline", points=" ".join([corners[0], *corners]), class_=style)  # a lone point shows as a dot


def _tooltip(column: int, placed: Mapping[str, Placed]) -> Markup:
    points = {name: curve[column] for name, curve in placed.items() if column in curve}
    levels = ", ".join(f"{name} {point.snr_db:.1f} dB" for name, point in points.items())
    node = next(iter(points.values())).node
    return tag("rect", tag("title", f"{node}: {levels}"), x=column, width=1, height="100%")


def _mark(number: int, share: float, snr_db: float) -> Markup:
    x, y = f"{share:.2%}", _y(snr_db)
    return tag("g", tag("circle", cx=x, cy=y, r=8), tag("text", number, x=x, y=y, dy=4), class_="mark")


def _y(snr_db: float) -> str:
    level = _LOWEST_DB if math.isnan(snr_db) else min(max(snr_db, _LOWEST_DB), _HIGHEST_DB)
    return f"{_TOP + _HEIGHT * (_HIGHEST_DB - level) / (_HIGHEST_DB - _LOWEST_DB):.1f}"
