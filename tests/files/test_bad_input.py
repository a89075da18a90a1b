import pickle
import zipfile

import numpy as np
import onnx
import pytest
from support import FIXTURES

import graphfix
from graphfix import InputError
from graphfix.testing import model, weights

GOOD = (FIXTURES / "yolox_op11.onnx").read_bytes()


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        graphfix.run(source, **{"target": "vim3"} | options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (pickle.dumps({"weight": 1}, 2), "torch.onnx.export"),
    ],
    ids=["empty", "truncated", "page", "lfs", "pickle"],
)
def test_a_file_that_is_no_model(tmp_path, data, words):
    (tmp_path / "m.onnx").write_bytes(data)
    assert words in refusal(tmp_path / "m.onnx")


def test_a_zipped_checkpoint_a_missing_file_and_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"")
    assert "torch.onnx.export" in refusal(tmp_path / "m.pt")
    assert "No such file" in refusal(tmp_path / "none.onnx")
    assert "directory" in refusal(tmp_path)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "inner").mkdir()
    path = tmp_path / "inner" / "m.onnx"
    onnx.save(
        model("y = MatMul(x, w)", x=(1, 128), w=weights(128, 128)), path, save_as_external_data=True, location="w.data"
    )
    return path


def test_external_data_that_is_missing_short_or_not_loaded(external):
    assert "not loaded" in refusal(onnx.load(external, load_external_data=False))
    external.with_name("w.data").write_bytes(b"short")
    assert "truncated" in refusal(external)
    external.with_name("w.data").unlink()
    assert "'w.data', which is missing" in refusal(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(external, way):
    outside = external.with_name("w.data").rename(external.parent.parent / "w.data")
    if way == "link":
        external.with_name("w.data").symlink_to(outside)
    else:
        proto = onnx.load(external, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = "../w.data" if way == "relative" else str(outside)
        external.write_bytes(proto.SerializeToString())
    assert "outside its own folder" in refusal(external)


def test_a_model_and_its_data_both_linked_into_a_cache_are_read(external):
    for name in ("m.onnx", "w.data"):
        (external.parent.parent / name).symlink_to(external.with_name(name))
    assert graphfix.run(external.parent.parent / "m.onnx", "vim3").ready


def test_a_cycle_and_an_undefined_tensor():
    proto = model("a = Add(x, x); y = Relu(a)", x=(1, 2))
    proto.graph.node[0].input[1] = "y"
    assert "cycle" in refusal(proto)
    proto.graph.node[0].input[1] = "ghost"
    assert "'ghost'" in refusal(proto)


def test_open_dimensions():
    proto = model("y = Relu(x)", x=("float32", "batch", 3, "height", None))
    assert "--input-shape x:1,3,D2,D3" in refusal(proto)
    assert "Did you mean 'x'" in refusal(proto, input_shapes={"x1": [1, 3, 4, 4]})
    assert "rank 4" in refusal(proto, input_shapes={"x": [1, 3]})
    assert "positive" in refusal(proto, input_shapes={"x": [1, 3, -1, 4]})
    for options in ({"input_shapes": {"x": [2, 3, 4, 5]}}, {"inputs": {"x": weights(1, 2, 3, 4, 5)}}):
        dims = graphfix.run(proto, "vim3", **options).model.graph.output[0].type.tensor_type.shape.dim
        assert [dim.dim_value for dim in dims] == [2, 3, 4, 5]


def test_a_shape_that_the_model_cannot_take():
    assert "input shapes" in refusal(model("y = MatMul(x, w)", x=(1, 4), w=weights(4, 2)), input_shapes={"x": [1, 5]})


def test_bad_samples(tmp_path):
    proto, path = model("y = Abs(x)", x=("int32", 1, 2)), tmp_path / "s.npz"
    path.write_text("not an archive")
    assert "numpy.savez" in refusal(proto, inputs=path)
    for arrays, words in [
        ({"z": np.ones((1, 2))}, "no array for input 'x'"),
        ({"x": np.ones((1, 3))}, "has shape [1, 3]"),
        ({"x": np.full((1, 2), 0.5)}, "int32 cannot hold"),
        ({"x": np.array([[{}, {}]])}, "plain arrays"),
    ]:
        np.savez(path, **arrays)
        assert words in refusal(proto, inputs=path)
    np.savez(path, np.ones((1, 2)))
    assert graphfix.run(proto, "vim3", inputs=path).ready


def test_unknown_names_get_the_nearest():
    proto = model("y = Relu(x)", x=(1, 2))
    assert "Did you mean 'vim3'" in refusal(proto, target="vim")
    assert "Did you mean 'scatter'" in refusal(proto, skip=["scater"])
    assert "Did you mean 'cleanup'" in refusal(proto, passes="fold,clean-up")


@pytest.mark.parametrize("name", ["m.onnx", "w.data"])
def test_the_input_is_never_overwritten(external, name):
    assert "never overwrites" in refusal(external, output=external.with_name(name))


@pytest.mark.parametrize("text", ["y = Expand(x, s)", "c = ConstantOfShape(s); y = Add(x, c)"])
def test_a_tiny_file_that_asks_for_terabytes_is_refused(text):
    assert "the limit is 4 GiB" in refusal(model(text, x=(1, 1), s=[1 << 20, 1 << 20]))


@pytest.mark.parametrize("operands", ["n, go", 'n, ""', '"", go'])
def test_a_loop_without_end_is_refused_before_it_runs(operands):
    text = f"""y = Loop({operands}, x)<body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {{
        d = Identity(c)  t = Neg(s) }}>"""
    assert "1,000,000 times" in refusal(model(text, x=(1,), n=1 << 40, go=True))


def test_an_unknown_kind_of_padding_is_refused():
    damaged = model('y = MaxPool<kernel_shape=[2,2], auto_pad="NOTSAT">(x)', x=(1, 1, 4, 4))
    with pytest.raises(graphfix.InputError, match="AutoPadType"):
        graphfix.run(damaged, "vim3")
