"""What `run`, `check` and `compare` return."""

import json
import math
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from graphfix.errors import InputError
from graphfix.files.save import staging
from graphfix.reports.records import Blocker, Difference, MixedScale, OutputError
from graphfix.targets.profile import EVIDENCE, Target

REPORT_FORMAT = 1


class Findings:
    @property
    def verdict(self) -> str:
        """One sentence."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        raise NotImplementedError

    def report(self) -> dict[str, Any]:
        """The contents of the JSON report."""
        return {"format": REPORT_FORMAT, "verdict": self.verdict, **_jsonable(self.facts())}

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as one self-contained HTML page, by the name's ending."""
        path = report_path(path)
        if path.suffix.lower() == ".html":
            from graphfix.reports.page import document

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


@dataclass(repr=False)
class Comparison(Findings):
    outputs: list[OutputError] = field(default_factory=list)
    first_difference: Difference | None = None
    obstacle: str = ""
    """Why the two could not be compared."""
    notes: list[str] = field(default_factory=list)

    @property
    def equivalent(self) -> bool:
        within = all(output.error <= output.tolerance for output in self.outputs)
        return within and not self.obstacle and not self.first_difference

    @property
    def verdict(self) -> str:
        if self.obstacle:
            return f"Equivalence could not be established: {self.obstacle}"
        worst = max(self.outputs, key=lambda output: output.error / output.tolerance)
        if self.equivalent:
            return f"Equivalent: the largest error is {worst.error:.2g}, and the tolerance is {worst.tolerance:g}."
        at = self.first_difference
        where = f"first at {at.tensor!r}, from {at.op} node {at.node!r}" if at else f"at output {worst.name!r}"
        return f"Not equivalent: they differ {where}."

    def facts(self) -> dict[str, Any]:
        return {"kind": "compare", "equivalent": self.equivalent, **asdict(self)}


@dataclass(repr=False)
class Check(Findings):
    target: Target
    blockers: list[Blocker]
    mixed_scales: list[MixedScale]

    @property
    def ready(self) -> bool:
        return not self.blockers

    @property
    def fixable(self) -> bool:
        """Whether a pass removes every blocker."""
        return all(blocker.fixed_by for blocker in self.blockers)

    @property
    def verdict(self) -> str:
        if self.ready:
            return f"Ready for {self.target.name} as it is. {basis(self.target)}"
        lasting = sum(not blocker.fixed_by for blocker in self.blockers)
        outlook = f"No pass fixes {lasting} of them." if lasting else "A run fixes them all."
        return f"Not ready for {self.target.name}: {counted(len(self.blockers), 'blocker')}. {outlook}"

    def facts(self) -> dict[str, Any]:
        return {
            "kind": "check",
            "target": self.target.name,
            "ready": self.ready,
            "blockers": self.blockers,
            "mixed_scales": self.mixed_scales,
        }


def report_path(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".html"):
        raise InputError(f"The report's name must end in .json or .html, and {path} does not.")
    return path


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def basis(target: Target) -> str:
    return f"The profile rests on {EVIDENCE[target.evidence]}."


def _jsonable(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        value = {entry.name: getattr(value, entry.name) for entry in fields(value)}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
