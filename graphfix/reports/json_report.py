"""Findings as the JSON report, whose format users store."""

import math
from dataclasses import fields, is_dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.records.findings import Check, Comparison, Drawing, Findings, Run, Summary
from graphfix.records.quantization import Quantization

FORMAT = 1


def report(findings: Findings) -> dict[str, Any]:
    return {"format": FORMAT, "verdict": findings.verdict, **_jsonable(_facts(findings))}


@singledispatch
def _facts(findings: Findings) -> dict[str, Any]:
    raise NotImplementedError


@_facts.register
def _run(run: Run) -> dict[str, Any]:
    return {
        "kind": "run",
        "target": run.target.name,
        "evidence": run.target.evidence,
        "ready": run.ready,
        "verified": run.verified,
        "equivalent": run.equivalent,
        "dequantized": run.dequantized,
        "opset": run.opset,
        "parts": {role: size.nodes for role, size in run.part_sizes.items()},
        "split": run.split,
        "comparison": _facts(run.comparison),
        "passes": run.passes,
        "undone": run.undone,
        "blockers": run.blockers,
        "ports": run.ports,
        "operators_before": run.operators_before,
        "operators_after": run.operators_after,
        "mixed_scales": run.mixed_scales,
        "quantization": _quantization(run.quantization),
        "vendors": run.vendors,
        "notes": run.notes,
        "written": run.written,
    }


@_facts.register
def _check(check: Check) -> dict[str, Any]:
    return {
        "kind": "check",
        "target": check.target.name,
        "ready": check.ready,
        "blockers": check.blockers,
        "mixed_scales": check.mixed_scales,
        "quantization": _quantization(check.quantization),
        "notes": check.notes,
    }


@_facts.register
def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {"kind": "compare", "equivalent": comparison.equivalent, **_fields(comparison)}


@_facts.register
def _summary(summary: Summary) -> dict[str, Any]:
    return {"kind": "summary", **_fields(summary)}


@_facts.register
def _drawing(drawing: Drawing) -> dict[str, Any]:
    return {"kind": "drawing", **_fields(drawing)}


def _quantization(found: Quantization | None) -> dict[str, Any] | None:
    return {"ruined": found.ruined, "inexact": found.inexact, **_fields(found)} if found else None


def _fields(record: Any) -> dict[str, Any]:
    return {entry.name: getattr(record, entry.name) for entry in fields(record)}


def _jsonable(value: Any) -> Any:
    if is_dataclass(value):
        value = _fields(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
