"""The command line. Each command calls the library, and imports it only then, so that --help is quick."""

import atexit
import gc
import io
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import graphfix
from graphfix.errors import InputError, printable

if TYPE_CHECKING:
    from rich.console import Console

app = typer.Typer(
    help="Rewrite an ONNX model into forms that an NPU's toolchain takes, and verify every rewrite.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

vendors = typer.Typer(help="Install and measure the vendors' own toolchains.", no_args_is_help=True)
app.add_typer(vendors, name="vendor")

Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
Target = Annotated[str, typer.Option("--target", "-t", help="A name from `graphfix targets`, or a .toml profile.")]
InputShapes = Annotated[
    list[str] | None, typer.Option("--input-shape", metavar="NAME:1,3,320,576", help="An input's shape. Repeatable.")
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(metavar="SAMPLES.npz", help="Real inputs to verify on: one sample, or a stack. Repeatable."),
]
# Files to write are taken as text, since Path would drop the slash of "folder/".
Report = Annotated[str | None, typer.Option(metavar="FILE.json|FILE.html", help="Also write the findings here.")]
Rules = Annotated[
    list[Path] | None, typer.Option(metavar="FILE.py", help="Run this file, and add its rules. Repeatable.")
]


@app.command()
def run(
    model: Model,
    target: Target,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE.onnx", help="[default: MODEL.TARGET.onnx]")
    ] = None,
    input_shape: InputShapes = None,
    inputs: Inputs = None,
    passes: Annotated[str | None, typer.Option(metavar="A,B", help="Run only these passes.")] = None,
    skip: Annotated[str, typer.Option(metavar="A,B", help="Leave these passes out.", show_default=False)] = "",
    rules: Rules = None,
    split: Annotated[bool, typer.Option("--split", help="Leave to the host what the NPU cannot do.")] = False,
    cut_at: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR...", help="Split so that the NPU's part ends at these tensors.")
    ] = None,
    more_cuts: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    vendor: Annotated[bool, typer.Option("--vendor", help="Have the installed toolchains judge the result.")] = False,
    toolchain: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Like --vendor, with only this one.")
    ] = None,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Also change the float model where that makes the 8-bit one better.")
    ] = False,
    binary: Annotated[
        str | None,
        typer.Option(metavar="FILE.tflite|FILE.rknn", help="Also write the board's file, calibrated on --inputs."),
    ] = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Also write all that the vendor's SDK and the board need.")
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="Keep an .rknn file in half precision, uncalibrated.")] = False,
    report: Report = None,
) -> None:
    """Rewrite a model for a target. Exits 0 if it is verified and ready, 1 if not, 2 on bad input."""
    from graphfix.reports.terminal import say, show_result

    if passes is not None and skip:
        raise InputError("Give --passes or --skip, not both.")
    if more_cuts and not cut_at:
        raise InputError(
            f"{more_cuts[0]!r} is one argument too many. Name the output with -o, and repeat an option for each value."
        )
    profile = graphfix.load_target(target)
    if output is None:
        target_name = re.sub(r"[^\w.-]", "_", profile.name)
        output = str(model.parent / f"{model.stem}.{target_name}.onnx")
    with _progress() as progress:
        result = graphfix.run(
            model,
            profile,
            output=output,
            input_shapes=_shapes(input_shape),
            inputs=inputs,
            passes=passes,
            skip=skip,
            rules=rules or (),
            split=split,
            cut_at=[*(cut_at or ()), *(more_cuts or ())],
            vendor=toolchain or vendor,
            quantize=quantize,
            binary=binary,
            bundle=bundle,
            half=half,
            report=report,
            progress=progress,
        )
    show_result(_console(), result)
    if not split and not cut_at and result.verified and any("--split" in b.advice for b in result.blockers):
        say(_console(), f"To leave the blockers to the host, run: {shlex.join(['graphfix', *sys.argv[1:], '--split'])}")
    _exit(result.ready)


@app.command()
def check(
    model: Model,
    target: Target,
    input_shape: InputShapes = None,
    inputs: Inputs = None,
    rules: Rules = None,
    report: Report = None,
) -> None:
    """List what the target refuses, and which pass fixes each. Exits 0 only if it refuses nothing."""
    from graphfix.reports.terminal import show_check

    found = graphfix.check(
        model, target, input_shapes=_shapes(input_shape), inputs=inputs, rules=rules or (), report=report
    )
    show_check(_console(), found)
    _exit(found.ready)


