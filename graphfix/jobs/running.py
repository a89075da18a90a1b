"""A run: draft, verify the whole, write, and ask the vendor."""

from pathlib import Path

from graphfix.files.model import Model
from graphfix.jobs.blame import MOST_DRAFTS, Blame
from graphfix.jobs.drafting import Draft, draft
from graphfix.jobs.request import Request
from graphfix.records import findings
from graphfix.results import Comparison, Result, save_verified
from graphfix.vendors.trial import Trials, try_toolchains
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

    trials = Trials()
    if request.toolchains and comparison.equivalent and not drafted.blockers:
        trials = try_toolchains(
            request.toolchains,
            request.target,
            drafted.parts,
            drafted.reference.samples,
            drafted.origins,
            request.output,
            request.binary,
            request.progress,
        )
    elif request.toolchains:
        notes.append("The vendor's toolchain was not asked, as the result is not ready.")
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
        vendors=trials.verdicts,
        notes=[*drafted.notes, *notes],
        written=[*written, *trials.written],
        parts=drafted.parts,
        reference=drafted.reference,
        logs=trials.logs,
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
