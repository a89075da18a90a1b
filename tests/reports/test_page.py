import json
import shutil
import urllib.request
from dataclasses import replace

import pytest
from rich.console import Console
from support import FIXTURES, cli

import graphfix
from graphfix import rule
from graphfix.records.split import HostNodes, Split
from graphfix.reports.terminal import show_result
from graphfix.testing import model

HOSTILE = "<script>document.title='ran'</script><img src=x>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def hostile():
    proto = model("a = Reciprocal(x); b = Tanh(a); y = Det(b)", opset=17, x=(1, 3, 3))
    proto.graph.node[0].name, proto.graph.node[1].name, proto.graph.node[2].name = HOSTILE, '"><b>', "<script>"
    proto.metadata_props.add(key=HOSTILE, value=HOSTILE)
    return proto


def test_every_view_keeps_names_as_text(hostile):
    wrong = rule("Tanh", always=True)(lambda node, op: node.x)
    result = graphfix.run(hostile, "vim3", rules=[wrong])
    for view in (result, graphfix.check(hostile, "vim3"), graphfix.summary(hostile), graphfix.draw(hostile, "b")):
        html = view._repr_html_()
        assert "&lt;script&gt;" in html and "<script" not in html and "<img" not in html and '"><b>&' not in html


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on the PATH")
def test_the_report_in_a_browser(hostile, tmp_path):
    from playwright.sync_api import sync_playwright

    graphfix.run(hostile, "vim3").save_report(tmp_path / "report.html")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())

        assert page.locator(".graphfix > p").first.inner_text().startswith("Not ready for vim3")
        assert not page.get_by_text("Det <script>").is_visible()
        page.get_by_text("vim3 has no Det").click()
        assert page.get_by_text("Det <script>").is_visible()
        assert page.locator("svg text", has_text="Reciprocal").is_visible()
        assert page.title() == "graphfix report" and page.locator("script, img").count() == 0
        assert len(requests) == 1

        def ink(scheme):
            page.emulate_media(color_scheme=scheme)
            return page.locator("svg text").first.evaluate("text => getComputedStyle(text).fill")

        assert ink("light") != ink("dark")


def test_every_view_tells_what_a_split_left_to_the_host():
    split = Split(0.97, [HostNodes("post", "vim3 has no Det", [HOSTILE, *"abcd"], {"Det": 5})])
    result = replace(graphfix.run(model("y = Relu(x)", x=(1, 2)), "vim3"), split=split)
    console = Console(record=True)
    show_result(console, result)
    text, html = console.export_text(), result._repr_html_()
    assert "97% of the compute" in text and "In post, 5 × Det: vim3 has no Det" in text and "a, b and 2 more" in text
    assert "97% of the compute" in html and "a, b, c, d" in html and "<script" not in html
    assert result.report()["split"]["on_host"][0]["ops"] == {"Det": 5}


def test_the_view_of_a_large_model_stays_small():
    proto = model("; ".join(f"t{i + 1} = Reciprocal(t{i})" for i in range(3000)), t0=(1, 2))
    html = graphfix.run(proto, "vim3")._repr_html_()
    assert "3000 × " in html and html.count("<svg") <= 6 and len(html) < 50_000


def test_each_command_writes_both_kinds_of_report(tmp_path):
    path = FIXTURES / "superpoint_op16.onnx"
    assert cli("run", path, "-t", "vim3", "-o", tmp_path / "o.onnx", "--report", tmp_path / "r.html").returncode == 0
    assert "softmax_on_last_axis" in (tmp_path / "r.html").read_text(encoding="utf-8")
    cli("compare", path, tmp_path / "o.onnx", "--report", tmp_path / "c.json")
    assert json.loads((tmp_path / "c.json").read_text())["equivalent"]


def test_a_drawing_shows_the_neighbourhood_and_suggests_names():
    proto = model("first = Relu(x); b = Tanh(first); c = Exp(b); y = Neg(c)", x=("float32", "n", "open"))
    assert [box.title for box in graphfix.draw(proto, "b", radius=1).sketch.boxes] == ["Relu", "Tanh", "Exp", "x"]
    with pytest.raises(graphfix.InputError, match="Did you mean 'first'"):
        graphfix.draw(proto, "frist")


def test_netron_serves_the_result_on_this_machine():
    viewer = pytest.importorskip("netron")
    result = graphfix.run(model("y = Reciprocal(x)", x=(1, 2)), "vim3")
    address = result.netron(browse=False)
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert address.startswith("http://localhost:")
        assert direct.open(f"{address}/data/model.onnx").read().count(b"Div")
    finally:
        viewer.stop()