@app.command()
def compare(
    first: Model, second: Model, input_shape: InputShapes = None, inputs: Inputs = None, report: Report = None
) -> None:
    """Say whether two models are equivalent, and where they first differ. Exits 0 only if they are."""
    from graphfix.reports.terminal import show_comparison

    comparison = graphfix.compare(first, second, input_shapes=_shapes(input_shape), inputs=inputs, report=report)
    show_comparison(_console(), comparison)
    _exit(comparison.equivalent)


@app.command()
def passes(target: Annotated[str | None, typer.Option("--target", "-t", help="Only this target's.")] = None) -> None:
    """List the passes, in the order in which they run."""
    from graphfix.reports.terminal import table

    table(_console(), ("pass", "what it does"), [(step.name, step.summary) for step in graphfix.list_passes(target)])


@app.command()
def targets() -> None:
    """List the targets, and what each profile rests on."""
    from graphfix.records.findings import EVIDENCE
    from graphfix.reports.terminal import table

    rows = [(t.name, t.description, t.opset, EVIDENCE[t.evidence]) for t in graphfix.list_targets()]
    table(_console(), ("target", "what it is", "opset", "rests on"), rows)


@vendors.command("list")
def toolchains() -> None:
    """List the toolchains, with their size on disk."""
    from graphfix.reports.terminal import table
    from graphfix.vendors.toolchains import list_toolchains

    rows = [(t.name, t.description, f"{t.gigabytes:g} GB", "yes" if t.installed else "no") for t in list_toolchains()]
    table(_console(), ("toolchain", "what it is", "size", "installed"), rows)


@vendors.command()
def install(name: str) -> None:
    """Install a toolchain into an environment of its own. The vendor's licence applies to it."""
    from graphfix.reports.terminal import say
    from graphfix.vendors.toolchains import toolchain_named

    toolchain = toolchain_named(name)
    say(_console(), f"{name} takes about {toolchain.gigabytes:g} GB in {toolchain.home}")
    with _progress() as progress:
        progress(f"installing {toolchain.wheel}")
        toolchain.install()
    say(_console(), f"{name} is installed. Add --vendor to a run to use it.")


@vendors.command()
def probe(
    name: str,
    target: Target,
    only: Annotated[str, typer.Option(metavar="TEXT", help="Only the forms that contain this text.")] = "",
    compile_too: Annotated[bool, typer.Option("--compile", help="Also compile each form, which is slow.")] = False,
) -> None:
    """Measure a toolchain form by form, and list where a profile disagrees. Exits 1 if it promises too much."""
    from graphfix.probe.measure import probe
    from graphfix.reports.terminal import show_probes

    with _progress() as progress:
        probes = probe(name, target, only, "compile" if compile_too else "quantize", progress)
    show_probes(_console(), probes)
    _exit(not any(found.fault for found in probes))


class _Output(io.TextIOWrapper):
    """Drops the text once its reader has gone, as `head` does, so that the job ends with its own exit code."""

    def write(self, text: str) -> int:
        try:
            super().write(text)
            self.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
        return len(text)


def main() -> None:
    sys.stdout, sys.stderr = (
        stream and _Output(stream.buffer, stream.encoding, "backslashreplace") for stream in (sys.stdout, sys.stderr)
    )
    # A run makes many small objects that live long, and Python's collector would go over them again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are cleared away
    try:
        app()
    except (InputError, OSError, MemoryError) as error:
        print(f"Error: {printable(str(error) or 'Out of memory.')}", file=sys.stderr)
        sys.exit(2)


def _shapes(options: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for option in options or ():
        name, _, dims = option.rpartition(":")  # names may hold colons themselves
        if not name or not re.fullmatch(r"\s*\[?\s*-?\d+(\s*[,x]\s*-?\d+)*\s*\]?\s*", dims):
            raise InputError(f"--input-shape takes a name and sizes, such as images:1,3,320,576, not {option!r}.")
        shapes[name] = [int(size) for size in re.findall(r"-?\d+", dims)]
    return shapes


def _exit(good: bool) -> None:
    raise typer.Exit(0 if good else 1)


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, highlight=False)


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.text import Text

    with _console(stderr=True).status("loading") as status:
        yield lambda stage: status.update(Text(printable(stage)))
