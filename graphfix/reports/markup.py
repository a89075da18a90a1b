"""HTML in which every string is text unless it was built here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from graphfix.errors import printable


class Markup(str):
    __slots__ = ()


Content: TypeAlias = "str | float | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """`class_` stands for class, and other underscores for hyphens."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{_render(children)}</{name}>")


def _render(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str | int | float):
        return escape(printable(str(content)))
    return "".join(map(_render, content or ()))
