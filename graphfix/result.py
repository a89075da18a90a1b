"""What a run gives back."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from graphfix import explore
from graphfix.errors import InputError
from graphfix.files.load import load
from graphfix.files.model import Model
from graphfix.files.parts import part_paths
from graphfix.files.save import check_destination, staging
from graphfix.reports.findings import Comparison, Findings, basis, counted
from graphfix.reports.records import Blocker, MixedScale, PortChange, Rewrite, Step, Undone, VendorVerdict
from graphfix.targets.profile import Target
from graphfix.verify.models import compare_with
from graphfix.verify.reference import Reference


@dataclass(repr=False)
class Result(Findings):
    target: Target
    passes: list[Step]
    rewrites: list[Rewrite]
    undone: list[Undone]
    blockers: list[Blocker]
    ports: list[PortChange]
    comparison: Comparison
    """The finished model against the original."""
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    mixed_scales: list[MixedScale]
    notes: list[str]
    parts: dict[str, Model]
    """Under "npu", and for a split also "pre" and "post", in the order in which they run."""
    reference: Reference
    written: list[Path] = field(default_factory=list)
    vendors: list[VendorVerdict] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    """What each toolchain printed."""

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The rewritten model. Of a split, the NPU's part."""
        return self.parts["npu"].whole()

    @cached_property
    def pre(self) -> onnx.ModelProto | None:
        return self.parts["pre"].whole() if "pre" in self.parts else None

    @cached_property
    def post(self) -> onnx.ModelProto | None:
        return self.parts["post"].whole() if "post" in self.parts else None

    @property
    def verified(self) -> bool:
        return self.comparison.equivalent

    @property
    def ready(self) -> bool:
        """Verified equivalent, with nothing left that the target refuses."""
        return self.verified and not self.blockers and all(vendor.verdict == "ok" for vendor in self.vendors)

    @property
    def verdict(self) -> str:
        if not self.verified:
            return f"Not verified. {self.comparison.verdict}"
        if self.blockers:
            return (
                f"Not ready for {self.target.name}: equivalent, but with {counted(len(self.blockers), 'blocker')} left."
            )
        if not self.ready:
            return f"Not ready for {self.target.name}: equivalent, but the vendor's toolchain fails on it."
        grounds = "The vendor's toolchain agrees. No board has run it." if self.vendors else basis(self.target)
        return f"Ready for {self.target.name}, and verified equivalent. {grounds}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, once the written file has been verified. Until then, nothing at `path` changes."""
        self.write(Path(path).expanduser())
        if not self.verified:
            raise InputError(f"{path} was not written. {self.comparison.verdict}")

    def write(self, path: Path) -> None:
        """Like `save`, but a failed verification shows only in the verdict."""
        paths = part_paths(path)
        for file in paths.values():
            check_destination(file, self.reference.model.files)
        with staging(path) as stage:
            for file in paths.values():
                stage.supersede(file.name, sparing=self.reference.model.files)
            saved = [load(stage.write_model(model, paths[role].name)) for role, model in self.parts.items()]
            self.comparison = compare_with(self.reference, saved, every_rewrite_checked=True)
            del saved  # Windows moves no file that is open
            if self.verified:
                stage.commit()
                self.written = [path, *(paths[role] for role in self.parts if role != "npu")]

    def netron(self, original: bool = False, browse: bool = True) -> str:
        """Opens the rewritten model, or the original, in Netron, and returns the address."""
        return explore.netron(self.reference.model if original else self.parts["npu"], browse)

    def facts(self) -> dict[str, Any]:
        listed = (
            "passes",
            "undone",
            "blockers",
            "ports",
            "operators_before",
            "operators_after",
            "mixed_scales",
            "vendors",
            "notes",
            "written",
        )
        return {
            "kind": "run",
            "target": self.target.name,
            "evidence": self.target.evidence,
            "ready": self.ready,
            "verified": self.verified,
            "opset": self.parts["npu"].opset,
            "parts": {role: len(model.skeleton.graph.node) for role, model in self.parts.items()},
            "comparison": self.comparison.facts(),
            **{name: getattr(self, name) for name in listed},
        }
