import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from files.models import plain, three_parts
from support import assert_same, cli

import graphfix
from graphfix import InputError, jobs
from graphfix.files import destinations, save
from graphfix.testing import model, weights

RULES = "from graphfix import rule\n@rule('Abs')\ndef idle(node, op): pass\n"
READ = ["m.onnx", "w.data", "s.npz", "rules.py", "mine.toml", "base.toml"]
OPTIONS = {"inputs": "s.npz", "rules": "rules.py"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(heavy(), "m.onnx", save_as_external_data=True, location="w.data")
    np.savez("s.npz", x=weights(1, 128))
    Path("rules.py").write_text(RULES)
    Path("base.toml").write_text('format = 1\nextends = "vim3"\n')
    Path("mine.toml").write_text('format = 1\nextends = "base.toml"\n')
    return tmp_path


@pytest.fixture
def no_work(monkeypatch):
    for job in ("run", "check", "compare"):
        monkeypatch.setattr(jobs, job, lambda *_: pytest.fail("the work began"))


def heavy(columns=128):
    return model("y = MatMul(x, w)", x=(1, 128), w=weights(128, columns))


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def link(kind, name, to):
    (Path(name).symlink_to if kind == "symlink" else Path(name).hardlink_to)(to)


@pytest.mark.parametrize("name", READ)
@pytest.mark.parametrize("kind", ["symlink", "hard link"])
def test_no_output_replaces_a_file_that_the_run_reads(no_work, name, kind):
    for other in ("out.onnx", "r.json", "split.post.onnx"):
        link(kind, other, name)
    before = contents()
    for outputs in (
        {"output": name},
        {"output": "out.onnx"},
        {"report": "r.json"},
        {"output": "split.onnx", "split": True},
    ):
        with pytest.raises(InputError, match="never overwrites"):
            graphfix.run("m.onnx", "mine.toml", **OPTIONS, **outputs)
    with pytest.raises(InputError, match="never overwrites"):
        graphfix.check("m.onnx", graphfix.load_target("mine.toml"), **OPTIONS, report="r.json")
    assert contents() == before


@pytest.mark.parametrize("name", READ)
def test_nor_does_a_later_save_even_from_another_folder(folder, monkeypatch, name):
    result = graphfix.run("m.onnx", "mine.toml", **OPTIONS)
    findings = [result, result.comparison, graphfix.check("m.onnx", "mine.toml", **OPTIONS)]
    Path("r.json").symlink_to(name)
    monkeypatch.chdir(folder.parent)
    with pytest.raises(InputError, match="never overwrites"):
        result.save(folder / name)
    for found in findings:
        with pytest.raises(InputError, match="never overwrites"):
            found.save_report(folder / "r.json")


@pytest.mark.parametrize("name", ["m.onnx", "w.data", "s.npz", "other.onnx"])
def test_nor_does_the_report_of_a_comparison(name):
    onnx.save(heavy(), "other.onnx")
    Path("r.json").symlink_to(name)
    with pytest.raises(InputError, match="never overwrites"):
        graphfix.compare("m.onnx", "other.onnx", inputs="s.npz", report="r.json")
    with pytest.raises(InputError, match="never overwrites"):
        graphfix.compare("m.onnx", "other.onnx", inputs="s.npz").save_report("r.json")


@pytest.mark.parametrize(
    "outputs",
    [
        {"output": "r.json", "report": "r.json"},
        {"output": "link.onnx", "report": "r.json"},
        {"output": "a.nb", "binary": "a.nb"},
        {"binary": "r", "report": "r.json"},
        {"output": "a.onnx", "binary": "a.acuity-6.57.log"},
        {"output": "a.onnx", "binary": "a.pre.onnx", "split": True},
    ],
)
def test_no_output_replaces_another(no_work, monkeypatch, outputs):
    toolchain = type("Toolchain", (), {"name": "acuity-6.57"})
    monkeypatch.setattr("graphfix.api.toolchains_for", lambda *_: [toolchain])
    Path("link.onnx").symlink_to("r.json")
    with pytest.raises(InputError, match="Two outputs"):
        graphfix.run("m.onnx", "vim3", inputs="s.npz", **outputs)


def test_nor_does_a_later_save():
    result = graphfix.run("m.onnx", "vim3", output="model.json", report="r.json")
    with pytest.raises(InputError, match="never overwrites"):
        result.save_report("model.json")
    with pytest.raises(InputError, match="never overwrites"):
        result.save("r.json")
    result.save("model.json")
    result.save_report("r.json")
    result.save("again.json")
    with pytest.raises(InputError, match="never overwrites"):
        result.save_report("again.json")
    with pytest.raises(InputError, match="names a folder"):
        result.save("absent/")


@pytest.fixture(params=["text", "model", "another model's part"])
def namesake(request):
    """A file of the user's, named like a part of det.onnx."""
    graphfix.run(plain(), "vim3", output="det.onnx")
    if request.param == "text":
        Path("det.post.onnx").write_text("mine")
    elif request.param == "model":
        onnx.save(model("z = Neg(y)", y=(1, 4)), "det.post.onnx")
    else:
        graphfix.run(three_parts(), "vim3", split=True, output="other.onnx")
        shutil.copy("other.post.onnx", "det.post.onnx")
    return Path("det.post.onnx").read_bytes()


def test_a_namesake_of_a_part_is_neither_removed_nor_chained(namesake):
    assert graphfix.run(plain(), "vim3", output="det.onnx").ready
    assert Path("det.post.onnx").read_bytes() == namesake
    if namesake == b"mine":  # it could as well be a damaged part
        with pytest.raises(graphfix.InputError, match="no readable model"):
            graphfix.Chain("det.onnx")
        return
    outputs = graphfix.Chain("det.onnx")({"x": [[1, -2, 3, -4]]})
    assert {name: value.tolist() for name, value in outputs.items()} == {"y": [[1, 0, 3, 0]]}


def test_nor_is_it_replaced_by_a_split(namesake, request):
    result, before = graphfix.run(three_parts(), "vim3", split=True), contents()
    with pytest.raises(InputError, match="did not write"):
        result.save("det.onnx")
    request.getfixturevalue("no_work")
    with pytest.raises(InputError, match="did not write"):
        graphfix.run(three_parts(), "vim3", split=True, output="det.onnx")
    assert contents() == before


@pytest.mark.parametrize("npu_part_deleted", [False, True])
def test_its_own_parts_are_replaced_and_removed(npu_part_deleted):
    for split, names in [(True, 3), (True, 3), (False, 1)]:
        graphfix.run(three_parts(), "vim3", split=split, output="det.onnx")
        assert len(list(Path().glob("det*"))) == names
        if npu_part_deleted:
            Path("det.onnx").unlink()


def test_a_part_that_is_the_input_is_spared():
    graphfix.run(three_parts(), "vim3", split=True, output="det.onnx")
    graphfix.run("det.post.onnx", "vim3", output="det.onnx")
    assert Path("det.post.onnx").exists()


def test_only_the_data_of_the_replaced_model_is_removed(monkeypatch):
    monkeypatch.setattr(save, "EMBEDDED_BYTES", 1000)
    Path("out.onnx.0123abcd.data").write_text("mine")
    graphfix.run(heavy(), "vim3", output="out.onnx")
    Path("out.onnx").rename("kept.onnx")
    for columns in (99, 100, 100):
        graphfix.run(heavy(columns), "vim3", output="out.onnx")
    assert len(list(Path().glob("out.onnx.*.data"))) == 3 and Path("out.onnx.0123abcd.data").read_text() == "mine"
    assert_same(heavy(), onnx.load("kept.onnx"))
    assert_same(heavy(100), onnx.load("out.onnx"))


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_stays_and_its_target_is_written(dangling):
    Path("store").mkdir()
    for name in ("out.onnx", "r.json"):
        Path(name).symlink_to(f"store/{name}")
        if not dangling:
            Path(name).write_text("earlier")
    graphfix.run("m.onnx", "vim3", output="out.onnx", report="r.json")
    assert Path("out.onnx").is_symlink() and Path("r.json").is_symlink()
    assert sorted(path.name for path in Path("store").iterdir()) == ["out.onnx", "r.json"]
    assert json.loads(Path("store/r.json").read_text())["ready"]
    assert_same(heavy(), onnx.load("store/out.onnx"))


def test_a_link_does_not_part_a_model_from_its_data(monkeypatch):
    monkeypatch.setattr(save, "EMBEDDED_BYTES", 1000)
    Path("store").mkdir()
    Path("out.onnx").symlink_to("store/out.onnx")
    with pytest.raises(InputError, match="a link into another folder"):
        graphfix.run("m.onnx", "vim3", output="out.onnx")


def test_a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask():
    Path("out.onnx").touch()
    Path("out.onnx").chmod(0o604)
    cli("run", "m.onnx", "-t", "vim3", "-o", "out.onnx", "--report", "r.json", umask=0o027)
    assert [stat.S_IMODE(Path(name).stat().st_mode) for name in ("out.onnx", "r.json")] == [0o604, 0o640]


@pytest.mark.parametrize("option", ["-o", "--report"])
@pytest.mark.parametrize("name", ["there.json/", "absent.json/", "there.json"])
def test_a_folder_is_no_output(option, name):
    Path("there.json").mkdir()
    before = contents()
    ran = cli("run", "m.onnx", "-t", "vim3", option, name)
    assert ran.returncode == 2 and "a folder. Name a file" in ran.stderr and contents() == before


@pytest.mark.parametrize("option", ["output", "report"])
def test_a_destination_that_cannot_be_written_is_refused_before_the_work(no_work, monkeypatch, option):
    def refusal(name):
        with pytest.raises(InputError) as caught:
            graphfix.run("m.onnx", "vim3", **{option: name})
        return str(caught.value)

    def denied(**_):
        raise PermissionError(13, "Permission denied")

    Path("loop.json").symlink_to("loop.json")
    Path("lost.json").symlink_to("missing/r.json")
    Path("locked.json").touch()
    assert "symbolic links" in refusal("loop.json")
    assert "does not exist" in refusal("lost.json")
    assert "too long" in refusal("n" * 300 + ".json")
    # Permissions do not stop root, so the system's answers are stood in for.
    monkeypatch.setattr(destinations.os, "access", lambda *_: False)
    assert "read-only" in refusal("locked.json")
    monkeypatch.setattr(tempfile, "mkdtemp", denied)
    assert "Permission denied" in refusal("r.json")


@pytest.mark.parametrize(("source", "code"), [("m.onnx", 0), ("blocked.onnx", 1), ("missing.onnx", 2)])
def test_a_closed_pipe_changes_neither_the_files_nor_the_exit_code(source, code):
    onnx.save(three_parts(), "blocked.onnx")
    Path("rules.py").write_text(RULES + "print('loaded')\n")
    reader, writer = os.pipe()
    os.close(reader)
    options = ["-t", "vim3", "-o", "out.onnx", "--report", "r.json", "--rules", "rules.py"]
    command = [sys.executable, "-m", "graphfix", "run", source, *options]
    ran = subprocess.run(command, stdout=writer, stderr=writer if code == 2 else subprocess.PIPE, check=False)
    os.close(writer)
    assert ran.returncode == code and not ran.stderr
    assert Path("out.onnx").exists() == Path("r.json").exists() == (code != 2)
