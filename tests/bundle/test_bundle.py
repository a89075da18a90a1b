"""From photos to a bundle, whose scripts run in a process of their own. The boards' libraries are stand-ins."""

import ast
import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from support import ROOT, outputs_of, profile

import graphfix
from graphfix import InputError
from graphfix.bundle.board import run as runner
from graphfix.files.images import read_frame
from graphfix.records.images import ImageInput
from graphfix.testing import model, weights
from graphfix.vendors.toolchains import toolchain_named

MEAN, STD = np.float32([120, 110, 100]), np.float32([60, 50, 40])
NASTY = 'it\'s $(touch hacked) `touch hacked` "é"\n'
needs_bash = pytest.mark.skipif(sys.platform != "linux", reason="the SDK runs only on Linux")
needs_rknn = pytest.mark.skipif(not toolchain_named("rknn-2.5").installed, reason="rknn-2.5 is not installed")


def network(name="x"):
    text = "a = Conv<pads=[1,1,1,1]>(x, w, b); r = Relu(a); y = Conv(r, v); z = Sigmoid(a)"
    proto = model(text, opset=13, x=(1, 3, 8, 10), w=weights(4, 3, 3, 3) / 3, b=weights(4), v=weights(2, 4, 1, 1))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    proto.graph.output[0].name = proto.graph.node[2].output[0] = f"{name} out"
    return proto


def frames(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 10, 3), np.uint8)


def make(folder, proto=None, count=6, **options):
    proto = proto or network()
    inputs = [{proto.graph.input[0].name: frame} for frame in frames(count)]
    options = {"inputs": inputs, "mean": MEAN, "std": STD, "camera": True, "bundle": folder} | options
    return graphfix.run(proto, options.pop("target", "vim3"), **options)


def python(folder, *arguments, **options):
    command = [sys.executable, "-B", *map(str, arguments)]
    ran = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in ran.stderr or "Delegate.__del__" in ran.stderr, ran.stderr
    return ran


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made") / "my $(touch hacked) bundle"
    assert make(folder, network(NASTY)).ready
    return folder


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / bundle.name)


@pytest.mark.parametrize("options", [{}, {"camera": False, "bgr": True}, {"cut_at": "a"}])
def test_the_runner_gives_the_originals_outputs_for_a_photo(tmp_path, options):
    folder, frame = tmp_path / "bundle", frames(1)[0]
    assert make(folder, **options).ready
    Image.fromarray(frame).save(tmp_path / "photo.png")
    assert python(folder, folder / "run.py", "photo.png", "--runtime", "cpu", "--save", "out.npz").returncode == 0
    pixels = frame[..., ::-1] if "bgr" in options else frame
    expected = outputs_of(network(), {"x": ((pixels - MEAN) / STD).transpose(2, 0, 1)[None]})
    got = np.load(tmp_path / "out.npz")
    assert list(got) == ["x out", "z"]
    for want, have in zip(expected, got.values(), strict=True):
        np.testing.assert_allclose(have, want, atol=0.03 * np.ptp(want))


def test_the_runner_serves_both_of_the_hosts_parts_and_outputs_of_any_kind(tmp_path):
    text = "p = Det(m); a = Mul(x, p); t = Tanh(a); c = Conv(t, w); y = NonZero(c); s = SequenceConstruct(c, c)"
    proto, folder = model(text, opset=13, x=(1, 3, 4, 4), m=(2, 2), w=weights(2, 3, 1, 1)), tmp_path / "bundle"
    inputs = [{"x": x, "m": np.float32([[1, 0], [1, 2]])} for x in weights(4, 1, 3, 4, 4)]
    assert set(graphfix.run(proto, "vim3", inputs=inputs, split=True, bundle=folder).parts) == {"pre", "npu", "post"}
    assert python(folder, folder / "selftest.py", "--runtime", "cpu").returncode == 0
    outputs = runpy.run_path(folder / "run.py")["Model"]("cpu")(inputs[0])
    assert outputs["y"].dtype == np.int64
    np.testing.assert_allclose(outputs["s"], outputs_of(proto, inputs[0])[1], atol=0.03)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_runner_fits_a_frame_as_the_calibration_did(tmp_path, resize, channels):
    photo = np.random.default_rng(0).integers(0, 256, (37, 20, 3), np.uint8)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    image = ImageInput("x", "NCHW", 8, 10, channels, (0,), (1,), resize=resize)
    fitted = runner._resized(photo, vars(image) | {"border": 114})
    np.testing.assert_array_equal(fitted.reshape(8, 10, channels), read_frame(tmp_path / "photo.png", image))


