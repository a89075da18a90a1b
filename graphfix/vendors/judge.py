"""Has a toolchain import and simulate a model, and finds the first node at fault if it fails."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.files.weights import Array
from graphfix.ir.exporter import export_graph
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.ir.runtime import run_model
from graphfix.records.vendors import VendorVerdict
from graphfix.vendors.session import Job, Session
from graphfix.vendors.toolchains import Toolchain
from graphfix.verify.tolerance import share_beyond

# A simulator's own rounding may flip a near-tie here and there.
_MOST_OFF = 1e-3


def judge(
    session: Session, model: Model, samples: Sequence[Sample], expected: Sequence[Array], last_stage: str = "compile"
) -> tuple[VendorVerdict, Job]:
    job = session.run(model, samples, last_stage)
    name = session.toolchain.name
    if job.outputs and (off := _share_off(expected, job.outputs, session.toolchain)) > _MOST_OFF:
        return VendorVerdict(name, "wrong", "simulate", f"{off:.1%} of an output's values are off"), job
    return VendorVerdict(name, "rejected" if job.failure else "ok", job.stage, job.failure), job


def with_culprit(
    verdict: VendorVerdict, session: Session, model: Model, sample: Sample, origins: Mapping[str, str]
) -> VendorVerdict:
    """Bisects on how many of the model's nodes the toolchain is given."""
    graph = import_graph(model, input_shapes(model, {}, ()))
    last_stage = verdict.stage if verdict.stage in ("quantize", "export", "compile") else "simulate"

    def fails(nodes: list[Node]) -> bool:
        part = Part.of(nodes)
        if not part.inputs:
            return False
        prefix = export_graph(graph, model.opset, model.skeleton.ir_version, part)
        try:
            return (
                judge(session, prefix, [sample], list(run_model(prefix, sample).values()), last_stage)[0].verdict
                != "ok"
            )
        except Unrunnable:
            return False

    good, bad = 0, len(graph.nodes)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if fails(graph.nodes[:middle]) else (middle, bad)
    if not graph.nodes:
        return verdict
    node = graph.nodes[bad - 1]
    return replace(verdict, node=origins.get(node.name, node.name), op=node.op)


def matched(expected: Sequence[Array], actual: Sequence[Array]) -> list[Array | None]:
    """Toolchains rename, reorder and reshape outputs, so each expected one takes the nearest that is left."""
    left = [np.asarray(output, np.float64) for output in actual]
    found: list[Array | None] = []
    for want in expected:
        fitting = {i: have.reshape(want.shape) for i, have in enumerate(left) if have.size == want.size}
        with np.errstate(all="ignore"):
            nearest = min(fitting, key=lambda i: np.nan_to_num(np.abs(fitting[i] - want), posinf=0).sum(), default=None)
        found.append(None if nearest is None else left.pop(nearest).reshape(want.shape))
    return found


def _share_off(expected: Sequence[Array], actual: Sequence[Array], toolchain: Toolchain) -> float:
    pairs = zip(expected, matched(expected, actual), strict=True)
    return max(
        1.0 if have is None else share_beyond(want, have, toolchain.tolerance, toolchain.precision)
        for want, have in pairs
    )
