"""What a run gives back."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from graphfix.errors import InputError
from graphfix.files.load import load
from graphfix.files.model import Model
from graphfix.files.save import staging
from graphfix.reports.findings import Comparison, Findings, basis, counted
from graphfix.reports.records import Blocker, PortChange, Step, Undone
from graphfix.targets.profile import Target
from graphfix.verify.models import compare_with
from graphfix.verify.reference import Reference


@dataclass(repr=False)
class Result(Findings):
    target: Target
    passes: list[Step]
    undone: list[Undone]
    blockers: list[Blocker]
    ports: list[PortChange]
    comparison: Comparison
    """The finished model against the original."""
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    notes: list[str]
    rewritten: Model
    reference: Reference
    written: list[Path] = field(default_factory=list)

    @cached_property
    def model(self) -> onnx.ModelProto:
        return self.rewritten.whole()

    @property
    def verified(self) -> bool:
        return self.comparison.equivalent

    @property
    def ready(self) -> bool:
        """Verified equivalent, with nothing left that the target refuses."""
        return self.verified and not self.blockers

    @property
    def verdict(self) -> str:
        if not self.verified:
            return f"Not verified. {self.comparison.verdict}"
        if self.blockers:
            return (
                f"Not ready for {self.target.name}: equivalent, but with {counted(len(self.blockers), 'blocker')} left."
            )
        return f"Ready for {self.target.name}, and verified equivalent. {basis(self.target)}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, once the written file has been verified. Until then, nothing at `path` changes."""
        self.write(Path(path).expanduser())
        if not self.verified:
            raise InputError(f"{path} was not written. {self.comparison.verdict}")

    def write(self, path: Path) -> None:
        with staging(path) as stage:
            self.comparison = compare_with(
                self.reference, load(stage.write_model(self.rewritten, path.name)), every_rewrite_checked=True
            )
            if self.verified:
                stage.commit()
                self.written = [path]

    def facts(self) -> dict[str, Any]:
        listed = ("passes", "undone", "blockers", "ports", "operators_before", "operators_after", "notes", "written")
        return {
            "kind": "run",
            "target": self.target.name,
            "evidence": self.target.evidence,
            "ready": self.ready,
            "verified": self.verified,
            "opset": self.rewritten.opset,
            "comparison": self.comparison.facts(),
            **{name: getattr(self, name) for name in listed},
        }
