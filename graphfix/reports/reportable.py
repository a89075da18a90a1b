"""Lets findings show and save themselves."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from graphfix.errors import InputError
from graphfix.files.destinations import PathLike, check_destinations, destination
from graphfix.files.save import staging
from graphfix.records.findings import Findings
from graphfix.reports import json_report


class Reportable(Findings):
    @cached_property
    def _spared(self) -> list[Path]:
        return []

    def sparing(self, files: Iterable[Path]) -> Self:
        """Keeps `save_report` from replacing these files."""
        self._spared.extend(file.absolute() for file in files)
        return self

    def report(self) -> dict[str, Any]:
        """The contents of the JSON report."""
        return json_report.report(self)

    def save_report(self, path: PathLike) -> None:
        """As JSON or as one self-contained HTML page, by the name's ending."""
        path = report_path(path)
        check_destinations([path], self._spared)
        if path.suffix.lower() == ".html":
            from graphfix.reports.page import document  # only a page needs Graphviz

            text = document(self)
        else:
            text = json.dumps(self.report(), indent=2) + "\n"
        with staging(path) as stage:
            (stage.folder / path.name).write_text(text, encoding="utf-8")
            stage.commit()

    def _repr_html_(self) -> str:
        from graphfix.reports.page import fragment

        return fragment(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.verdict}>"


def report_path(path: PathLike) -> Path:
    path = destination(path)
    if path.suffix.lower() not in (".json", ".html"):
        raise InputError(f"The report's name must end in .json or .html, and {path} does not.")
    return path