def test_the_self_test_passes_and_can_fail(copy, tmp_path):
    ran = python(copy, copy / "selftest.py", "--runtime", "cpu")
    assert ran.returncode == 0 and "agrees" in ran.stdout and " ms" in ran.stdout
    make(tmp_path / "other", network(NASTY), bgr=True)
    shutil.copy(tmp_path / "other" / "model.tflite", copy)
    ran = python(copy, copy / "selftest.py", "--runtime", "cpu")
    assert ran.returncode == 1 and "DOES NOT AGREE" in ran.stdout


def test_a_missing_delegate_is_an_error_and_not_a_run_on_the_cpu(bundle):
    ran = python(bundle, bundle / "selftest.py")
    assert ran.returncode == 1 and "libvx_delegate.so" in ran.stderr


def test_the_ports_are_described_under_the_users_names(bundle):
    ports = json.loads((bundle / "ports.json").read_text())
    frame = {"name": NASTY, "shape": [1, 8, 10, 3], "dtype": "uint8", "scale": 1, "zero_point": 0, "layout": "NHWC"}
    assert ports["inputs"] == [frame]
    assert [(port["name"], port["layout"]) for port in ports["outputs"]] == [(f"{NASTY} out", "NCHW"), ("z", "NCHW")]


def test_the_scripts_are_python_3_8_and_know_nothing_of_graphfix(bundle):
    for script in (*bundle.glob("*.py"), ROOT / "graphfix/vendors/rknn/kit/sdk/convert.py"):
        nodes = ast.walk(ast.parse(script.read_text(), feature_version=(3, 8)))
        assert "graphfix" not in " ".join(ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom))


# Each keeps its arguments, and checks that it can read its data.
PEGASUS = """
import json, pathlib, sys
print(json.dumps(sys.argv[1:]), file=open(pathlib.Path(__file__).with_name("calls"), "a"))
if "generate" in sys.argv:
    assert all(pathlib.Path(name).exists() for name in open("dataset.txt").read().split())
    pathlib.Path("model_inputmeta.yml").write_text("category: image\\nreverse_channel: true\\n")
"""
CONVERT = """
import pathlib, shutil, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert all(pathlib.Path(name).exists() for name in open(given["--source-files"]).read().split())
pathlib.Path("outputs/graphfix").mkdir(parents=True)
shutil.copy(given["--model"], "outputs/graphfix/graphfix.nb")
pathlib.Path("outputs/graphfix/libnn_graphfix.so").write_text(given["--kboard"])
"""
# It runs the ONNX file that the stand-in above passed off as a .nb.
KSNN = """
import enum, onnxruntime
class KSNN:
    def __init__(self, board): pass
    def nn_init(self, library=None, model=None, level=0):
        self.session = onnxruntime.InferenceSession(open(model, "rb").read())
        return enum.Enum("ksnn_stat", {"STAT_SUCCESS": 0}).STAT_SUCCESS
    def nn_inference(self, cv_img, platform=None, reorder="0 1 2", input_tensor=1, output_tensor=1):
        feeds = {port.name: cv_img[index] for index, port in enumerate(self.session.get_inputs()[:input_tensor])}
        return [value.ravel() for value in self.session.run(None, feeds)[:output_tensor]]
"""


def run_in_sdk(script, tool, code, *arguments):
    path = script.parents[2] / "the sdk" / "acuity-toolkit" / tool
    path.parent.mkdir(parents=True)
    path.write_text(f"#!{sys.executable}\n{code}")
    path.chmod(0o755)
    subprocess.run(["bash", script, "the sdk", *arguments], cwd=script.parents[2], check=True)
    assert not list(script.parents[2].rglob("hacked"))
    return path


