"""The terminal, and a progress bar on it."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphfix.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

_COUNT = re.compile(r" (\d+) of (\d+)$")


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, highlight=False)


@contextmanager
def progress_bar() -> Iterator[Callable[[str], None]]:
    """Shows the step at hand. If its text ends in "3 of 50", the bar fills, and otherwise it pulses."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console(stderr=True), transient=True) as display:
        display.add_task("loading", total=None)
        (task,) = display.tasks

        def show(step: str) -> None:
            # One task for the whole run keeps its clock going, and `update` could not take its total away again.
            count = _COUNT.search(step)
            task.description = printable(step)
            task.completed, task.total = (int(count[1]) - 1, int(count[2])) if count else (0, None)

        yield show
