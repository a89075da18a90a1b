"""The three jobs: run, check and compare."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from graphfix import jobs
from graphfix.errors import InputError
from graphfix.files.inputs import Shapes, input_shapes, required_shapes
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model
from graphfix.files.samples import SampleLike, Samples, read_samples
from graphfix.files.save import check_destination
from graphfix.results import Check, Comparison, Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.pipeline import PassLike, RulesLike
from graphfix.targets.loader import TargetLike, load_target
from graphfix.vendors.trial import choose_toolchains

Inputs = SampleLike | Iterable[SampleLike] | None


def run(
    model: ModelLike,
    target: TargetLike,
    *,
    output: str | os.PathLike[str] | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs = None,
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
    toolchains = choose_toolchains(target, vendor, binary is not None) if vendor or binary else []
    original, shapes, given = _open(model, input_shapes, inputs)
    destination, compiled = (_destination(path, original) for path in (output, binary))
    if destination and compiled and destination.resolve() == compiled.resolve():
        raise InputError(f"The binary would overwrite {destination}. Name another file.")
    if binary and not given:
        raise InputError("The binary is calibrated on your own data. Give some with --inputs.")

    cuts = [cut_at] if isinstance(cut_at, str) else list(cut_at)
    split = split or bool(cuts)
    return jobs.run(
        jobs.Request(original, shapes, given, target, steps, split, cuts, toolchains, destination, compiled, progress)
    )


def check(
    model: ModelLike,
    target: TargetLike,
    *,
    input_shapes: Shapes | None = None,
    inputs: Inputs = None,
    rules: RulesLike | Iterable[RulesLike] = (),
) -> Check:
    """What the target refuses in a model, and which pass fixes each. The passes are tried, without verification."""
    target = load_target(target)
    return jobs.check(
        jobs.Request(*_open(model, input_shapes, inputs), target, pipeline.choose(target, None, (), rules))
    )


def compare(
    first: ModelLike, second: ModelLike, *, input_shapes: Shapes | None = None, inputs: Inputs = None
) -> Comparison:
    """Whether two models compute the same outputs, and if not, where they first differ."""
    other = load(second)
    original, shapes, given = _open(first, input_shapes, inputs, fixed_like=other)
    return jobs.compare(original, other, shapes, given)


def _destination(path: str | os.PathLike[str] | None, original: Model) -> Path | None:
    return None if path is None else check_destination(Path(path).expanduser(), original.files)


def _open(
    source: ModelLike, shapes: Shapes | None, inputs: Inputs, fixed_like: Model | None = None
) -> tuple[Model, dict[str, tuple[int, ...]], Samples]:
    model = load(source)
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs
    samples = read_samples(() if sources is None else sources, model, required_shapes(model, shapes or {}, fixed_like))
    model.files.extend(samples.files)
    return model, input_shapes(model, shapes or {}, samples, fixed_like), samples
