"""The three jobs: run, check and compare."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.inputs import Sample, SampleLike, Shapes, input_shapes, read_sample
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model
from graphfix.files.save import check_destination
from graphfix.ir.graph import Graph
from graphfix.ir.importer import import_graph
from graphfix.jobs import rewrite, survey
from graphfix.reports.findings import Check, Comparison
from graphfix.result import Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.pipeline import PassLike, RulesLike
from graphfix.targets.loader import TargetLike, load_target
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
    rules: RulesLike | Iterable[RulesLike] = (),
    split: bool = False,
    cut_at: str | Iterable[str] = (),
    vendor: bool | str | Iterable[str] = False,
    binary: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Rewrites a model for a target, and verifies each rewrite and the whole. The model given is never changed.

    With `output`, the file that is verified is the saved one, and it is written only if it passes.
    """
    target = load_target(target)
    steps = pipeline.choose(target, passes, skip, rules)
    toolchains = []
    if vendor or binary:
        from graphfix.vendors.trial import choose_toolchains, try_toolchains

        toolchains = choose_toolchains(target, vendor, binary is not None)
    original, graph, given = _open(model, input_shapes, inputs)
    destination, compiled = (_destination(path, original) for path in (output, binary))
    if destination and compiled and destination.resolve() == compiled.resolve():
        raise InputError(f"The binary would overwrite {destination}. Name another file.")
    if binary and not given:
        raise InputError("The binary is calibrated on your own data. Give some with --inputs.")

    cuts = [cut_at] if isinstance(cut_at, str) else list(cut_at)
    result = rewrite(original, graph, given, target, steps, split or bool(cuts), cuts, progress)
    origins = {node.name: node.origin for node in graph.nodes}
    del graph
    progress("verifying the result")
    if destination:
        result.write(destination)
    else:
        result.comparison = compare_with(result.reference, list(result.parts.values()), every_rewrite_checked=True)
    if toolchains and result.ready:
        try_toolchains(result, toolchains, origins, compiled, progress)
    elif toolchains:
        result.notes.append("The vendor's toolchain was not asked, as the result is not ready.")
    return result


def check(
    model: ModelLike,
    target: TargetLike,
    *,
    input_shapes: Shapes | None = None,
    inputs: Samples = None,
    rules: RulesLike | Iterable[RulesLike] = (),
) -> Check:
    """What the target refuses in a model, and which pass fixes each. The passes are tried, without verification."""
    target = load_target(target)
    return survey(*_open(model, input_shapes, inputs), target, pipeline.choose(target, None, (), rules))


def compare(
    first: ModelLike, second: ModelLike, *, input_shapes: Shapes | None = None, inputs: Samples = None
) -> Comparison:
    """Whether two models compute the same outputs, and if not, where they first differ."""
    other = load(second)
    original, graph, given = _open(first, input_shapes, inputs, fixed_like=other)
    return compare_with(take_reference(original, graph, given), [other], every_rewrite_checked=False)


def _destination(path: str | os.PathLike[str] | None, original: Model) -> Path | None:
    return None if path is None else check_destination(Path(path).expanduser(), original.files)


def _open(
    source: ModelLike, shapes: Shapes | None, inputs: Samples, fixed_like: Model | None = None
) -> tuple[Model, Graph, list[Sample]]:
    model = load(source)
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs or ())
    samples = [read_sample(sample, model) for sample in sources]
    model.files.extend(Path(sample).expanduser() for sample in sources if not isinstance(sample, Mapping))
    return model, import_graph(model, input_shapes(model, shapes or {}, samples, fixed_like)), samples
