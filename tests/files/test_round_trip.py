import errno
from pathlib import Path

import numpy as np
import onnx
import pytest
from files.models import three_parts
from onnx import helper
from support import assert_same

import graphfix
from graphfix.files import save, serialize
from graphfix.testing import model, weights


@pytest.fixture
def original():
    return model(
        "a = MatMul(x, w); b = Reciprocal(a); y = MatMul(b, v)", x=(1, 128), w=weights(128, 96), v=weights(96, 128)
    )


def test_metadata_survives(original):
    original.doc_string, original.domain, original.model_version = "about", "org.example", 7
    original.graph.doc_string, original.graph.input[0].doc_string, original.graph.node[0].doc_string = "g", "in", "n"
    helper.set_model_props(original, {"names": "{0: 'person'}"})

    fixed = graphfix.run(original, "vim3").model

    assert (fixed.doc_string, fixed.domain, fixed.model_version) == ("about", "org.example", 7)
    assert (fixed.graph.doc_string, fixed.graph.input[0].doc_string, fixed.graph.node[0].doc_string) == ("g", "in", "n")
    assert fixed.metadata_props == original.metadata_props


@pytest.mark.parametrize("external", [False, True])
def test_the_saved_file_is_the_model_and_the_same_each_time(original, tmp_path, external):
    onnx.save(
        onnx.ModelProto.FromString(original.SerializeToString()),
        tmp_path / "m.onnx",
        save_as_external_data=external,
        location="m.data",
        size_threshold=0,
    )
    for name in "ab":
        result = graphfix.run(tmp_path / "m.onnx", "vim3", output=tmp_path / f"{name}.onnx")

    assert onnx.load(tmp_path / "b.onnx") == result.model
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert_same(original, result.model)


def test_a_model_past_protobufs_limit_gets_external_data_and_the_old_data_goes(original, tmp_path, monkeypatch):
    monkeypatch.setattr(save, "EMBEDDED_BYTES", 1000)
    graphfix.run(model("y = MatMul(x, w)", x=(1, 128), w=weights(128, 99)), "vim3").save(tmp_path / "out.onnx")
    graphfix.run(original, "vim3").save(tmp_path / "out.onnx")

    assert len(list(tmp_path.glob("out.onnx.*.data"))) == 1 and (tmp_path / "out.onnx").stat().st_size < 1000
    assert_same(original, onnx.load(tmp_path / "out.onnx"))


def test_an_ir_3_model_with_its_weights_among_the_inputs():
    original = model("y = Add(x, w)", opset=9, x=(1, 3), w=weights(3))
    original.ir_version = 3
    original.graph.input.append(helper.make_tensor_value_info("w", 1, [3]))
    fixed = graphfix.run(original, "vim3").model
    onnx.checker.check_model(fixed)
    assert [port.name for port in fixed.graph.input] == ["x"]


def test_a_stale_value_info_does_not_change_an_output(original):
    original.graph.value_info.append(helper.make_tensor_value_info("y", 1, [9, 9, 9]))
    assert graphfix.run(original, "vim3").model.graph.output == original.graph.output


def test_a_result_outlives_its_source_file_but_not_an_edit_to_it(original, tmp_path):
    source = tmp_path / "m.onnx"
    onnx.save(original, source)
    kept = graphfix.run(source, "vim3")
    source.unlink()
    kept.save(tmp_path / "out.onnx")
    assert_same(original, onnx.load(tmp_path / "out.onnx"))

    onnx.save(original, source)
    spoilt = graphfix.run(source, "vim3")
    source.write_bytes(bytes(source.stat().st_size + 1))
    with pytest.raises(graphfix.InputError, match="has changed"):
        spoilt.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_output(original, tmp_path, monkeypatch, fault):
    def fail(weight):
        raise fault

    (tmp_path / "out.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(serialize, "_raw", fail)
    with pytest.raises((graphfix.InputError, KeyboardInterrupt)):
        graphfix.run(original, "vim3", output=tmp_path / "out.onnx")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.onnx": b"earlier"}


def test_it_is_the_written_file_that_is_verified(original, tmp_path, monkeypatch):
    monkeypatch.setattr(serialize, "_raw", lambda weight: np.ones(weight.shape, weight.dtype).data)
    result = graphfix.run(original, "vim3", output=tmp_path / "out.onnx")
    assert not result.ready and "Not equivalent" in result.verdict
    assert not list(tmp_path.iterdir())


def test_parts_change_together_or_not_at_all(tmp_path, monkeypatch):
    graphfix.run(three_parts(), "vim3", split=True, output=tmp_path / "out.onnx")
    earlier = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(earlier) == 3
    result = graphfix.run(model("a = Relu(x); y = NonZero(a)", x=(1, 6)), "vim3", split=True)
    replace = Path.replace

    def fail_on_the_second(self, target):
        if target.name == "out.post.onnx" and self.read_bytes() != earlier[target.name]:
            raise OSError(errno.EIO, "Input/output error")
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(graphfix.InputError):
        patch.setattr(Path, "replace", fail_on_the_second)
        result.save(tmp_path / "out.onnx")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == earlier

    result.save(tmp_path / "out.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.onnx", "out.post.onnx"]


def test_the_data_of_a_renamed_result_is_spared_while_that_is_the_input(original, tmp_path, monkeypatch):
    monkeypatch.setattr(save, "EMBEDDED_BYTES", 1000)
    graphfix.run(original, "vim3", output=tmp_path / "out.onnx")
    source = (tmp_path / "out.onnx").rename(tmp_path / "kept.onnx")
    monkeypatch.undo()
    graphfix.run(source, "vim3", output=tmp_path / "out.onnx")
    assert_same(original, onnx.load(source))


def test_an_output_can_be_written_again_after_the_source_is_gone(original, tmp_path):
    onnx.save(original, tmp_path / "m.onnx")
    result = graphfix.run(tmp_path / "m.onnx", "vim3", output=tmp_path / "out.onnx")
    (tmp_path / "m.onnx").unlink()
    result.save(tmp_path / "out.onnx")
    assert_same(original, onnx.load(tmp_path / "out.onnx"))
