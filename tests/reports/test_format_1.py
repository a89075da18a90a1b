"""format_1.json holds reports as the first release wrote them, less idle passes. Keys may only be added."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import graphfix
from graphfix.records.vendors import Operation, VendorVerdict
from graphfix.testing import model, weights

RELEASED = json.loads(Path(__file__).with_name("format_1.json").read_text(encoding="utf-8"))
# The keys of these tables are names from the model.
TABLES = (".operators_before", ".operators_after", ".rules", "vendors[].cycles", ".on_cpu")


@graphfix.rule("Tanh", always=True)
def wrong(node, op):
    return node.x


def eventful():
    """It has something for every list: a rewrite, one to undo, a blocker, a retyped port and mixed scales."""
    text = """f = Cast<to=1>(i); a = MatMul(x, w); b = Add(a, f); t = Tanh(b); r = Reciprocal(t)
        s = Sigmoid(r); big = Mul(a, k); y = Concat<axis=1>(s, big); z = NonZero(x)"""
    return model(text, opset=17, x=(1, 4), i=("int64", 1, 4), w=weights(4, 4), k=1000.0)


def pair(op):
    return model(f"a = {op}(x); y = Neg(a)", x=(1, 4))


FINDINGS = {
    "run": lambda: graphfix.run(eventful(), "vim3", rules=[wrong], output="out.onnx"),
    "check": lambda: graphfix.check(eventful(), "vim3"),
    "compare": lambda: graphfix.compare(pair("Tanh"), pair("Sin")),
}


def types_in(value, where=""):
    """Each place in a report, with the name of a type that is found there."""
    yield where, type(value).__name__
    if isinstance(value, dict):
        for key, item in value.items():
            yield from types_in(item, f"{where}.*" if where.endswith(TABLES) else f"{where}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from types_in(item, f"{where}[]")


def assert_keeps(released, report):
    expected = set(types_in(released))
    places = {where for where, _ in expected}
    assert {(where, kind) for where, kind in types_in(report) if where in places} == expected


@pytest.mark.parametrize("kind", FINDINGS)
def test_a_report_keeps_every_key_and_its_type(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FINDINGS[kind]().save_report("report.json")
    report = json.loads(Path("report.json").read_text(encoding="utf-8"))
    assert (report["format"], report["kind"]) == (1, kind)
    assert_keeps(RELEASED[kind], report)


def test_so_does_a_vendors_verdict():
    costliest = [Operation("conv", "CONV", "NN", 9)]
    verdict = VendorVerdict("acuity-6.57", "ok", "compile", "", cycles={"NN": 9}, costliest=costliest)
    result = replace(graphfix.run(pair("Tanh"), "vim3"), vendors=[verdict])
    assert_keeps({"vendors": RELEASED["vendors"]}, result.report())
