"""The three jobs: run, check and compare."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from graphfix import jobs
from graphfix.errors import InputError
from graphfix.files.destinations import PathLike, binary_files, check_destinations, destination, vendor_log
from graphfix.files.inputs import Shapes
from graphfix.files.load import ModelLike
from graphfix.files.opening import InputOptions, open_models
from graphfix.files.parts import HOST_ROLES, check_host_parts, part_paths
from graphfix.files.preprocessing import ImageOptions, PerChannel
from graphfix.files.sources import Inputs
from graphfix.jobs.delivering import check_delivery
from graphfix.reports.reportable import Reportable, report_path
from graphfix.results import Check, Comparison, Result
from graphfix.rewrite import pipeline
from graphfix.rewrite.pipeline import PassLike, RulesLike
from graphfix.targets.loader import TargetLike, load_target
from graphfix.targets.profile import Target
from graphfix.vendors.choice import toolchains_for
from graphfix.vendors.toolchains import toolchain_named


def run(
    model: ModelLike,
    target: TargetLike,
    *,
    output: PathLike | None = None,
    input_shapes: Shapes | Sequence[int] | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    inputs: Inputs = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool = False,
    resize: str | None = None,
    camera: bool = False,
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
    cuts = [cut_at] if isinstance(cut_at, str) else list(cut_at)
    split = split or bool(cuts)
    output = None if output is None else destination(output)
    binary = None if binary is None else destination(binary)
    bundle = None if bundle is None else Path(bundle).expanduser()
    toolchains = toolchains_for(target, vendor, binary, bundle)
    options = InputOptions(input_shapes, input_values, inputs, ImageOptions(mean, std, bgr, resize, camera))
    opened = open_models([model], options, progress)
    (original,) = opened.models
    quantize = _quantizes(target, quantize, bool(binary or bundle), half, bool(opened.samples))
    optimize = (*target.optimize, *target.arithmetic.optimize) if quantize else target.optimize
    steps = pipeline.choose(replace(target, optimize=optimize), passes, skip, rules)
    original.files.extend(_settings_files(target, rules))

    model_files, vendor_files = [], []
    if output:
        model_files.append(output)
        vendor_files += [vendor_log(output, toolchain.name) for toolchain in toolchains]
    if output and split:
        model_files += [part_paths(output)[role] for role in HOST_ROLES]
    if binary:
        vendor_files += binary_files(binary)
    report_files = _report_files(report)
    outputs = [*model_files, *vendor_files, *report_files]
    check_destinations(outputs, original.files)
    if output and split:
        check_host_parts(output)

    request = jobs.Request(
        original,
        opened.shapes,
        opened.samples,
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
        image=opened.image,
    )
    check_delivery(request, outputs)
    request, dequantized = jobs.in_float(request)
    result = replace(jobs.run(request), dequantized=bool(dequantized))
    result.blockers[:] = jobs.with_quantize_advice(result.blockers, request)
    result.notes[:0] = [*opened.notes, *dequantized]
    # `save` may write the model again, but over nothing else of this run.
    original.files.extend(file.absolute() for file in vendor_files)
    result.comparison.sparing([*original.files, *model_files])
    _finish(result, report, [*original.files, *model_files])
    original.files.extend(file.absolute() for file in report_files)
    return result


def check(
    model: ModelLike,
    target: TargetLike,
    *,
    input_shapes: Shapes | Sequence[int] | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    inputs: Inputs = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool = False,
    resize: str | None = None,
    camera: bool = False,
    rules: RulesLike | Iterable[RulesLike] = (),
    report: PathLike | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Check:
    """What the target refuses in a model, and which pass fixes each. The passes are tried, without verification."""
    target = load_target(target)
    rules = pipeline.own_rules(rules)
    steps = pipeline.choose(target, None, (), rules)
    options = InputOptions(input_shapes, input_values, inputs, ImageOptions(mean, std, bgr, resize, camera))
    opened = open_models([model], options, progress)
    (original,) = opened.models
    sources = [*original.files, *_settings_files(target, rules)]
    check_destinations(_report_files(report), sources)
    request = jobs.Request(
        original, opened.shapes, opened.samples, target, steps, progress=progress, image=opened.image
    )
    found = jobs.check(request)
    found.blockers[:] = jobs.with_quantize_advice(found.blockers, request)
    found.notes[:0] = opened.notes
    _finish(found, report, sources)
    return found


def compare(
    first: ModelLike,
    second: ModelLike,
    *,
    input_shapes: Shapes | Sequence[int] | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    inputs: Inputs = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool = False,
    resize: str | None = None,
    camera: bool = False,
    report: PathLike | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Comparison:
    """Whether two models compute the same outputs, and if not, where they first differ."""
    options = InputOptions(input_shapes, input_values, inputs, ImageOptions(mean, std, bgr, resize, camera))
    opened = open_models([first, second], options, progress)
    original, other = opened.models
    sources = [*original.files, *other.files]
    check_destinations(_report_files(report), sources)
    comparison = jobs.compare(original, other, opened.shapes, opened.samples, progress)
    comparison.notes[:0] = opened.notes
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
    return asked or (for_board and target.quantizes and has_samples and not half)


def _settings_files(target: Target, rules: Iterable[object]) -> list[Path]:
    return [*target.files, *(entry.absolute() for entry in rules if isinstance(entry, Path))]


def _report_files(report: PathLike | None) -> list[Path]:
    return [] if report is None else [report_path(report)]


def _finish(findings: Reportable, report: PathLike | None, spared: Iterable[Path]) -> None:
    findings.sparing(spared)
    if report is not None:
        findings.save_report(report)