@needs_bash
@pytest.mark.parametrize("chip", [None, "VIPNANOQI_PID0X7D"])
def test_pegasus_gets_every_sample_and_the_chip(copy, chip):
    tool = run_in_sdk(copy / "sdk/pegasus.sh", "bin/pegasus", PEGASUS, *filter(None, [chip]))
    calls = {call[0]: call for call in map(json.loads, tool.with_name("calls").read_text().splitlines())}

    def option(command, name):
        return calls[command][calls[command].index(name) + 1]

    assert list(calls) == ["import", "generate", "quantize", "export"]
    assert (option("quantize", "--iterations"), option("export", "--optimize")) == ("6", chip or "VIPNANOQI_PID0X88")
    assert option("import", "--outputs").split() == [p.name for p in onnx.load(copy / "sdk/model.onnx").graph.output]
    assert "true" not in (copy / "sdk/pegasus/model_inputmeta.yml").read_text()
    np.testing.assert_array_equal(np.load(copy / "sdk/calibration/5_0.npy"), frames(6)[5].transpose(2, 0, 1))


@needs_bash
def test_ksnn_runs_what_its_script_built(copy, tmp_path):
    run_in_sdk(copy / "sdk/ksnn.sh", "python/convert", CONVERT, "VIPNANOQI_PID0X99")
    assert (copy / "sdk/libnn_model.so").read_text() == "VIM3L"
    (tmp_path / "ksnn").mkdir()
    (tmp_path / "ksnn/api.py").write_text(KSNN)
    ran = python(copy, copy / "selftest.py", "--runtime", "ksnn", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ran.returncode == 0, ran.stdout


# It runs the SDK's ONNX file, on what rknn-toolkit-lite2 documents: NHWC frames, which it normalizes itself.
RKNN_LITE = """
import json, pathlib, numpy, onnxruntime
class RKNNLite:
    def load_rknn(self, path):
        self.folder = pathlib.Path(path).parent
        return 0 if open(path, "rb").read(4) == b"RKNN" else -1
    def init_runtime(self):
        return 0
    def inference(self, inputs):
        given = json.loads((self.folder / "ports.json").read_text())["normalization"]
        planes = ((inputs[0] - numpy.float32(given["mean"])) / numpy.float32(given["std"])).transpose(0, 3, 1, 2)
        return onnxruntime.InferenceSession(self.folder / "sdk/model.onnx").run(None, {"x": planes})
"""


@needs_rknn
@pytest.mark.parametrize("half", [False, True])
def test_a_bundle_for_rockchip(tmp_path, half):
    folder, toolchain = tmp_path / "my bundle", toolchain_named("rknn-2.5")
    result = make(folder, target="rk3588", half=half, binary=tmp_path / "m.rknn")
    assert result.ready and (result.vendors[0].losses[0].snr_db > 50) == half
    assert (tmp_path / "m.rknn").read_bytes() == (folder / "model.rknn").read_bytes()
    (frame,) = json.loads((tmp_path / "m.rknn.json").read_text())["inputs"]
    assert (frame["shape"], frame["dtype"]) == ([1, 8, 10, 3], "float16" if half else "int8")
    assert frame["scale"] == (None if half else pytest.approx((255 + np.ptp(MEAN)) / 255, rel=0.01))

    (tmp_path / "rknnlite").mkdir()
    (tmp_path / "rknnlite/api.py").write_text(RKNN_LITE)
    assert python(folder, folder / "selftest.py", env=os.environ | {"PYTHONPATH": str(tmp_path)}).returncode == 0
    np.savez(tmp_path / "in.npz", x=frames(1))
    command = [toolchain.interpreter, folder / "run.py", "in.npz", "--runtime", "simulator", "--save", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    got, expected = np.load(tmp_path / "out.npz"), ((frames(1) - MEAN) / STD).transpose(0, 3, 1, 2)
    for port, want in zip(
        json.loads((folder / "ports.json").read_text())["outputs"], outputs_of(network(), {"x": expected}), strict=True
    ):
        np.testing.assert_allclose(got[port["name"]], want, atol=0.03 * np.ptp(want))
        if not half:
            levels = got[port["name"]] / port["scale"] + port["zero_point"]
            np.testing.assert_allclose(levels, levels.round().clip(-128, 127), atol=0.01)


def test_a_second_bundle_replaces_the_first_and_nothing_else(copy):
    kept = [copy / name for name in ("notes.txt", "sdk/model.nb", "sdk/calibration/mine.npy")]
    for path in kept:
        path.write_text("mine")
    assert make(copy, count=2).ready
    assert sorted(path.name for path in copy.glob("sdk/calibration/*")) == ["0_0.npy", "1_0.npy", "mine.npy"]
    assert all(path.read_text() == "mine" for path in kept)
    assert python(copy, copy / "selftest.py", "--runtime", "cpu").returncode == 0


@pytest.mark.parametrize(("name", "why"), [("run.py", "has been changed"), ("model.post.onnx", "not of an earlier")])
def test_a_file_of_the_users_stops_the_run(copy, name, why):
    (copy / name).write_text("mine")
    before = snapshot(copy)
    with pytest.raises(InputError, match=f"{name}, which .*{why}"):
        make(copy)
    assert snapshot(copy) == before


def test_the_bundle_replaces_no_input_and_no_other_output(copy, tmp_path):
    with pytest.raises(InputError, match="is an input of this run"):
        graphfix.run(copy / "model.onnx", "vim3", inputs={NASTY: frames(1)}, bundle=copy)
    with pytest.raises(InputError, match="another output of this run"):
        make(copy, binary=copy / "model.tflite")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="it is a file"):
        make(tmp_path / "file")


def test_a_failure_while_writing_leaves_the_earlier_bundle(copy, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = snapshot(copy)
    monkeypatch.setattr("graphfix.bundle.contents._write_kit", full)
    with pytest.raises(InputError, match="No space"):
        make(copy, count=2)
    assert snapshot(copy) == before


def test_a_tflite_comes_with_its_ports_and_its_figures(tmp_path):
    result = make(None, binary=tmp_path / "m.tflite")
    (verdict,) = result.vendors
    assert result.ready and not verdict.by_vendor and verdict.samples == 6
    assert {loss.output for loss in verdict.losses} == {"x out", "z"} and verdict.losses[0].snr_db > 30
    lite = runner.TFLite((tmp_path / "m.tflite").read_bytes())
    described = json.loads((tmp_path / "m.tflite.json").read_text())["outputs"]
    assert [(port["scale"], port["zero_point"]) for port in described] == [p["quantization"] for p in lite.outputs]


def test_a_file_that_8_bits_ruin_is_not_written(tmp_path):
    """The profile claims not to quantize, so only the check of the file can tell."""
    target = profile(tmp_path, 'opset = 11\ntoolchains = ["acuity-6.6"]')
    proto = model("a = Mul(x, k); y = Div(a, k)", opset=11, x=(1, 64), k=1000 ** weights(64))
    (tmp_path / "m.tflite").write_text("earlier")
    options = {"passes": [], "binary": tmp_path / "m.tflite", "bundle": tmp_path / "bundle"}
    result = graphfix.run(proto, target, inputs={"x": weights(8, 1, 64)}, **options)
    assert not result.ready and result.vendors[0].verdict == "ruined"
    assert (tmp_path / "m.tflite").read_text() == "earlier" and not (tmp_path / "bundle").exists()
    with pytest.raises(InputError, match="--inputs"):
        graphfix.run(proto, target, **options)


def test_an_operator_that_the_delegate_lacks_is_named_with_a_way_out(tmp_path):
    proto = model("t = Tanh(x); [best] y, i = TopK(t, k)", opset=11, x=(1, 64), k=[3])
    target = profile(tmp_path, 'opset = 11\ntoolchains = ["acuity-6.6"]')
    options = {"inputs": {"x": weights(8, 1, 64)}, "binary": tmp_path / "m.tflite"}
    (verdict,) = graphfix.run(proto, target, **options).vendors
    assert verdict.node == "best" and verdict.cause.endswith("--cut-at t") and not (tmp_path / "m.tflite").exists()
    assert graphfix.run(proto, target, cut_at="t", **options).ready


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"binary": "m.nb"}, "newer .nb format.*--binary FILE.tflite.*--bundle FOLDER"),
        ({"binary": "m.tflite", "target": "rk3588"}, "Name a .rknn file"),
        ({"binary": "m.tflite", "target": "jetson"}, "no TFLite delegate for jetson"),
        ({"bundle": "b", "target": "jetson"}, "no runtime for the boards of jetson"),
    ],
)
def test_a_file_that_the_board_would_not_run_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        make(None, **options)
    assert not list(tmp_path.iterdir())
