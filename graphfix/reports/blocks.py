"""The tables and lists that a page's sections are made of."""

from collections.abc import Iterable, Sequence

from graphfix.reports.markup import Content, Markup, tag

MOST_NAMES = 200


def names(listed: Sequence[str]) -> Markup:
    more = f" and {len(listed) - MOST_NAMES} more" if len(listed) > MOST_NAMES else ""
    return tag("p", tag("code", ", ".join(listed[:MOST_NAMES])), more, class_="quiet")


def side_by_side(*columns: Content) -> Markup:
    return tag("div", (tag("div", column) for column in columns), class_="columns")


def table(title: str, headings: Sequence[str], rows: Sequence[Iterable[Content]], numbers: bool = True) -> Content:
    def row(cell: str, values: Iterable[Content]) -> Markup:
        label, *others = values
        return tag("tr", tag(cell, label), (tag(cell, value, class_="number" if numbers else "") for value in others))

    if not rows:
        return None
    grid = tag("table", row("th", headings), (row("td", values) for values in rows))
    return [tag("h3", title), tag("div", grid, class_="scrolls")]
