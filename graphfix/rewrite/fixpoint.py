"""Decides which pass sweeps next, in the graph and in its bodies, until none finds work."""

from collections.abc import Sequence

from graphfix.ir.infer import infer
from graphfix.ir.node import Body
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass

MOST_RESTARTS = 500


def repair(rewriter: Rewriter, passes: Sequence[Pass]) -> list[str]:
    """Repairs nodes that are not valid ONNX, so that there is an original to run. Returns their names."""
    graph = rewriter.graph
    for step in passes:
        repairs = [rule for rule in step.rules if rule.fixes == "invalid"]
        if repairs and any(node.invalid for node in graph.nodes):
            rewriter.sweep(Pass(step.name, repairs))
    return list(dict.fromkeys(node.origin for node in graph.nodes if node.lineage))


def run_to_fixpoint(rewriter: Rewriter, passes: Sequence[Pass]) -> None:
    graph = rewriter.graph
    rewriter.journal.removed("dead nodes", graph.remove_unused(graph.nodes))
    graph.sort()
    passes = [step for step in passes if not step.for_8_bits]
    # Passes that read any opset go first, as the nodes that they remove need no upgrade.
    early = [step for step in passes if step.any_opset]
    ordered = [*early, UPGRADE, *(step for step in passes if step not in early)]
    _exact_forms_first(rewriter, ordered)
    # Bodies come last, as most are gone by then, and all that can be known of what they capture is known.
    done: set[Body] = set()
    while node := next((node for node in graph.nodes if not done.issuperset(node.bodies)), None):
        done.update(node.bodies)
        for body in node.bodies:
            with rewriter.inside(node, body) as inner:
                run_to_fixpoint(inner, passes)
        infer(node)
        if any(reader.stale for reader in node.readers):
            _exact_forms_first(rewriter, ordered)


def sweep_with_bodies(rewriter: Rewriter, step: Pass) -> None:
    rewriter.sweep(step)
    for node in rewriter.graph.nodes:
        for body in node.bodies:
            with rewriter.inside(node, body) as inner:
                sweep_with_bodies(inner, step)


def _exact_forms_first(rewriter: Rewriter, passes: Sequence[Pass]) -> None:
    _iterate(rewriter, passes)
    if rewriter.acceptance.postponed:
        rewriter.acceptance.last_resort = True
        _iterate(rewriter, passes)


def _iterate(rewriter: Rewriter, passes: Sequence[Pass]) -> None:
    """Runs each pass once all earlier ones are out of work.

    After its first sweep, a pass looks only near the edits since. A whole round confirms the end.
    """
    restarts = 0
    while restarts < MOST_RESTARTS:
        index, start, swept_at = 0, rewriter.edit_count, dict.fromkeys(passes, 0)
        rewriter.forget_refusals()
        while index < len(passes):
            step, edits = passes[index], rewriter.edit_count
            rewriter.sweep(step, swept_at[step])
            swept_at[step] = edits + 1
            index += 1
            if rewriter.edit_count != edits and restarts < MOST_RESTARTS:
                index, restarts = 0, restarts + 1
        if rewriter.edit_count == start:
            return
    rewriter.journal.notes.append(
        f"The passes still found work after {MOST_RESTARTS} restarts, and were stopped there."
    )
