import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

import graphfix
from graphfix.records.quantization import CurvePoint, Estimate, InexactStep, LayerLoss, OutputLoss, Quantization
from graphfix.records.vendors import VendorVerdict
from graphfix.reports.terminal import show_check, show_result
from graphfix.testing import model

HOSTILE = "<script>[bold]\x1b[2J"
RELU = graphfix.run(model("y = Relu(x)", x=(1, 4)), "vim3").model


def loss(value, name="y"):
    return OutputLoss(name, "", "top class", value, 20 * value, value < 0.8)


def estimate(value, name="y", node="stem"):
    layers = [LayerLoss(node, "Conv", "weights", 0.7), LayerLoss("gate", "Mul", "result", 0.2)]
    curve = [CurvePoint(node, 30), CurvePoint("gate", 20 * value), CurvePoint("head", 20 * value)]
    return Estimate(50, [loss(value, name)], layers, curve)


def step(kept, layer="stem"):
    return InexactStep("clip" if kept else "round", "Clips rare outliers.", [layer], kept, 2.5 if kept else -0.1, 30)


def run_with(quantization, **changes):
    return replace(graphfix.run(RELU, "vim3"), quantization=quantization, **changes)


def check_with(quantization):
    return replace(graphfix.check(RELU, "vim3"), quantization=quantization)


def printed(show, findings):
    console = Console(file=io.StringIO(), width=80)
    show(console, findings)
    return console.file.getvalue()


@pytest.mark.parametrize("job", [graphfix.run, graphfix.check])
def test_without_real_inputs_the_verdict_says_that_8_bits_were_not_checked(job):
    found = job(RELU, "vim3")
    assert found.ready and "8 bits were not checked. Give real inputs with --inputs" in found.verdict
    assert found.report()["quantization"] is None
    assert "8 bits" not in job(RELU, "gaudi").verdict + replace(found, how_to_check="").verdict


def test_a_ruin_that_nobody_asked_about_is_told_but_is_no_failure():
    result = run_with(Quantization(estimate(0.1), advice=["Try --split."]))
    assert result.ready and result.verdict == (
        "Ready for vim3 in float only: it is verified equivalent, but 8 bits ruin 'y' (10% same top class), "
        "most of all at 'stem', 'gate'. Try --split. Add --quantize, which may cure that."
    )
    assert 'class="verdict warns"' in result._repr_html_() and "1.&nbsp;<code>stem" in result._repr_html_()
    assert re.search(r"stem +Conv's weights +70%", printed(show_result, result))


@pytest.mark.parametrize(("advice", "way_out"), [([], "16 bits"), (["Try --split."], "Try --split.")])
def test_a_ruin_fails_a_run_that_must_be_sound(advice, way_out):
    result = run_with(Quantization(estimate(0.1), estimate(0.5, node="other"), advice=advice, required=True))
    assert not result.ready and way_out in result.verdict
    assert result.verdict.startswith("Not ready for vim3: 8 bits ruin 'y' (50% same top class), most of all at 'other'")


def test_after_inexact_steps_nothing_claims_equivalence():
    steps = [step(kept=True), step(kept=False)]
    result = run_with(Quantization(estimate(0.1), estimate(0.9), steps, [loss(1), loss(0.98, "z")], required=True))
    text = printed(show_result, result)
    assert result.ready and "equivalent" not in (text + result._repr_html_()).lower()
    assert "The exact steps were verified" in result.verdict and "98% same top class" in result.verdict
    assert "Kept the inexact step 'clip': +2.5 dB" in text and "Left out the inexact step" in result._repr_html_()
    assert "on 50 held-out samples" in result.verdict
    assert (result.report()["verified"], result.report()["equivalent"]) == (True, False)


def test_steps_that_were_all_left_out_keep_it_equivalent():
    result = run_with(Quantization(estimate(0.9), steps=[step(kept=False)], required=True))
    assert result.verdict.startswith("Ready for vim3, and verified equivalent. It survives 8 bits")


def test_a_check_says_whether_a_run_would_cure_it():
    cured, lasting = check_with(Quantization(estimate(0.1), estimate(0.9))), check_with(Quantization(estimate(0.1)))
    assert "in float only" in cured.verdict and cured.verdict.endswith("A run with these inputs cures that.")
    assert "in float only" in lasting.verdict and "--quantize" in lasting.verdict
    assert all('class="verdict warns"' in found._repr_html_() for found in (cured, lasting))
    assert re.search(r"y +same top class +10%, ruined +90%", printed(show_check, cured))


def test_the_vendors_figure_stands_beside_ours_and_counts():
    vendor = VendorVerdict("acme", "ok", "compile", "", losses=[loss(0.6)], samples=50, warnings=["an outlier"])
    result = run_with(Quantization(estimate(0.1), estimate(0.9)), vendors=[vendor])
    text = printed(show_result, result)
    assert re.search(r"before +after +acme\n.*\ny +same top class +10%, ruined +90% +60%, ruined", text)
    assert "It warns: an outlier" in text and "an outlier" in result._repr_html_()
    assert result.ready and "float only" in result.verdict
    strict = replace(result, quantization=replace(result.quantization, required=True))
    assert not strict.ready and "acme ruins 'y' (60% same top class) in 8 bits, most of all at 'stem'" in strict.verdict


def test_a_model_taken_back_to_float_is_not_called_equivalent():
    result = run_with(Quantization(estimate(0.9), required=True), dequantized=True)
    assert result.ready and "verified against the file's float form" in result.verdict
    assert "equivalent" not in printed(show_result, result).lower() and not result.report()["equivalent"]


def test_the_json_holds_it_all():
    odd = Estimate(1, [replace(loss(0.1), ruined=np.True_)], curve=[CurvePoint("stem", np.float32("nan"))])
    found = json.loads(json.dumps(run_with(Quantization(odd, estimate(0.9), [step(True)])).report()))["quantization"]
    assert (found["ruined"], found["inexact"], found["before"]["outputs"][0]["ruined"]) == (False, True, True)
    assert found["before"]["curve"] == [{"node": "stem", "snr_db": None}]
    assert found["after"]["layers"][0] == {"node": "stem", "op": "Conv", "rounded": "weights", "share": 0.7}


def test_names_stay_text():
    hostile = estimate(0.1, HOSTILE, HOSTILE)
    result = run_with(Quantization(hostile, hostile, [step(True, HOSTILE)], hostile.outputs, required=True))
    text = printed(show_result, result)
    assert "<script" not in result._repr_html_() and "\x1b" not in text and "[bold]" in text


def test_the_chart_of_a_deep_network_is_small_and_keeps_its_worst_dip():
    curve = [CurvePoint(f"n{index}", -10 if index == 4321 else 50) for index in range(10_000)]
    html = run_with(
        Quantization(replace(estimate(0.9), curve=curve), replace(estimate(0.9), curve=curve[::2]))
    )._repr_html_()
    heights = [{point.split(",")[1] for point in line.split()} for line in re.findall('polyline points="(.*?)"', html)]
    assert heights == [{"10.0", "190.0"}, {"10.0"}] and "n4321: before -10.0 dB" in html and len(html) < 60_000
