import json
import os
import shlex
import shutil
import subprocess
import sys

import onnx
import pytest
from support import FIXTURES, cli

from graphfix.testing import model


def test_run_writes_the_model_beside_the_input_and_a_report(tmp_path):
    shutil.copy(FIXTURES / "jde_op11.onnx", tmp_path / "jde.onnx")
    assert cli("check", "jde.onnx", "--target", "vim3", cwd=tmp_path).returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["jde.onnx"]

    ran = cli(
        "run", "jde.onnx", "--target", "vim3", "--input-shape", "image:1,3,96,160", "--report", "r.json", cwd=tmp_path
    )
    report = json.loads((tmp_path / "r.json").read_text())

    assert ran.returncode == 0 and "nodes changed" in ran.stdout and "Ready for vim3" in ran.stdout
    assert (report["format"], report["ready"], report["written"]) == (1, True, ["jde.vim3.onnx"])
    assert any(step["name"] == "scatter" and step["nodes_changed"] for step in report["passes"])
    assert cli("check", "jde.vim3.onnx", "--target", "vim3", cwd=tmp_path).returncode == 0
    assert cli("compare", "jde.onnx", "jde.vim3.onnx", cwd=tmp_path).returncode == 0


def test_a_skipped_pass_leaves_its_blockers(tmp_path):
    ran = cli(
        "run", FIXTURES / "yolox_dynamo.onnx", "--target", "vim3", "--skip", "scatter", "-o", tmp_path / "out.onnx"
    )
    assert ran.returncode == 1 and "ScatterND node_" in ran.stdout and (tmp_path / "out.onnx").exists()


def test_a_detector_is_shown_the_command_that_works(tmp_path):
    ran = cli("run", FIXTURES / "retinanet_op17.onnx", "--target", "vim3", "-o", "my net.onnx", cwd=tmp_path)
    assert ran.returncode == 1
    command = shlex.split(ran.stdout.splitlines()[-1].partition("run: ")[2])
    assert cli(*command[1:], cwd=tmp_path).returncode == 0
    assert (tmp_path / "my net.post.onnx").exists()


def test_names_stay_text(tmp_path):
    proto = model("y = NonZero(x)", x=(1, 4))
    proto.graph.node[0].name = "[bold]a[/x]\x1b[2J"
    onnx.save(proto, tmp_path / "m.onnx")
    ran = cli("check", tmp_path / "m.onnx", "--target", "vim3")
    assert "[bold]a[/x]\\x1b[2J" in ran.stdout and "\x1b" not in ran.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--input-shape", "x:1;3"], "images:1,3,320,576"),
        (["--report", "r.txt"], ".json"),
        (["-o", "missing/out.onnx"], "does not exist"),
        (["out.onnx"], "-o"),
        (["--passes", "fold", "--skip", "rank"], "not both"),
    ],
)
def test_bad_usage_is_one_message_and_nothing_written(tmp_path, options, words):
    shutil.copy(FIXTURES / "colouriser_dynamo.onnx", tmp_path / "m.onnx")
    ran = cli("run", "m.onnx", "--target", "vim3", *options, cwd=tmp_path)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1) and words in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_the_listings():
    assert "scatter" in cli("passes").stdout
    assert "simulator" in cli("targets").stdout
    assert "acuity-6.6" in cli("vendor", "list").stdout


def test_help_loads_neither_onnx_nor_onnxruntime():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "graphfix", "--help"], capture_output=True, text=True, check=True
    )
    assert "typer" in ran.stderr and "onnx" not in ran.stderr


def test_a_run_leaves_no_telemetry_behind(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")}
    ran = cli("run", FIXTURES / "superpoint_op16.onnx", "-t", "vim3", "-o", tmp_path / "m.onnx", env=environment | home)
    assert ran.returncode == 0 and [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
