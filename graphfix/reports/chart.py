"""Charts the signal-to-noise ratio along a network as SVG. The plot stretches to the page, and its text does not."""

import math
from collections.abc import Iterable, Mapping, Sequence

from graphfix.records.quantization import CurvePoint
from graphfix.reports.markup import Content, Markup, tag

_LOWEST_DB, _HIGHEST_DB, _TICK_DB = -10, 50, 10
_HEIGHT, _TOP = 180, 10
_MOST_POINTS = 300
_BADGE = 8
_NEAR = 0.045
"""The share of the width that a badge takes on a phone."""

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
    spots = {
        number: ((columns[node] + 0.5) / width, _y(first[columns[node]].snr_db))
        for number, node in enumerate(marked, 1)
        if node in columns
    }
    picture = tag(
        "svg",
        _axes(),
        plot,
        _marks(spots),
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


def _marks(spots: Mapping[int, tuple[float, float]]) -> Content:
    """A number that would hide another moves up or down, on a stem to its spot."""
    taken: list[tuple[float, float]] = []
    stems, badges = [], []
    for number, (share, y) in spots.items():
        near = [height for other, height in taken if abs(other - share) < _NEAR]
        heights = sorted(range(_TOP, _TOP + _HEIGHT), key=lambda height: abs(height - y))
        free = next((height for height in heights if all(abs(height - other) > 2 * _BADGE for other in near)), y)
        taken.append((share, free))
        x = f"{share:.2%}"
        stems.append(tag("line", x1=x, x2=x, y1=y, y2=free))
        badges += [tag("circle", cx=x, cy=free, r=_BADGE), tag("text", number, x=x, y=free, dy=4)]
    return tag("g", stems, badges, class_="mark")


def _y(snr_db: float) -> float:
    level = _LOWEST_DB if math.isnan(snr_db) else min(max(snr_db, _LOWEST_DB), _HIGHEST_DB)
    return round(_TOP + _HEIGHT * (_HIGHEST_DB - float(level)) / (_HIGHEST_DB - _LOWEST_DB), 1)
