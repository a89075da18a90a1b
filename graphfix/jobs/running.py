"""A run: draft, verify the whole, write, and ask the vendor."""

from pathlib import Path

from graphfix.files.model import Model
from graphfix.jobs.blame import MOST_DRAFTS, Blame
from graphfix.jobs.delivering import Delivery, deliver, withheld
from graphfix.jobs.drafting import Draft, draft
from graphfix.jobs.request import Request
from graphfix.records import findings
from graphfix.results import Comparison, Result, save_verified
from graphfix.verify.models import compare_with


def run(request: Request) -> Result:
    drafted, blame = draft(request), Blame(request)
    comparison, written = _verify(drafted, request)
    drafts, notes = 1, []
    while comparison.sample is not None:
        if drafts == MOST_DRAFTS:
            notes.append(f"The search for the rewrites at fault was given up after {MOST_DRAFTS} drafts.")
            break
        redrafted = blame.redraft(drafted, comparison.sample)
        if redrafted is None:
            notes.append("No rewrite is at fault: the result differs without any of them too.")
            break
        drafted, drafts = redrafted, drafts + 1
        comparison, written = _verify(drafted, request)

    delivery = Delivery()
    if comparison.equivalent and not drafted.blockers:
        delivery = deliver(request, drafted.parts, drafted.reference, drafted.origins)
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
        part_sizes={role: _size(part) for role, part in drafted.parts.items()},
        vendors=delivery.verdicts,
        notes=[*drafted.notes, *notes, *delivery.notes],
        written=[*written, *delivery.written],
        parts=drafted.parts,
        reference=drafted.reference,
        logs=delivery.logs,
    )


def _verify(drafted: Draft, request: Request) -> tuple[findings.Comparison, list[Path]]:
    """With an output, it is the saved files that are compared. Also returns those that were put in place."""
    if request.output:
        return save_verified(drafted.parts, drafted.reference, request.output, request.progress)
    parts = list(drafted.parts.values())
    return compare_with(drafted.reference, parts, every_rewrite_checked=True, progress=request.progress), []


def _size(part: Model) -> findings.PartSize:
    graph = part.skeleton.graph
    return findings.PartSize(len(graph.node), len(graph.input), len(graph.output))
