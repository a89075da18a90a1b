"""Whatever is written passes onnx.checker's full check, with blockers and in parts too."""

import numpy as np
import onnx
import pytest
from support import assert_same, outputs_of, profile

import graphfix
from graphfix.testing import model, weights

X = (2, 4)


def written(original, target, folder, **options):
    result = graphfix.run(original, target, output=folder / "out.onnx", **options)
    assert result.verified and not result.undone, (result.verdict, result.undone)
    for path in result.written:
        onnx.checker.check_model(path, full_check=True)
    return result


def unknown_rank():
    text = "h = MatMul(x, w); k = Greater(g, z); s = Compress(ones, k); a = Unsqueeze(h, s); y = Relu(a)"
    return model(text, 17, x=X, w=weights(4, 4), g=(1,), z=-9.0, ones=[1])


def stale_shapes():
    original = model("a = Relu(x); y = Det(a)", 17, x=(5, 2, 2))
    original.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    return original


def custom_operator():
    original = model("a = MatMul(x, w); b = com.microsoft.Gelu(a); y = Neg(b)", 17, x=X, w=weights(4, 4))
    original.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return original


def ir_version_3():
    original = model("a = BatchNormalization(x, g, g, g, g); y, m = Dropout(a); z = Add(y, m)", 7, x=X, g=[1.0] * 4)
    original.ir_version = 3
    original.graph.input.append(onnx.helper.make_tensor_value_info("g", onnx.TensorProto.FLOAT, [4]))
    return original


def sequence_output():
    return model("a = MatMul(x, w); y = SplitToSequence(a)", 17, x=X, w=weights(4, 4))


def loop_without_optional_inputs():
    text = """a = MatMul(x, w); y = Loop(n, "")<body = b (int64 i, bool on) => (bool go, float[2,4] p) {
        go = Identity(on); p = Relu(a) }>"""
    return model(text, 17, x=X, w=weights(4, 4), n=("int64",), outputs=["y"])


def computed_axes_in_a_repeated_output():
    original = model("a = MatMul(x, w); y = ReduceSum(a, n)", 17, x=X, w=weights(4, 4), n=("int64", 1))
    original.graph.output.append(original.graph.output[0])
    return original


@pytest.mark.parametrize(("target", "split"), [("jetson", False), ("vim3", False), ("rk3588", True)])
@pytest.mark.parametrize(
    "build",
    [
        unknown_rank,
        stale_shapes,
        custom_operator,
        ir_version_3,
        sequence_output,
        loop_without_optional_inputs,
        computed_axes_in_a_repeated_output,
    ],
)
def test_every_written_file_is_valid(tmp_path, build, target, split):
    assert written(build(), target, tmp_path, split=split).written


def test_a_result_that_cannot_be_valid_is_not_written(tmp_path):
    """onnxruntime takes these widths, which should be a vector, and the checker does not."""
    original = model("a = Neg(x); y = Pad(a, p)", 17, x=X, p=[[0, 1, 0, 1]])
    original.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    result = graphfix.run(original, "jetson", output=tmp_path / "out.onnx")
    assert not result.verified and "the result is not valid ONNX" in result.verdict
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "y = MatMul(x, w); priors = Sigmoid(w)",
        "y = MatMul(x, priors)",
        "d = Det(x); a = Mul(x, d); y = MatMul(a, w); priors = Sigmoid(w)",
        "y = MatMul(x, w); priors = Tile(w, many)",
    ],
)
def test_a_constant_output_is_a_blocker_that_a_split_leaves_to_the_host(tmp_path, text):
    stored = {"priors" if "priors =" not in text else "w": weights(4, 4), "many": [400, 400]}
    original = model(text, 17, ["y", "priors"], x=(4, 4), **stored)
    target = profile(tmp_path, 'extends = "jetson"\nconstant_outputs = false')
    whole = written(original, target, tmp_path)
    assert any(b.node == "priors" and "--split" in b.advice for b in whole.blockers)
    assert_same(original, whole.model)

    split = written(original, target, tmp_path, split=True)
    assert split.ready and [port.name for port in split.model.graph.output] == ["y"]
    feeds = {"x": weights(4, 4)}
    chain = graphfix.Chain(tmp_path / "out.onnx")
    for want, have in zip(outputs_of(original, feeds), chain(feeds).values(), strict=True):
        np.testing.assert_allclose(have, want, 1e-5, 1e-6)
