"""Finds the options that would remove a model's blockers. Each is tried before it is advised."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphfix.errors import InputError, Unrunnable
from graphfix.files.constants import value_option
from graphfix.files.weights import Array
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.part import Part
from graphfix.jobs.request import Request
from graphfix.jobs.splitting import plan_split
from graphfix.records.blockers import Blocker
from graphfix.rewrite.blockers import blockers_of
from graphfix.rewrite.fitting import rewrite_and_fit
from graphfix.rewrite.fixpoint import repair
from graphfix.rewrite.pipeline import list_passes
from graphfix.rewrite.ports import read_as_constant
from graphfix.rewrite.rewriter import Rewriter

# A rate, a threshold or an image's size is a few numbers. A larger input is data.
_LARGEST_SETTING = 8
_MOST_SETTINGS = 6


def advised_blockers(request: Request, rewriter: Rewriter, mixing: Collection[Node]) -> list[Blocker]:
    """What still stands in the way of the whole graph, each with the ways out."""
    graph = rewriter.graph
    blockers = blockers_of(Part(graph.nodes, graph.inputs, graph.outputs), rewriter)
    if not blockers:
        return []
    request.progress("looking for ways round the blockers")
    # The trials run no sample, so they could not tell whether a node is still out of range.
    refused = {blocker.node for blocker in blockers} - {node.origin for node in rewriter.target.out_of_range}
    settings, removed = _settings_to_fix(request, refused)
    splits = not request.split and _runs(rewriter) and plan_split(rewriter, mixing, ()).pays
    has_all_passes = set(request.passes) >= set(list_passes(request.target))

    def advised(blocker: Blocker) -> Blocker:
        ways = []
        if blocker.node in removed:
            ways.append(_fixing(settings, are_known=bool(request.samples)))
        if splits:
            ways.append("Leave it to the host with --split.")
        first, *others = [*ways, blocker.advice]
        advice = " ".join([first, *(f"Or {way[0].lower()}{way[1:]}" for way in others)])
        return replace(blocker, advice=advice if has_all_passes else f"A pass that was left out may fix it. {advice}")

    return [advised(blocker) for blocker in blockers]


def _runs(rewriter: Rewriter) -> bool:
    """The host can take only what onnxruntime runs."""
    assert rewriter.samples
    try:
        for y in rewriter.graph.outputs:
            rewriter.samples[0].of(y)
    except Unrunnable:
        return False
    return not any(node.invalid or "bfloat16" in (x.dtype.name for x in node.tensors) for node in rewriter.graph.nodes)


def _settings_to_fix(request: Request, refused: set[str]) -> tuple[dict[str, Array], set[str]]:
    """The fewest inputs that remove as many of these blockers as all the settings do, and the blockers that go."""
    settings = _settings(request)
    removed = _removed_by(settings, request, refused)
    for name in list(settings) if removed else ():
        others = {other: value for other, value in settings.items() if other != name}
        if _removed_by(others, request, refused) >= removed:
            settings = others
    return settings, removed


def _settings(request: Request) -> dict[str, Array]:
    """The small inputs that no two samples give differently. Without samples, ones stand in for their values."""
    inputs = import_graph(request.original, request.shapes).inputs
    largest = max(inputs, key=lambda x: x.size, default=None)
    settings = {}
    for x in inputs:
        if x is largest or not 0 < x.size <= _LARGEST_SETTING or x.is_output or x.dtype.kind not in "biuf":
            continue
        first, *others = [sample[x.name] for sample in request.samples] or [np.ones(x.shape)]
        if all(np.array_equal(first, other) for other in others):
            settings[x.name] = np.asarray(first, x.dtype)
    return dict(list(settings.items())[:_MOST_SETTINGS])


def _removed_by(settings: Mapping[str, Array], request: Request, refused: set[str]) -> set[str]:
    """The passes run again, unchecked, with these inputs as constants."""
    if not settings or not refused:
        return set()
    graph = import_graph(request.original, request.shapes)
    rewriter = Rewriter(graph, request.target)
    for port in [x for x in graph.inputs if x.name in settings]:
        read_as_constant(graph, port, settings[port.name])
        graph.inputs.remove(port)
    try:
        repair(rewriter, request.passes)
        rewrite_and_fit(rewriter, request.passes)
    except InputError:  # with these values, a tensor is past a limit
        return set()
    return refused - {b.node for b in blockers_of(Part(graph.nodes, graph.inputs, graph.outputs), rewriter)}


def _fixing(settings: Mapping[str, Array], are_known: bool) -> str:
    options: Sequence[str] = [f"--input-value {shlex.quote(f'{name}:VALUE')}" for name in settings]
    if are_known:
        options = [value_option(name, value) for name, value in settings.items()]
    names = " and ".join(map(repr, settings))
    subject = f"{names} never changes, fix it" if len(settings) == 1 else f"{names} never change, fix them"
    return f"If {subject} with {' '.join(options)}."
