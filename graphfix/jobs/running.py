"""A run: draft, verify the whole, refine for 8 bits, write, and ask the vendor."""

from dataclasses import replace
from pathlib import Path

from graphfix.files.model import Model
from graphfix.jobs.blame import MOST_DRAFTS, Blame
from graphfix.jobs.delivering import Delivery, deliver, withheld
from graphfix.jobs.drafting import Draft, draft
from graphfix.jobs.quantizing import Measured, Unmeasured, fit_inexactly
from graphfix.jobs.request import Request
from graphfix.records import findings
from graphfix.results import Comparison, Result, save_unchanged, save_verified
from graphfix.verify.models import compare_with

_BACKFIRED = "The passes for 8 bits did not help this model, and were left out."


def run(request: Request) -> Result:
    drafted, notes = draft(request), []
    if isinstance(drafted.eight_bits, Measured) and drafted.eight_bits.backfired:
        request = replace(request, passes=[step for step in request.passes if not step.for_8_bits])
        drafted, notes = draft(request, drafted.reference), [_BACKFIRED]
    # Inexact steps may yet change the model, so it is saved after them.
    output = None if request.quantize else request.output
    drafted, comparison, written = _verify_or_redraft(drafted, request, output, notes)

    parts, quantization, how_to_check = drafted.parts, None, ""
    if isinstance(measured := drafted.eight_bits, Unmeasured):
        how_to_check = measured.how_to_check
    elif request.quantize and comparison.equivalent:
        quantization, refined = fit_inexactly(request, measured, parts)
        quantization, parts = measured.advised(quantization), refined or parts
    else:
        quantization = measured.advised(measured.record)
    if request.quantize and request.output and comparison.equivalent:
        written = save_unchanged(parts, drafted.reference, request.output)

    delivery = Delivery()
    is_ruined = quantization is not None and quantization.required and quantization.ruined
    if comparison.equivalent and not drafted.blockers and not is_ruined:
        delivery = deliver(request, parts, drafted.reference, drafted.origins)
    else:
        notes += withheld(request)
    return Result(
        target=request.target,
        opset=drafted.parts["npu"].opset,
        passes=drafted.passes,
        rewrites=drafted.rewrites,
        undone=drafted.undone,
        blockers=drafted.blockers,
        ports=drafted.ports,
        comparison=Comparison(**vars(comparison)),
        operators_before=drafted.operators_before,
        operators_after=drafted.operators_after,
        mixed_scales=drafted.mixed_scales,
        part_sizes={role: _size(part) for role, part in parts.items()},
        vendors=delivery.verdicts,
        notes=[*drafted.notes, *notes, *delivery.notes],
        written=[*written, *delivery.written],
        split=drafted.split,
        quantization=quantization,
        how_to_check=how_to_check,
        parts=parts,
        reference=drafted.reference,
        logs=delivery.logs,
    )


def _verify_or_redraft(
    drafted: Draft, request: Request, output: Path | None, notes: list[str]
) -> tuple[Draft, findings.Comparison, list[Path]]:
    blame, drafts = Blame(request), 1
    comparison, written = _verify(drafted, request, output)
    while comparison.sample is not None:
        if drafts == MOST_DRAFTS:
            notes.append(f"The search for the rewrites at fault was given up after {MOST_DRAFTS} drafts.")
            break
        redrafted = blame.redraft(drafted, comparison.sample)
        if redrafted is None:
            notes.append("No rewrite is at fault: the result differs without any of them too.")
            break
        drafted, drafts = redrafted, drafts + 1
        comparison, written = _verify(drafted, request, output)
    return drafted, comparison, written


def _verify(drafted: Draft, request: Request, output: Path | None) -> tuple[findings.Comparison, list[Path]]:
    """With an output, it is the saved files that are compared. Also returns those that were put in place."""
    if output:
        return save_verified(drafted.parts, drafted.reference, output, request.progress)
    parts = list(drafted.parts.values())
    return compare_with(drafted.reference, parts, every_rewrite_checked=True, progress=request.progress), []


def _size(part: Model) -> findings.PartSize:
    graph = part.skeleton.graph
    return findings.PartSize(len(graph.node), len(graph.input), len(graph.output))
