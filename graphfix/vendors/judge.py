"""Has a toolchain import and simulate a model, and finds the first node at fault if it fails."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.ir.exporter import export_graph
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.records.vendors import VendorVerdict
from graphfix.vendors.agreement import agreement
from graphfix.vendors.session import Attempt, Session


@dataclass(frozen=True)
class Judgement:
    verdict: VendorVerdict
    attempt: Attempt
    order: Sequence[int]
    """Which of the toolchain's outputs each of the model's is."""


def judge(
    session: Session, model: Model, samples: Iterable[Sample], last_stage: str = "compile", scored: Sequence[int] = ()
) -> Judgement:
    """The simulator is compared with onnxruntime on the first sample."""
    toolchain, rest = session.toolchain, iter(samples)
    first = next(rest)
    attempt = session.run(model, chain([first], rest), last_stage, scored)
    verdict = VendorVerdict(toolchain.name, "rejected" if attempt.failure else "ok", attempt.stage, attempt.failure)
    if attempt.files:
        verdict = replace(verdict, chip=session.chip)
    order: Sequence[int] = ()
    if attempt.outputs:
        fed = session.normalization.applied(first) if session.normalization else first
        found = agreement(model, fed, attempt.outputs, toolchain.tolerance, toolchain.precision)
        order = found.order
        verdict = replace(verdict, error=found.error, tolerance=toolchain.tolerance, outliers=found.outliers)
        if found.fault:
            verdict = replace(verdict, verdict="wrong", stage="simulate", cause=found.fault)
    elif not attempt.failure:
        verdict = replace(verdict, verdict="rejected", stage="simulate", cause="it gave no outputs")
    if attempt.compiler.fault:
        verdict = replace(verdict, verdict="rejected", stage="compile", cause=attempt.compiler.fault)
    return Judgement(verdict, attempt, order)


def with_culprit(
    verdict: VendorVerdict, session: Session, model: Model, sample: Sample, origins: Mapping[str, str]
) -> VendorVerdict:
    """Bisects on how many of the model's nodes the toolchain is given."""
    graph = import_graph(model, input_shapes(model, {}, ()))
    if not graph.nodes:
        return verdict
    last_stage = verdict.stage if verdict.stage in ("quantize", "export", "compile") else "simulate"

    def fails(nodes: list[Node]) -> bool:
        part = Part.of(nodes)
        if not part.inputs:
            return False
        prefix = export_graph(graph, model.opset, model.skeleton.ir_version, part)
        try:
            return judge(session, prefix, [sample], last_stage).verdict.verdict != "ok"
        except Unrunnable:
            return False

    good, bad = 0, len(graph.nodes)
    while bad - good > 1:
        middle = (good + bad) // 2
        if fails(graph.nodes[:middle]):
            bad = middle
        else:
            good = middle
    node = graph.nodes[bad - 1]
    return replace(verdict, node=origins.get(node.name, node.name), op=node.op)
