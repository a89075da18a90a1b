import os
import re

import nbformat
import onnx
import pytest
from nbclient import NotebookClient
from support import FIXTURES, ROOT, cli, operators

import graphfix
from graphfix.testing import model

RULE_FILE = ROOT / "examples" / "softsign.py"


def test_a_rule_file_runs_from_the_command_line_and_from_python(tmp_path):
    onnx.save(model("y = Softsign(x)", x=(1, 4)), tmp_path / "m.onnx")
    assert cli("run", tmp_path / "m.onnx", "--target", "vim3", "--rules", RULE_FILE).returncode == 0
    result = graphfix.run(tmp_path / "m.onnx", "vim3", rules=RULE_FILE)
    assert result.model == onnx.load(tmp_path / "m.vim3.onnx") and "Softsign" not in operators(result.model)
    assert len(RULE_FILE.read_text().splitlines()) <= 10


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1", "defines no rule"),
        ("\nundefined", "line 2: NameError"),
        ("def (", "SyntaxError"),
        ('from graphfix import rule\n@rule("relu")\ndef f(node, op): ...', "Did you mean 'Relu'"),
    ],
)
def test_a_broken_rule_file_is_named(tmp_path, code, words):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(graphfix.InputError, match=words):
        graphfix.run(model("y = Relu(x)", x=(1, 2)), "vim3", rules=tmp_path / "mine.py")


def test_a_package_adds_passes_and_targets(tmp_path):
    (tmp_path / "acme.py").write_text(RULE_FILE.read_text() + f"PROFILE = {str(tmp_path / 'acme1.toml')!r}\n")
    (tmp_path / "acme1.toml").write_text('format = 1\nextends = "vim3"\n')
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info" / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info" / "entry_points.txt").write_text(
        "[graphfix.passes]\nacme = acme:softsign_by_abs\n[graphfix.targets]\nacme = acme:PROFILE\n"
    )
    onnx.save(model("y = Softsign(x)", x=(1, 4)), tmp_path / "m.onnx")
    ran = cli("run", tmp_path / "m.onnx", "--target", "acme1", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ran.returncode == 0 and "softsign_by_abs" in ran.stdout


def test_stepping_forth_and_back():
    path = FIXTURES / "yolox_dynamo.onnx"
    steps = graphfix.Stepper(path, "vim3")
    assert "ScatterND" not in operators(steps.step("scatter").model)
    assert "ScatterND" in operators(steps.back().model)
    while steps.upcoming():
        assert steps.step().verified
    assert steps.result.ready and operators(steps.result.model) == operators(graphfix.run(path, "vim3").model)
    first = steps.history[1]
    assert steps.back(1) is first and len(steps.applied) == 1


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run(path):
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": str(path.parent)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<svg" in output.get("data", {}).get("text/html", "") for output in outputs)


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_code_samples_run(page, tmp_path, monkeypatch):
    for folder in ("fixtures", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    scope = {}
    for sample in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(sample, scope)
