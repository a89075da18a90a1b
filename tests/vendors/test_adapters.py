"""The adapter of docs/vendors.md, as another package would ship it, on a toolchain made of onnxruntime."""

import json
import os
import re
import sys

import numpy as np
import onnx
import pytest
from support import ROOT, cli, profile

import graphfix
from graphfix.testing import model, weights
from graphfix.vendors.choice import choose_toolchains, toolchains_for

# It miscomputes Sin, and overflows on Cos.
SDK = """
import pathlib, onnx, onnxruntime

class load:
    def __init__(self, path):
        self.path, self.ops = path, [node.op_type for node in onnx.load(path).graph.node]

    def run(self, sample):
        outputs = onnxruntime.InferenceSession(self.path).run(None, sample)
        return [y * (2 if "Sin" in self.ops else 1.002) for y in outputs]

    def compile(self, chip, path):
        if "Cos" in self.ops:
            print("overflow in a register")
        pathlib.Path(path).write_text(chip)
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def run_with_acme(tmp_path):
    page = (ROOT / "docs" / "vendors.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", page, re.DOTALL):
        write(tmp_path / name, code)
    write(tmp_path / "acme-1.dist-info" / "METADATA", "Name: acme\nVersion: 1\n")
    write(tmp_path / "acme-1.dist-info" / "entry_points.txt", "[graphfix.vendors]\nacme = acme:TOOLCHAINS\n")
    home = tmp_path / "toolchains" / "acme-1"
    write(home / "acme_sdk.py", SDK)
    write(home / "ready", "")
    write(home / "bin" / "python", f'#!/bin/sh\nshift\nPYTHONPATH="{home}" exec "{sys.executable}" -P "$@"\n')
    (home / "bin" / "python").chmod(0o755)
    write(tmp_path / "npu.toml", 'format = 1\nopset = 17\ntoolchains = ["acme-1"]\nchip = "A1"')
    np.savez(tmp_path / "sample.npz", x=weights(1, 6))

    def run(op):
        onnx.save(model(f"a = Tanh(x); [middle] b = {op}(a); y = Exp(b)", x=(1, 6)), tmp_path / "in.onnx")
        arguments = "run in.onnx --target npu.toml --inputs sample.npz --binary net.acme --report report.json"
        variables = {"PYTHONPATH": str(tmp_path), "GRAPHFIX_TOOLCHAINS": str(home.parent)}
        ran = cli(*arguments.split(), cwd=tmp_path, env=os.environ | variables)
        return ran, json.loads((tmp_path / "report.json").read_text())["vendors"][0]

    return run


needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="toolchains run only on Linux")


@needs_fork
def test_a_packages_toolchain_compiles_for_the_profiles_chip(run_with_acme, tmp_path):
    ran, verdict = run_with_acme("Abs")
    assert ran.returncode == 0 and (tmp_path / "net.acme").read_text() == "A1"
    assert verdict["chip"] == "A1" and 1e-3 <= verdict["error"] <= 2e-3
    assert re.search(r"to within 0\.1\d*%\. It compiles for the chip A1\.", " ".join(ran.stdout.split()))


@needs_fork
@pytest.mark.parametrize(("op", "expected"), [("Sin", ["wrong", "simulate"]), ("Cos", ["rejected", "compile"])])
def test_a_fault_fails_the_run_and_leaves_no_binary(run_with_acme, tmp_path, op, expected):
    ran, verdict = run_with_acme(op)
    assert ran.returncode == 1 and not (tmp_path / "net.acme").exists()
    assert [verdict[key] for key in ("verdict", "stage", "node")] == [*expected, "middle"]


@needs_fork
@pytest.mark.parametrize(("step", "expected"), [(0.001, "ok"), (10, "ruined")])
def test_a_toolchains_own_rounding_is_measured_and_can_ruin_the_binary(run_with_acme, tmp_path, step, expected):
    worker, simulate = tmp_path / "acme" / "worker.py", "job.keep_outputs(net.run(job.sample(0)))"
    rounded = f"job.keep_quantized([(y / {step}).round() * {step} for y in net.run(job.sample(0))])"
    worker.write_text(worker.read_text().replace(simulate, f"{simulate}; {rounded}"))
    ran, verdict = run_with_acme("Abs")
    assert (verdict["verdict"], verdict["samples"], verdict["losses"][0]["output"]) == (expected, 1, "y")
    assert (tmp_path / "net.acme").exists() == (ran.returncode == 0) == (expected == "ok")


@pytest.fixture
def all_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIX_TOOLCHAINS", str(tmp_path))
    for name in ("acuity-6.57", "rknn-2.5"):
        write(tmp_path / name / "ready", "")
        write(tmp_path / name / "bin" / "python", "")


@pytest.mark.usefixtures("all_installed")
@pytest.mark.parametrize(
    ("text", "for_binary", "message"),
    [
        ('extends = "rk3588"\nchip = "rk3566"', True, None),
        ('extends = "rk3588"', False, None),
        ('extends = "rk3588"', True, 'from its base.*chip = "rk3588"'),
        ('extends = "vim3"', True, 'from its base.*chip = "VIPNANOQI_PID0X88"'),
        ('opset = 11\ntoolchains = ["acuity-6.57"]', False, None),
        ('opset = 11\ntoolchains = ["acuity-6.57"]', True, "names none.*chip = "),
        ('opset = 19\ntoolchains = ["rknn-2.5"]', False, "names none.*chip = "),
        ('extends = "vim3"\ntoolchains = ["rknn-2.5"]', False, "does not compile for 'VIPNANOQI"),
    ],
)
def test_a_chip_is_never_guessed(tmp_path, text, for_binary, message):
    target = profile(tmp_path, text)
    if message is None:
        assert choose_toolchains(target, True, for_binary)
    else:
        with pytest.raises(graphfix.InputError, match=message):
            choose_toolchains(target, True, for_binary)


@pytest.mark.usefixtures("all_installed")
def test_only_a_binary_that_a_toolchain_compiles_needs_one(tmp_path):
    def needed(target, binary=None, bundle=None):
        return [toolchain.name for toolchain in toolchains_for(target, False, binary, bundle)]

    vim3, rk3588 = map(graphfix.load_target, ("vim3", "rk3588"))
    assert not needed(vim3, tmp_path / "m.TFLITE", tmp_path / "bundle")
    assert needed(rk3588, bundle=tmp_path / "bundle") == ["rknn-2.5"]
    newer = profile(tmp_path, 'extends = "vim3"\nchip = "VIP9000PICO_PID0XEE"')
    assert needed(newer, tmp_path / "m.nb") == ["acuity-6.57"]


@needs_fork
def test_a_worker_that_keeps_no_binary_fails_the_run(run_with_acme, tmp_path):
    worker = tmp_path / "acme" / "worker.py"
    worker.write_text(worker.read_text().replace('job.keep_binary("net.bin")', "pass"))
    ran, verdict = run_with_acme("Abs")
    assert ran.returncode == 1 and verdict["cause"] == "it wrote no binary"
