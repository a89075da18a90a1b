"""Sets what 8 bits do to each output side by side: before, after, and by each vendor."""

from collections.abc import Sequence
from typing import NamedTuple

from graphfix.records.quantization import OutputLoss, Quantization
from graphfix.records.vendors import VendorVerdict

Columns = dict[str, list[OutputLoss]]


class LossRow(NamedTuple):
    label: str
    term: str
    losses: list[OutputLoss | None]
    """One for each column."""


def loss_columns(quantization: Quantization | None, vendors: Sequence[VendorVerdict] = ()) -> Columns:
    columns: Columns = {}
    if quantization and quantization.after:
        columns = {"before": quantization.before.outputs, "after": quantization.after.outputs}
    elif quantization:
        columns = {"estimate": quantization.before.outputs}
    in_8_bits = [vendor for vendor in vendors if vendor.losses and vendor.arithmetic == "8 bits"]
    return columns | {vendor.toolchain: vendor.losses for vendor in in_8_bits}


def loss_rows(columns: Columns) -> list[LossRow]:
    """Those that are ruined in the end come first."""
    rows: dict[tuple[str, str], LossRow] = {}
    for index, losses in enumerate(columns.values()):
        for loss in losses:
            row = rows.setdefault((loss.label, loss.term), LossRow(loss.label, loss.term, [None] * len(columns)))
            row.losses[index] = loss
    final = 1 if "before" in columns else 0
    return sorted(rows.values(), key=lambda row: not any(loss and loss.ruined for loss in row.losses[final:]))
