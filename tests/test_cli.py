import json
import os
import pty
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from support import FIXTURES, cli
from typer.main import get_command

from graphfix.cli import app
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
        (["--input-value", "16000"], "sr:16000"),
        (["--mean", "imagenet"], "takes numbers"),
        (["--quantize"], "--inputs"),
        (["--passes", "fold", "--skip", "rank"], "not both"),
    ],
)
def test_bad_usage_is_one_message_and_nothing_written(tmp_path, options, words):
    shutil.copy(FIXTURES / "colouriser_dynamo.onnx", tmp_path / "m.onnx")
    ran = cli("run", "m.onnx", "--target", "vim3", *options, cwd=tmp_path)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1) and words in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(
    ("line", "inputs", "cuts"),
    [
        ("m.onnx -t vim3 --inputs a b --cut-at A B -o c", "ab", "AB"),
        ("m.onnx --inputs a --inputs=b c --split -tvim3 --cut-at A", "abc", "A"),
        ("-t vim3 --inputs a m.onnx --cut-at A B", "a", "AB"),
        ("-t vim3 --inputs a b --cut-at A m.onnx", "ab", "A"),
        ("-t vim3 --inputs a b m", "ab", ""),
        ("--inputs a b -t vim3 m", "ab", ""),
        ("-t vim3 --inputs a b -- m", "ab", ""),
    ],
)
def test_several_values_follow_one_option(line, inputs, cuts):
    params = get_command(app).commands["run"].make_context("run", line.split()).params
    assert str(params["model"]) in ("m", "m.onnx")
    assert ("".join(params["inputs"]), "".join(params["cut_at"] or ())) == (inputs, cuts)


def test_from_photos_to_a_model_that_takes_frames(tmp_path):
    original = model("a = Conv(x, w); y = Mul(a, gain)", x=(None, 3, "H", "W"), gain=(1,), w=np.ones((2, 3, 3, 3), "f"))
    onnx.save(original, tmp_path / "m.onnx")
    for name in ("red", "teal"):
        Image.new("RGB", (20, 10), name).save(tmp_path / f"{name}.jpg")
    options = "--inputs red.jpg teal.jpg --input-shape 1,3,8,8 --input-value gain:0.5 --mean [120, 110, 100] --std 57.5"
    options = [*options.split(), "--bgr", "--resize", "letterbox", "--camera"]

    ran = cli("run", "m.onnx", "-t", "vim3", *options, cwd=tmp_path)
    assert ran.returncode == 0 and "uint8 [1, 8, 8, 3]" in ran.stdout
    assert cli("compare", *options, "m.onnx", "m.vim3.onnx", cwd=tmp_path).returncode == 0
    assert cli("check", "m.vim3.onnx", "-t", "vim3", "--inputs", ".", cwd=tmp_path).returncode == 0


def test_a_terminal_shows_a_bar_that_fills():
    script = "from graphfix.cli.screen import progress_bar\nwith progress_bar() as show: show('[b]sample 3 of 4')"
    reader, writer = pty.openpty()
    terminal = {"TERM": "xterm", "NO_COLOR": "1", "PYTHONUTF8": "1"}
    subprocess.run([sys.executable, "-c", script], stderr=writer, env=terminal, check=True)
    last = os.read(reader, 1 << 16).decode().rpartition("0:00:")[2]
    os.close(reader), os.close(writer)
    assert "[b]sample 3 of 4" in last and last.count("━") == 12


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
