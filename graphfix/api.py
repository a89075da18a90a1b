"""The three jobs: run, check and compare."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from graphfix import jobs
from graphfix.errors import InputError
from graphfix.files.destinations import PathLike, binary_files, check_destinations, destination, vendor_log
from graphfix.files.inputs import Shapes, input_shapes, required_shapes
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model
from graphfix.files.parts import HOST_ROLES, check_host_parts, part_paths
from graphfix.files.samples import SampleLike, Samples, read_samples
from graphfix.reports.reportable import Reportable, report_path
from graphfix.results import Check, Comparison, Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.pipeline import PassLike, RulesLike
from graphfix.targets.loader import TargetLike, load_target
from graphfix.targets.profile import Target
from graphfix.vendors.toolchains import toolchain_named
from graphfix.vendors.trial import choose_toolchains

Inputs = SampleLike | Iterable[SampleLike] | None


def run(
    model: ModelLike,
    target: TargetLike,
    *,
    output: PathLike | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs = None,
    passes: Iterable[PassLike] | None = None,
    skip: Iterable[str] = (),
    rules: RulesLike | Iterable[RulesLike] = (),
    split: bool = False,
    cut_at: str | Iterable[str] = (),
    vendor: bool | str | Iterable[str] = False,
    quantize: bool = False,
    binary: PathLike | None = None,
    bundle: PathLike | None = None,
    half: bool = False,
    report: PathLike | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Rewrites a model for a target, and verifies each rewrite and the whole. The model given is never changed.

    With `output`, the file that is verified is the saved one, and it is written only if it passes.
    """
    target = load_target(target)
    rules = pipeline.own_rules(rules)
    steps = pipeline.choose(target, passes, skip, rules)
    toolchains = choose_toolchains(target, vendor, binary is not None) if vendor or binary else []
    cuts = [cut_at] if isinstance(cut_at, str) else list(cut_at)
    split = split or bool(cuts)
    output = None if output is None else destination(output)
    binary = None if binary is None else destination(binary)
    bundle = None if bundle is None else Path(bundle).expanduser()
    original, shapes, given = _open(model, input_shapes, inputs)
    quantize = _quantizes(target, quantize, bool(binary or bundle), half, bool(given))
    original.files.extend(_settings_files(target, rules))

    model_files, vendor_files = [], []
    if output:
        model_files.append(output)
        vendor_files += [vendor_log(output, toolchain.name) for toolchain in toolchains]
    if output and split:
        model_files += [part_paths(output)[role] for role in HOST_ROLES]
    if binary:
        vendor_files += binary_files(binary)
    _check_outputs([*model_files, *vendor_files], report, original.files)
    if output and split:
        check_host_parts(output)

    request = jobs.Request(
        original,
        shapes,
        given,
        target,
        steps,
        split=split,
        cuts=cuts,
        toolchains=toolchains,
        output=output,
        binary=binary,
        progress=progress,
        quantize=quantize,
        bundle=bundle,
        half=half,
    )
    result = jobs.run(request)
    # `save` may write the model again, but over nothing else of this run.
    original.files.extend(file.absolute() for file in vendor_files)
    result.comparison.sparing([*original.files, *model_files])
    _finish(result, report, [*original.files, *model_files])
    if report is not None:
        original.files.append(report_path(report).absolute())
    return result


def check(
    model: ModelLike,
    target: TargetLike,
    *,
    input_shapes: Shapes | None = None,
    inputs: Inputs = None,
    rules: RulesLike | Iterable[RulesLike] = (),
    report: PathLike | None = None,
) -> Check:
    """What the target refuses in a model, and which pass fixes each. The passes are tried, without verification."""
    target = load_target(target)
    rules = pipeline.own_rules(rules)
    steps = pipeline.choose(target, None, (), rules)
    original, shapes, given = _open(model, input_shapes, inputs)
    sources = [*original.files, *_settings_files(target, rules)]
    _check_outputs([], report, sources)
    found = jobs.check(jobs.Request(original, shapes, given, target, steps))
    _finish(found, report, sources)
    return found


def compare(
    first: ModelLike,
    second: ModelLike,
    *,
    input_shapes: Shapes | None = None,
    inputs: Inputs = None,
    report: PathLike | None = None,
) -> Comparison:
    """Whether two models compute the same outputs, and if not, where they first differ."""
    other = load(second)
    original, shapes, given = _open(first, input_shapes, inputs, fixed_like=other)
    sources = [*original.files, *other.files]
    _check_outputs([], report, sources)
    comparison = jobs.compare(original, other, shapes, given)
    _finish(comparison, report, sources)
    return comparison


def _quantizes(target: Target, asked: bool, for_board: bool, half: bool, has_samples: bool) -> bool:
    """Whether the run aims at 8 bits. A file for the board implies it, unless it stays in half precision."""
    if half and asked:
        raise InputError("--quantize aims at 8 bits, and --half at half precision. Give only one.")
    if half and not any(toolchain_named(name).precision == "float16" for name in target.toolchains):
        raise InputError(f"No toolchain for {target.name} builds in half precision. Leave out --half.")
    if asked and not target.quantizes:
        raise InputError(f"The profile {target.name} does not compute in 8 bits. Leave out --quantize.")
    if asked and not has_samples:
        raise InputError("--quantize fits the model to your own data. Give some with --inputs.")
    implied = for_board and target.quantizes and not half
    if implied and not has_samples:
        raise InputError("The board's file is calibrated on your own data. Give some with --inputs.")
    return asked or implied


def _settings_files(target: Target, rules: Iterable[object]) -> list[Path]:
    return [*target.files, *(entry.absolute() for entry in rules if isinstance(entry, Path))]


def _check_outputs(paths: Sequence[Path], report: PathLike | None, sources: Sequence[Path]) -> None:
    if report is not None:
        paths = [*paths, report_path(report)]
    check_destinations(paths, sources)


def _finish(findings: Reportable, report: PathLike | None, spared: Iterable[Path]) -> None:
    findings.sparing(spared)
    if report is not None:
        findings.save_report(report)


def _open(
    source: ModelLike, shapes: Shapes | None, inputs: Inputs, fixed_like: Model | None = None
) -> tuple[Model, dict[str, tuple[int, ...]], Samples]:
    model = load(source)
    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs
    samples = read_samples(() if sources is None else sources, model, required_shapes(model, shapes or {}, fixed_like))
    model.files.extend(samples.files)
    return model, input_shapes(model, shapes or {}, samples, fixed_like), samples
