"""Rewrites ONNX models into forms that an NPU's toolchain takes, and verifies every rewrite."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# onnxruntime's own builds would report to Microsoft on each model that they load. It reads this when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from graphfix.api import check as check
    from graphfix.api import compare as compare
    from graphfix.api import run as run
    from graphfix.errors import Declined as Declined
    from graphfix.errors import InputError as InputError
    from graphfix.explore import draw as draw
    from graphfix.explore import netron as netron
    from graphfix.explore import summary as summary
    from graphfix.ir.bounds import bounds as bounds
    from graphfix.ir.bounds import fits as fits
    from graphfix.ir.layers import Layer as Layer
    from graphfix.ir.node import Node as Node
    from graphfix.ir.tensor import Tensor as Tensor
    from graphfix.results import Check as Check
    from graphfix.results import Comparison as Comparison
    from graphfix.results import Result as Result
    from graphfix.rewrite.builder import Builder as Builder
    from graphfix.rewrite.pipeline import list_passes as list_passes
    from graphfix.rewrite.rule import Outcome as Outcome
    from graphfix.rewrite.rule import Pass as Pass
    from graphfix.rewrite.rule import Rule as Rule
    from graphfix.rewrite.rule import rule as rule
    from graphfix.split.chain import Chain as Chain
    from graphfix.stepper import Stepper as Stepper
    from graphfix.targets.loader import list_targets as list_targets
    from graphfix.targets.loader import load_target as load_target
    from graphfix.targets.profile import Target as Target
    from graphfix.verify.statistics import Statistics as Statistics

# Imported on first use, so that `graphfix --help` loads neither onnx nor onnxruntime.
_MODULES = {
    "api": ("check", "compare", "run"),
    "errors": ("Declined", "InputError"),
    "explore": ("draw", "netron", "summary"),
    "ir.bounds": ("bounds", "fits"),
    "rewrite.builder": ("Builder",),
    "ir.layers": ("Layer",),
    "ir.node": ("Node",),
    "ir.tensor": ("Tensor",),
    "results": ("Check", "Comparison", "Result"),
    "rewrite.pipeline": ("list_passes",),
    "rewrite.rule": ("Outcome", "Pass", "Rule", "rule"),
    "split.chain": ("Chain",),
    "stepper": ("Stepper",),
    "targets.loader": ("list_targets", "load_target"),
    "targets.profile": ("Target",),
    "verify.statistics": ("Statistics",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'graphfix' has no attribute {name!r}")
        return getattr(import_module(f"graphfix.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
