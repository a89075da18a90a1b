"""Findings as terminal text. Names from the user's model are never read as markup or control codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from graphfix.errors import printable
from graphfix.records.blockers import Blocker, MixedScale, by_cause
from graphfix.records.findings import Check, Comparison, Run, counted
from graphfix.records.quantization import OutputLoss, Quantization
from graphfix.records.split import Split
from graphfix.records.vendors import Probe, VendorVerdict
from graphfix.reports.losses import loss_columns, loss_rows

_NAMED_NODES = 12
_NAMED_TENSORS = 4
_NAMED_LAYERS = 5
_NAMED_REASONS = 5


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: bool = False) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(heading, justify="right" if numbers and index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    console.print(grid)
    console.print()


def show_result(console: Console, result: Run) -> None:
    rows = [
        (step.name, step.nodes_changed, _error(step.largest_error), f"{step.seconds:.2f} s")
        for step in result.passes
        if step.nodes_changed
    ]
    if rows:
        table(console, ("pass", "nodes changed", "largest error", "time"), rows, numbers=True)
    for undone in result.undone[:_NAMED_NODES]:
        say(console, f"Undone: {undone.rule} ({undone.pass_name}) at {undone.node!r}: {undone.reason}.", "yellow")
    if len(result.undone) > _NAMED_NODES:
        say(console, f"{len(result.undone) - _NAMED_NODES} more were undone. --report lists them all.", "yellow")
    _show_blockers(console, result.blockers)
    for port in result.ports:
        say(console, port.sentence, "yellow")
    _show_scales(console, result.mixed_scales, advise=len(result.part_sizes) == 1)
    for note in (*result.comparison.notes, *result.notes):
        say(console, note, "yellow")
    if result.verified:
        before, after = (sum(counts.values()) for counts in (result.operators_before, result.operators_after))
        verdict = result.comparison.verdict if result.equivalent else "The exact steps are verified."
        say(console, f"{counted(before, 'node')} became {after}. {verdict}")
    if len(result.part_sizes) > 1:
        for role, size in result.part_sizes.items():
            counts = counted(size.nodes, "node"), counted(size.inputs, "input"), counted(size.outputs, "output")
            say(console, f"  {role}: {', '.join(counts)}")
    if result.split:
        _show_split(console, result.split)
    for vendor in result.vendors:
        verdict = f"{vendor.sentence} Its log is {vendor.log}" if vendor.log else vendor.sentence
        say(console, verdict, _style(vendor.verdict == "ok"))
        for sentence in vendor.costs:
            say(console, sentence)
        for warning in vendor.warnings[:_NAMED_TENSORS]:
            say(console, f"It warns: {warning}", "yellow")
        if len(vendor.warnings) > _NAMED_TENSORS:
            say(console, f"--report lists {len(vendor.warnings) - _NAMED_TENSORS} more of its warnings.", "yellow")
        if vendor.costliest:
            table(console, ("costliest node", "operation", "engine", "cycles"), vendor.costliest)
    _show_8_bits(console, result.quantization, result.vendors)
    say(console, f"Wrote {', '.join(map(str, result.written))}" if result.written else "No model was written.")
    say(console, result.verdict, _style(result.ready, warns=result.float_only))


def show_check(console: Console, check: Check) -> None:
    _show_blockers(console, check.blockers)
    _show_scales(console, check.mixed_scales, advise=True)
    for note in check.notes:
        say(console, note, "yellow")
    _show_8_bits(console, check.quantization)
    say(console, check.verdict, _style(check.ready, warns=check.float_only))


def show_comparison(console: Console, comparison: Comparison) -> None:
    if comparison.outputs:
        rows = [(output.name, _error(output.error), f"{output.tolerance:g}") for output in comparison.outputs]
        table(console, ("output", "largest error", "tolerance"), rows, numbers=True)
    for note in comparison.notes:
        say(console, note, "yellow")
    say(console, comparison.verdict, _style(comparison.equivalent))


def show_probes(console: Console, probes: Sequence[Probe]) -> None:
    cautious = [probe for probe in probes if probe.needlessly_refused]
    faults = [probe for probe in probes if probe.fault]
    for probe in cautious:
        say(console, f"Refused by the profile, yet right on this toolchain: {probe.form}")
    for probe in faults:
        say(console, probe.form, "bold red")
        say(console, f"    {probe.fault}")
    ready = sum(probe.rewritten is not None for probe in probes)
    summary = (
        f"Of {counted(len(probes), 'form')}, {ready} come out ready. The profile promises too much for {len(faults)}"
    )
    say(console, f"{summary}, and is more cautious than this toolchain needs for {len(cautious)}.", _style(not faults))


def _show_blockers(console: Console, blockers: Sequence[Blocker]) -> None:
    for cause in by_cause(blockers):
        named = cause.blockers[: 3 if cause.fixable else _NAMED_NODES]
        say(console, f"{cause.heading}: {cause.reason}", "bold" if cause.fixable else "bold red")
        for blocker in named:
            say(console, f"    {blocker.op} {blocker.node}".rstrip())
        if len(cause.blockers) > len(named):
            say(console, f"    and {len(cause.blockers) - len(named)} more, which --report lists")
        say(console, f"  {cause.advice}")
        console.print()


def _show_scales(console: Console, found: Sequence[MixedScale], advise: bool) -> None:
    shown = sorted(found, key=lambda scales: (scales.on_host, scales.smallest / scales.largest))[:_NAMED_TENSORS]
    for scales in shown:
        say(console, scales.sentence, "" if scales.on_host else "yellow")
    if len(found) > len(shown):
        say(console, f"{len(found) - len(shown)} more tensors mix scales. --report lists them all.")
    if found and advise:
        say(console, "Where that happens after the last convolution, --split cuts before it.", "yellow")


def _show_split(console: Console, split: Split) -> None:
    say(console, split.sentence)
    for group in split.on_host[:_NAMED_REASONS]:
        named = ", ".join(group.nodes[:3]) + (f" and {len(group.nodes) - 3} more" if len(group.nodes) > 3 else "")
        say(console, f"  In {group.role}, {group.heading}: {group.reason}")
        say(console, f"      {named}", "dim")
    if len(split.on_host) > _NAMED_REASONS:
        say(console, f"  --report lists {counted(len(split.on_host) - _NAMED_REASONS, 'more reason')}.")


def _show_8_bits(console: Console, quantization: Quantization | None, vendors: Sequence[VendorVerdict] = ()) -> None:
    columns = loss_columns(quantization, vendors)
    if rows := loss_rows(columns):
        console.print()
        cells = [(row.label, row.term, *map(_amount, row.losses)) for row in rows[:_NAMED_NODES]]
        table(console, ("in 8 bits", "", *columns), cells, numbers=True)
    if len(rows) > _NAMED_NODES:
        say(console, f"--report lists {len(rows) - _NAMED_NODES} more outputs.")
    if quantization is None:
        return
    if quantization.ruined and quantization.final.layers:
        worst = quantization.final.layers[:_NAMED_LAYERS]
        layers = [(layer.node, f"{layer.op}'s {layer.rounded}", f"{layer.share:.0%}") for layer in worst]
        table(console, ("most damage at", "rounding of", "share"), layers, numbers=True)
    for step in quantization.steps:
        if step.kept:
            say(console, step.sentence)


def _amount(loss: OutputLoss | None) -> str:
    if loss is None:
        return ""
    return f"{loss.amount}, ruined" if loss.ruined else loss.amount


def _error(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def _style(good: bool, warns: bool = False) -> str:
    if good and warns:
        return "bold yellow"
    return "bold green" if good else "bold red"
