"""Measures what a target's 8 bits do to the NPU's part, and fits it to them: exactly, and if allowed, inexactly."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.ir.node import Node
from graphfix.jobs.request import Request
from graphfix.jobs.splitting import plan_split
from graphfix.quantize.budget import Budget
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.gauge import Gauge, snr_db
from graphfix.quantize.inexact.steps import FEWEST_SAMPLES, Refinement
from graphfix.quantize.planner import equalization
from graphfix.quantize.tails import tails
from graphfix.records.blockers import Blocker
from graphfix.records.quantization import Estimate, Quantization
from graphfix.rewrite.equalization import Equalization
from graphfix.rewrite.fixpoint import run_to_fixpoint, sweep_with_bodies
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.rewriter import Rewriter
from graphfix.split.parts import restated_parts

_QUANTIZED_OPS = {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "QuantizeLinear"}
_FEW_SAMPLES = 20
_BY_CHANCE_DB = 0.5


@dataclass(frozen=True)
class Unmeasured:
    how_to_check: str


@dataclass(frozen=True)
class Measured:
    record: Quantization
    gauge: Gauge
    advice: list[str]
    backfired: bool
    """Whether the passes for 8 bits left the model worse than they found it."""

    def advised(self, record: Quantization) -> Quantization:
        return replace(record, advice=self.advice) if record.ruined else record


@contextmanager
def _quiet_numpy() -> Iterator[None]:
    """Its threads spin while they wait, and would take the cores from onnxruntime's. A model's values may overflow."""
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        yield


def fit_exactly(
    request: Request,
    rewriter: Rewriter,
    samples: Sequence[Sample],
    blockers: Sequence[Blocker],
    mixing: Collection[Node],
    user_ops: Mapping[str, str],
) -> Measured | Unmeasured:
    graph = rewriter.graph
    if request.half or not request.target.quantizes:
        return Unmeasured("")
    if not request.samples:
        return Unmeasured("Give real inputs with --inputs to check them.")
    if blockers:
        return Unmeasured("They are once no blocker is left.")
    if any(node.op in _QUANTIZED_OPS and node.role == "npu" for node in graph.nodes):
        return Unmeasured("The model has its own quantization. --quantize replaces that, and checks the result.")
    with _quiet_numpy():
        try:
            gauge = Gauge(graph, request.target.arithmetic, samples, user_ops, request.progress)
            calibration = gauge.calibrate()
            before = gauge.estimate(calibration)
        except Unrunnable as cause:
            return Unmeasured(f"onnxruntime cannot simulate them. {cause}")
        advice = _advice(request, rewriter, mixing)
        changed = _run_passes(request, rewriter, gauge, calibration, before)
        after = None if changed is calibration else gauge.estimate(changed)
    backfired = after is not None and (
        snr_db(after.outputs) < snr_db(before.outputs) - _BY_CHANCE_DB
        or any(rewriter.target.refuses(node) for node in changed.network.npu.nodes)
    )
    return Measured(Quantization(before, after, required=request.quantize), gauge, advice, backfired)


def _run_passes(
    request: Request, rewriter: Rewriter, gauge: Gauge, calibration: Calibration, before: Estimate
) -> Calibration:
    """Returns the calibration of the graph that they leave."""
    # What the new nodes need is still done, but tuning would fold the scales away again.
    tidying = [step for step in request.passes if not step.optional]
    first, budget = calibration, Budget.of(calibration.network, request.target.tuning, before)
    for step in (step for step in request.passes if step.for_8_bits):
        if step.rescues and not (before.ruined and (calibration is first or gauge.is_ruined(calibration))):
            continue
        edits = rewriter.edit_count
        if step.plan == "tails":
            rewriter.equalization = tails(calibration, budget)
        elif step.plan == "scales":
            refined = request.quantize and len(gauge.samples) >= FEWEST_SAMPLES
            rewriter.equalization = equalization(calibration, budget, refined)
        rewriter.sweep(step)
        rewriter.equalization = Equalization()
        if rewriter.edit_count != edits:
            run_to_fixpoint(rewriter, tidying)
            calibration = gauge.calibrate()
    return calibration


@_quiet_numpy()
def fit_inexactly(
    request: Request, measured: Measured, roles: Iterable[str]
) -> tuple[Quantization, dict[str, Model] | None]:
    """Also returns the new parts, if a step was kept."""
    gauge, record = measured.gauge, measured.record
    if len(gauge.samples) < FEWEST_SAMPLES:
        return record, None
    graph = gauge.graph
    sweep_with_bodies(_checking_rewriter(request, gauge), UPGRADE)  # the graph is now in the opsets of its files
    refinement = Refinement(gauge, gauge.calibrate())
    refinement.run()
    record = replace(record, steps=refinement.steps)
    if not record.inexact:
        return record, None
    calibration, held_out = refinement.calibration, refinement.held_out
    record = replace(
        record,
        after=gauge.estimate(calibration, held_out),
        float_outputs=gauge.losses(calibration.network.values, held_out, "running in float"),
    )
    graph.remove_unused(graph.nodes)
    graph.sort()
    return record, restated_parts(_checking_rewriter(request, gauge), roles)


def _checking_rewriter(request: Request, gauge: Gauge) -> Rewriter:
    rewriter = Rewriter(gauge.graph, request.target)
    rewriter.check_on(gauge.samples, [0], are_real=False)
    return rewriter


def _advice(request: Request, rewriter: Rewriter, mixing: Collection[Node]) -> list[str]:
    """The ways out, should 8 bits ruin the model."""
    if mixing and not request.split and plan_split(rewriter, mixing, ()).pays:
        return ["Add --split, which leaves to the host the steps whose values do not fit one scale."]
    advice = []
    if len(request.samples) < _FEW_SAMPLES:
        advice.append(f"Give at least {_FEW_SAMPLES} samples, as fewer leave each channel's range in doubt.")
    if request.target.half_precision:
        return [*advice, "With --half in place of --quantize, the NPU computes in half precision, more slowly."]
    advice.append("If those layers come last, end the NPU's part before them with --cut-at.")
    return [*advice, "The vendor's quantizer can also give them 16 bits, which is slower."]
