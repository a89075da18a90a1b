"""What `run`, `check` and `compare` give back."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from graphfix import explore
from graphfix.errors import InputError
from graphfix.files.destinations import destination
from graphfix.files.model import Model
from graphfix.files.parts import staged_parts
from graphfix.ir.seeds import seeded
from graphfix.records import findings
from graphfix.reports.reportable import Reportable
from graphfix.targets.profile import Target
from graphfix.verify.models import compare_with
from graphfix.verify.reference import Reference, Subject
from graphfix.verify.tolerance import EXACT, Gap


class Comparison(Reportable, findings.Comparison):
    """Whether two models compute the same outputs."""


class Check(Reportable, findings.Check):
    """What a target refuses in a model."""

    target: Target


@dataclass(frozen=True, repr=False)
class Result(Reportable, findings.Run):
    """A rewritten model, and what was found on the way."""

    target: Target
    comparison: Comparison
    parts: dict[str, Model]
    """Under "npu", and for a split also "pre" and "post", in the order in which they run."""
    reference: Reference
    logs: dict[str, str]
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, once the written file has been verified. Until then, nothing at `path` changes."""
        if self.inexact:
            self.sparing(save_unchanged(self.parts, self.reference, destination(path)))
            return
        comparison, written = save_verified(self.parts, self.reference, destination(path))
        if not written:
            raise InputError(f"{path} was not written. {comparison.verdict}")
        self.sparing(written)

    def netron(self, original: bool = False, browse: bool = True) -> str:
        """Opens the rewritten model, or the original, in Netron, and returns the address."""
        return explore.netron(self.reference.model if original else self.parts["npu"], browse)


def save_verified(
    parts: dict[str, Model], reference: Reference, path: Path, progress: Callable[[str], None] = lambda _: None
) -> tuple[findings.Comparison, list[Path]]:
    """Compares the files as they were written, and puts them in place only if they pass. Returns those too."""
    with staged_parts(parts, path, reference.model.files) as staged:
        comparison = compare_with(reference, staged.load(), every_rewrite_checked=True, progress=progress)
        return comparison, staged.commit() if comparison.equivalent else []


def save_unchanged(parts: dict[str, Model], reference: Reference, path: Path) -> list[Path]:
    """For parts that have been judged already. The files go in place only if they give the very same outputs."""
    sample = reference.samples[0]
    expected = Subject(seeded(list(parts.values()), like=reference.model), reference.shapes).run(sample)
    with staged_parts(parts, path, reference.model.files) as staged:
        actual = Subject(seeded(staged.load(), like=reference.model), reference.shapes, as_it_stands=True).run(sample)
        if not all(Gap(value, actual[name], EXACT).closed for name, value in expected.items()):
            raise InputError(f"{path} was not written, as the file does not give the model's outputs.")
        return staged.commit()
