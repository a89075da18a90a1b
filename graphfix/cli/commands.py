"""Each command calls the library, and imports it only then, so that --help is quick."""

import re
import shlex
import sys
from typing import Annotated

import typer

import graphfix
from graphfix.cli import options
from graphfix.cli.lists import CommandWithLists
from graphfix.cli.screen import console, progress_bar
from graphfix.errors import InputError

app = typer.Typer(
    help="Rewrite an ONNX model into forms that an NPU's toolchain takes, and verify every rewrite.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

vendors = typer.Typer(help="Install and measure the vendors' own toolchains.", no_args_is_help=True)
app.add_typer(vendors, name="vendor")


@app.command(cls=CommandWithLists)
def run(
    model: options.Model,
    target: options.Target,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE.onnx", help="[default: MODEL.TARGET.onnx]")
    ] = None,
    input_shape: options.InputShapes = None,
    input_value: options.InputValues = None,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    resize: options.Resize = None,
    camera: options.Camera = False,
    passes: Annotated[str | None, typer.Option(metavar="A,B", help="Run only these passes.")] = None,
    skip: Annotated[str, typer.Option(metavar="A,B", help="Leave these passes out.", show_default=False)] = "",
    rules: options.Rules = None,
    split: Annotated[bool, typer.Option("--split", help="Leave to the host what the NPU cannot do.")] = False,
    cut_at: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR...", help="Split so that the NPU's part ends at these tensors.")
    ] = None,
    vendor: Annotated[bool, typer.Option("--vendor", help="Have the installed toolchains judge the result.")] = False,
    toolchain: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Like --vendor, with only this one.")
    ] = None,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Also change the float model where that makes the 8-bit one better.")
    ] = False,
    binary: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Also write the board's 8-bit file, calibrated on --inputs: .tflite for vim3, .rknn for rk3588.",
        ),
    ] = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Also write all that the vendor's SDK and the board need.")
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="Keep an .rknn file in half precision, uncalibrated.")] = False,
    report: options.Report = None,
) -> None:
    """Rewrite a model for a target. Exits 0 if it is verified and ready, 1 if not, 2 on bad input."""
    from graphfix.reports.terminal import say, show_result

    if passes is not None and skip:
        raise InputError("Give --passes or --skip, not both.")
    keywords = options.input_keywords(input_shape, input_value, inputs, mean, std, bgr, resize, camera)
    profile = graphfix.load_target(target)
    if output is None:
        target_name = re.sub(r"[^\w.-]", "_", profile.name)
        output = str(model.parent / f"{model.stem}.{target_name}.onnx")
    with progress_bar() as progress:
        result = graphfix.run(
            model,
            profile,
            output=output,
            passes=passes,
            skip=skip,
            rules=rules or (),
            split=split,
            cut_at=cut_at or (),
            vendor=toolchain or vendor,
            quantize=quantize,
            binary=binary,
            bundle=bundle,
            half=half,
            report=report,
            progress=progress,
            **keywords,
        )
    show_result(console(), result)
    if not split and not cut_at and result.verified and any("--split" in b.advice for b in result.blockers):
        say(console(), f"To leave the blockers to the host, run: {shlex.join(['graphfix', *sys.argv[1:], '--split'])}")
    _exit(result.ready)


@app.command(cls=CommandWithLists)
def check(
    model: options.Model,
    target: options.Target,
    input_shape: options.InputShapes = None,
    input_value: options.InputValues = None,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    resize: options.Resize = None,
    camera: options.Camera = False,
    rules: options.Rules = None,
    report: options.Report = None,
) -> None:
    """List what the target refuses, and which pass fixes each. Exits 0 only if it refuses nothing."""
    from graphfix.reports.terminal import show_check

    keywords = options.input_keywords(input_shape, input_value, inputs, mean, std, bgr, resize, camera)
    with progress_bar() as progress:
        found = graphfix.check(model, target, rules=rules or (), report=report, progress=progress, **keywords)
    show_check(console(), found)
    _exit(found.ready)


@app.command(cls=CommandWithLists)
def compare(
    first: options.Model,
    second: options.Model,
    input_shape: options.InputShapes = None,
    input_value: options.InputValues = None,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    resize: options.Resize = None,
    camera: options.Camera = False,
    report: options.Report = None,
) -> None:
    """Say whether two models are equivalent, and where they first differ. Exits 0 only if they are."""
    from graphfix.reports.terminal import show_comparison

    keywords = options.input_keywords(input_shape, input_value, inputs, mean, std, bgr, resize, camera)
    with progress_bar() as progress:
        comparison = graphfix.compare(first, second, report=report, progress=progress, **keywords)
    show_comparison(console(), comparison)
    _exit(comparison.equivalent)


@app.command()
def passes(target: Annotated[str | None, typer.Option("--target", "-t", help="Only this target's.")] = None) -> None:
    """List the passes, in the order in which they run."""
    from graphfix.reports.terminal import table

    table(console(), ("pass", "what it does"), [(step.name, step.summary) for step in graphfix.list_passes(target)])


@app.command()
def targets() -> None:
    """List the targets, and what each profile rests on."""
    from graphfix.records.findings import EVIDENCE
    from graphfix.reports.terminal import table

    rows = [(t.name, t.description, t.opset, EVIDENCE[t.evidence]) for t in graphfix.list_targets()]
    table(console(), ("target", "what it is", "opset", "rests on"), rows)


@vendors.command("list")
def toolchains() -> None:
    """List the toolchains, with their size on disk."""
    from graphfix.reports.terminal import table
    from graphfix.vendors.toolchains import list_toolchains

    rows = [(t.name, t.description, f"{t.gigabytes:g} GB", "yes" if t.installed else "no") for t in list_toolchains()]
    table(console(), ("toolchain", "what it is", "size", "installed"), rows)


@vendors.command()
def install(name: str) -> None:
    """Install a toolchain into an environment of its own. The vendor's licence applies to it."""
    from graphfix.reports.terminal import say
    from graphfix.vendors.toolchains import toolchain_named

    toolchain = toolchain_named(name)
    say(console(), f"{name} takes about {toolchain.gigabytes:g} GB in {toolchain.home}")
    with progress_bar() as progress:
        progress(f"installing {toolchain.wheel}")
        toolchain.install()
    say(console(), f"{name} is installed. Add --vendor to a run to use it.")


@vendors.command()
def probe(
    name: str,
    target: options.Target,
    only: Annotated[str, typer.Option(metavar="TEXT", help="Only the forms that contain this text.")] = "",
    compile_too: Annotated[bool, typer.Option("--compile", help="Also compile each form, which is slow.")] = False,
) -> None:
    """Measure a toolchain form by form, and list where a profile disagrees. Exits 1 if it promises too much."""
    from graphfix.probe.measure import probe
    from graphfix.reports.terminal import show_probes

    with progress_bar() as progress:
        probes = probe(name, target, only, "compile" if compile_too else "quantize", progress)
    show_probes(console(), probes)
    _exit(not any(found.fault for found in probes))


def _exit(good: bool) -> None:
    raise typer.Exit(0 if good else 1)
