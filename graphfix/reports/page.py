"""Findings as HTML, for a notebook or for a file of its own. It has no scripts, and loads nothing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from pathlib import Path

from graphfix.records.blockers import Blocker, MixedScale, by_cause
from graphfix.records.findings import Check, Comparison, Drawing, Findings, Run, Summary, counted
from graphfix.records.rewrites import Rewrite
from graphfix.records.split import Split
from graphfix.records.vendors import VendorVerdict
from graphfix.reports import page_8_bits
from graphfix.reports.blocks import MOST_NAMES, names, side_by_side, table
from graphfix.reports.drawing import draw
from graphfix.reports.markup import Content, Markup, tag

_MOST_DRAWINGS = 6
_MOST_NOTES = 4


def fragment(findings: Findings) -> Markup:
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    # The last two classes stop notebooks from reading names with dollar signs as mathematics.
    return tag("div", tag("style", style), _body(findings), class_="graphfix tex2jax_ignore mathjax_ignore")


def document(findings: Findings) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    body = tag("body", fragment(findings), style="margin: min(2em, 4vw)")
    return "<!doctype html>\n" + tag("html", tag("head", head, tag("title", "graphfix report")), body, lang="en") + "\n"


@singledispatch
def _body(findings: Findings) -> Content:
    raise NotImplementedError


@_body.register
def _result(result: Run) -> Content:
    undone = [f"Undone: {u.rule} ({u.pass_name}) at {u.node!r}: {u.reason}." for u in result.undone]
    passes = [
        (step.name, step.nodes_changed, *_against(step.largest_error, step.tolerance), f"{step.seconds:.2f} s")
        for step in result.passes
        if step.nodes_changed
    ]
    before, after = result.operators_before, result.operators_after
    changed = [op for op in before | after if before.get(op) != after.get(op)]
    operators = [(op, before.get(op, 0), after.get(op, 0)) for op in changed]
    operators.append((tag("b", "all nodes"), sum(before.values()), sum(after.values())))
    compared = "The exact steps' result" if result.inexact else "The result"
    original = "the file's float form" if result.dequantized else "the original"
    return [
        _verdict(result, result.ready, warns=result.float_only),
        _notes(undone),
        _notes([port.sentence for port in result.ports]),
        _notes([*result.comparison.notes, *result.notes]),
        _scales(result.mixed_scales),
        _blockers(result.blockers),
        _split(result.split),
        page_8_bits.section(result.quantization, result.vendors),
        map(_vendor, result.vendors),
        side_by_side(
            [
                table("Passes", ("pass", "nodes changed", "largest error", "tolerance", "", "time"), passes),
                _outputs(f"{compared} against {original}", result.comparison),
                _parts(result),
            ],
            table("Operators that changed", ("operator", "before", "after"), operators),
        ),
        _rewrites(result.rewrites),
    ]


@_body.register
def _check(check: Check) -> Content:
    return [
        _verdict(check, check.ready, warns=check.float_only),
        _notes(check.notes),
        _scales(check.mixed_scales),
        _blockers(check.blockers),
        page_8_bits.section(check.quantization),
    ]


@_body.register
def _comparison(comparison: Comparison) -> Content:
    return [_verdict(comparison, comparison.equivalent), _notes(comparison.notes), _outputs("Outputs", comparison)]


@_body.register
def _summary(summary: Summary) -> Content:
    ports = [(tag("code", name), role, kind) for role, group in summary.ports.items() for name, kind in group.items()]
    metadata = [(tag("code", key), value[:200]) for key, value in summary.metadata.items()]
    return [
        tag("p", summary.verdict, class_="verdict plain"),
        side_by_side(
            [
                table("Ports", ("name", "", "type"), ports, numbers=False),
                table("Metadata", ("key", "value"), metadata, numbers=False),
            ],
            table("Operators", ("operator", "nodes"), list(summary.operators.items())),
        ),
    ]


@_body.register
def _drawing(drawing: Drawing) -> Content:
    return [tag("p", drawing.verdict, class_="quiet"), tag("div", draw(drawing.sketch), class_="change")]


def _verdict(findings: Findings, good: bool, warns: bool = False) -> Markup:
    tone = "verdict warns" if warns else "verdict good"
    return tag("p", findings.verdict, class_=tone if good else "verdict")


def _notes(texts: Sequence[str]) -> Content:
    notes = [tag("p", text, class_="note") for text in texts[:MOST_NAMES]]
    if len(notes) <= _MOST_NOTES:
        return notes
    return [notes[:3], tag("details", tag("summary", f"{len(texts) - 3} more like these"), notes[3:])]


def _scales(found: Sequence[MixedScale]) -> Content:
    return _notes([scales.sentence for scales in found])


def _blockers(blockers: Sequence[Blocker]) -> Content:
    groups = [
        tag(
            "details",
            tag("summary", tag("b", cause.heading), f": {cause.reason}. ", tag("span", cause.advice, class_="quiet")),
            names([f"{blocker.op} {blocker.node}" for blocker in cause.blockers]),
        )
        for cause in by_cause(blockers)
    ]
    return [tag("h3", "Blockers"), groups] if groups else None


def _split(split: Split | None) -> Content:
    if split is None:
        return None
    groups = [
        tag(
            "details",
            tag("summary", f"In {group.role}, ", tag("b", group.heading), f": {group.reason}."),
            names(group.nodes),
        )
        for group in split.on_host
    ]
    return [tag("h3", "The split"), tag("p", split.sentence), groups]


def _vendor(vendor: VendorVerdict) -> Content:
    return [
        tag("h3", vendor.toolchain),
        [tag("p", text) for text in (vendor.sentence, *vendor.costs)],
        _notes(vendor.warnings),
        table(
            "The costliest operations, by the vendor's estimate",
            ("node", "operation", "engine", "cycles"),
            vendor.costliest,
        ),
    ]


def _outputs(title: str, comparison: Comparison) -> Content:
    rows = [(tag("code", output.name), *_against(output.error, output.tolerance)) for output in comparison.outputs]
    return table(title, ("output", "largest error", "tolerance", ""), rows)


def _parts(result: Run) -> Content:
    if len(result.part_sizes) == 1:
        return None
    rows = [(role, *size) for role, size in result.part_sizes.items()]
    return table("Parts", ("part", "nodes", "inputs", "outputs"), rows)


def _against(error: float, tolerance: float) -> Sequence[Content]:
    """The error, the tolerance, and a bar that spans the four decades up to the tolerance."""
    if error > tolerance:
        share = 1.0
    elif error > 0:
        share = max(1 + math.log10(error / tolerance) / 4, 0.03)
    else:
        share = 0.0
    bar = tag("span", tag("span", style=f"width:{share:.0%}"), class_="bar past" if error > tolerance else "bar")
    return f"{error:.1e}" if error else "0", f"{tolerance:g}" if tolerance else "exact", bar


def _rewrites(rewrites: Sequence[Rewrite]) -> Content:
    by_rule: dict[tuple[str, str], list[Rewrite]] = {}
    order = list(dict.fromkeys(rewrite.pass_name for rewrite in rewrites))
    for rewrite in sorted(rewrites, key=lambda rewrite: order.index(rewrite.pass_name)):
        by_rule.setdefault((rewrite.pass_name, rewrite.rule), []).append(rewrite)
    return [tag("h3", "Rewrites"), _rules(by_rule)] if by_rule else None


def _rules(by_rule: Mapping[tuple[str, str], list[Rewrite]]) -> Iterable[Markup]:
    for (pass_name, rule), kinds in by_rule.items():
        count = sum(len(kind.nodes) for kind in kinds)
        drawn, rest = kinds[:_MOST_DRAWINGS], kinds[_MOST_DRAWINGS:]
        heading = tag(
            "summary",
            tag("b", f"{count} × "),
            tag("code", rule),
            tag("span", f" in {pass_name}. {kinds[0].summary}", class_="quiet"),
        )
        body = []
        for kind in drawn:
            body.append(tag("div", draw(kind.before), tag("span", "→"), draw(kind.after), class_="change"))
            body.append(names(kind.nodes))
        if rest:
            body.append(tag("p", f"And {counted(len(rest), 'more form')}, at:"))
            body.append(names([name for kind in rest for name in kind.nodes]))
        unfolded = {"open": ""} if len(by_rule) <= 2 else {}
        yield tag("details", heading, body, **unfolded)
