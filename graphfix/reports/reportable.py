"""Lets findings show and save themselves."""

import json
import os
from pathlib import Path
from typing import Any

from graphfix.errors import InputError
from graphfix.files.save import staging
from graphfix.records.findings import Findings
from graphfix.reports import json_report


class Reportable(Findings):
    def report(self) -> dict[str, Any]:
        """The contents of the JSON report."""
        return json_report.report(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as one self-contained HTML page, by the name's ending."""
        path = report_path(path)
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


def report_path(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".html"):
        raise InputError(f"The report's name must end in .json or .html, and {path} does not.")
    return path
