"""The three jobs: run, check and compare."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from graphfix.files.inputs import Sample, SampleLike, Shapes, input_shapes, read_sample
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model
from graphfix.files.save import check_destination
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_graph
from graphfix.reports.findings import Check, Comparison
from graphfix.reports.records import Blocker
from graphfix.result import Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.blockers import blockers_in, file_blockers
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.pipeline import PassLike
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass, Rule
from graphfix.targets.loader import TargetLike, load_target
from graphfix.verify.activations import Activations
from graphfix.verify.models import compare_with
from graphfix.verify.reference import take_reference

Samples = SampleLike | Iterable[SampleLike] | None


def run(
    model: ModelLike,
    target: TargetLike,
    *,
    output: str | os.PathLike[str] | None = None,
    input_shapes: Shapes | None = None,
    inputs: Samples = None,
    passes: Iterable[PassLike] | None = None,
    skip: Iterable[str] = (),
    rules: Iterable[Rule | Pass] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Rewrites a model for a target, and verifies each rewrite and the whole. The model given is never changed.

    With `output`, the file that is verified is the saved one, and it is written only if it passes.
    """
    target = load_target(target)
    steps = pipeline.choose(target, passes, skip, rules)
    original, graph, given = _open(model, input_shapes, inputs)
    destination = None if output is None else check_destination(Path(output).expanduser(), original.files)
    before = _operators(graph)

    rewriter = Rewriter(graph, target, progress)
    mended = rewriter.mend(steps)
    progress("running the original")
    reference = take_reference(original, graph, given)
    if mended:
        names = ", ".join(map(repr, mended))
        reference.notes = [f"The model is not valid ONNX at {names}, so it could be checked only from the repair on."]
    rewriter.samples = [Activations(graph.inputs, sample) for sample in reference.samples]
    rewriter.settle(steps)
    journal = rewriter.journal
    blockers = list(blockers_in(graph, target, journal.setbacks))
    rewritten = rewriter.finish()

    result = Result(
        target=target,
        passes=list(journal.steps.values()),
        undone=journal.undone,
        blockers=blockers,
        ports=journal.ports,
        comparison=Comparison(obstacle="it has not been run."),
        operators_before=before,
        operators_after=_operators(graph),
        notes=[],
        rewritten=rewritten,
        reference=reference,
    )
    del graph, rewriter, journal
    progress("verifying the result")
    if destination:
        result.write(destination)
    else:
        result.comparison = compare_with(reference, rewritten, every_rewrite_checked=True)
    return result


def check(
    model: ModelLike,
    target: TargetLike,
    *,
    input_shapes: Shapes | None = None,
    inputs: Samples = None,
    rules: Iterable[Rule | Pass] = (),
) -> Check:
    """What the target refuses in a model, and which pass fixes each. The passes are tried, without verification."""
    target = load_target(target)
    steps = pipeline.choose(target, None, (), rules)
    original, graph, _ = _open(model, input_shapes, inputs)
    found = {(blocker.node, blocker.op): blocker for blocker in blockers_in(graph, target, {})}
    rewriter = Rewriter(graph, target)
    rewriter.sweep(UPGRADE)  # limits are written for the working opset, so some show only there
    named = {node for node, _ in found}
    found |= {(b.node, b.op): b for b in blockers_in(graph, target, {}) if b.node not in named}
    rewriter.mend(steps)
    rewriter.settle(steps)
    journal = rewriter.journal
    lasting = {blocker.node: blocker for blocker in blockers_in(graph, target, journal.setbacks)}
    blockers = list(file_blockers(original, target))
    for blocker in found.values():
        if blocker.node not in lasting:
            blockers.append(_fixed(blocker, journal.fixed_by.get(blocker.node, UPGRADE.name)))
    return Check(target, blockers + list(lasting.values()))


def compare(
    first: ModelLike, second: ModelLike, *, input_shapes: Shapes | None = None, inputs: Samples = None
) -> Comparison:
    """Whether two models compute the same outputs, and if not, where they first differ."""
    other = load(second)
    original, graph, given = _open(first, input_shapes, inputs, fixed_like=other)
    return compare_with(take_reference(original, graph, given), other, every_rewrite_checked=False)


def _open(
    source: ModelLike, shapes: Shapes | None, inputs: Samples, fixed_like: Model | None = None
) -> tuple[Model, Graph, list[Sample]]:
    model = load(source)
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs or ()
    samples = [read_sample(sample, model) for sample in sources]
    return model, import_graph(model, input_shapes(model, shapes or {}, samples, fixed_like)), samples


def _fixed(blocker: Blocker, pass_name: str) -> Blocker:
    return replace(blocker, fixed_by=pass_name, advice=f"The pass {pass_name} fixes it.")


def _operators(graph: Graph) -> dict[str, int]:
    return dict(Counter(node.op for node in graph.nodes).most_common())
