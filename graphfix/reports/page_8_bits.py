"""The page's section on what 8 bits do."""

from collections.abc import Sequence

from graphfix.records.findings import counted
from graphfix.records.quantization import Estimate, InexactStep, OutputLoss, Quantization
from graphfix.records.vendors import VendorVerdict
from graphfix.reports.blocks import names, side_by_side, table
from graphfix.reports.chart import chart
from graphfix.reports.losses import Columns, loss_columns, loss_rows
from graphfix.reports.markup import Content, Markup, tag

_MOST_LAYERS = 8
_SPACE = Markup("&nbsp;")


def section(quantization: Quantization | None, vendors: Sequence[VendorVerdict] = ()) -> Content:
    columns = loss_columns(quantization, vendors)
    if quantization is None:
        return _losses("In 8 bits", columns)
    before, after = quantization.before, quantization.after
    estimates = {"before": before, "after": after} if after else {"estimate": before}
    layers = [
        _layers(
            f"Layers that do the damage, {name}" if after else "Layers that do the damage", estimate, estimate is before
        )
        for name, estimate in estimates.items()
    ]
    curves = {name: estimate.curve for name, estimate in estimates.items()}
    title = f"In 8 bits, simulated on {counted(before.samples, 'sample')}"
    if after and after.samples != before.samples:
        title += f" before, and on {after.samples} after"
    return [
        _losses(title, columns),
        chart(curves, [layer.node for layer in before.layers[:_MOST_LAYERS]]),
        side_by_side(*layers),
        [tag("h3", "Inexact steps"), map(_step, quantization.steps)] if quantization.steps else None,
        _losses("The float model after the inexact steps", {"against the original": quantization.float_outputs}),
    ]


def _losses(title: str, columns: Columns) -> Content:
    rows = [
        ([tag("code", row.label), tag("div", row.term, class_="quiet")], *map(_cell, row.losses))
        for row in loss_rows(columns)
    ]
    return table(title, ("output", *columns), rows)


def _cell(loss: OutputLoss | None) -> Content:
    if loss is None:
        return None
    amount = tag("b", f"{loss.amount}, ruined", class_="ruined") if loss.ruined else loss.amount
    noise = _SPACE if loss.measure == "signal-to-noise" else f"{loss.snr_db:.1f} dB"
    return [amount, tag("div", noise, class_="quiet")]


def _layers(title: str, estimate: Estimate, numbered: bool) -> Content:
    rows = [
        (
            [[f"{number}.", _SPACE] if numbered else None, tag("code", layer.node)],
            f"{layer.op}'s {layer.rounded}",
            f"{layer.share:.0%}",
        )
        for number, layer in enumerate(estimate.layers[:_MOST_LAYERS], 1)
    ]
    return table(title, ("node", "rounding of", "share"), rows)


def _step(step: InexactStep) -> Content:
    effect = f"{step.summary} The float model with it, against that without it: {step.float_snr_db:.1f} dB."
    return tag("details", tag("summary", step.sentence), tag("p", effect), names(step.layers))
