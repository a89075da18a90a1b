import numpy as np
import onnx
import pytest
from support import FIXTURES, operators, outputs_of, random_feeds

import graphfix
from graphfix.testing import model, weights

CONV = {"w": weights(3, 3, 3, 3), "b": weights(3)}


def split(original, folder, target="vim3", **options):
    """Checks the saved chain against the original."""
    result = graphfix.run(original, target, output=folder / "out.onnx", split=True, **options)
    assert result.ready, (result.verdict, result.blockers)
    assert graphfix.check(folder / "out.onnx", target).ready
    feeds = random_feeds(original)
    chained = graphfix.Chain(folder / "out.onnx")(feeds)
    assert list(chained) == [port.name for port in original.graph.output]
    for want, have in zip(outputs_of(original, feeds), chained.values(), strict=True):
        assert want.size
        np.testing.assert_allclose(have, want, rtol=1e-3, atol=1e-3)
    return result


@pytest.mark.parametrize("name", ["fasterrcnn_op17", "retinanet_op17"])
def test_a_whole_detector(name, tmp_path):
    original = onnx.load(FIXTURES / f"{name}.onnx")
    result = split(original, tmp_path)
    assert (
        "Conv" not in operators(result.post)
        and "TopK" not in operators(result.model)
        and len(result.model.graph.output) <= 3
    )


def test_the_largest_stretch_goes_to_the_npu(tmp_path):
    text = """a = Conv(x, w, b); d = Det(a); e = Reshape(d, s); f = Mul(x, e)
        g = Conv(f, w, b); h = Conv(g, w, b); y = Det(h)"""
    result = split(model(text, opset=17, x=(1, 3, 6, 6), s=[1, 3, 1, 1], **CONV), tmp_path)
    assert [operators(part)["Conv"] for part in (result.pre, result.model, result.post)] == [1, 2, 0]


def test_the_border_is_drawn_where_little_crosses(tmp_path):
    text = 'a = Conv(x, w, b); r = Resize(a, "", s); y = NonZero(r)'
    result = split(model(text, x=(1, 32, 6, 6), s=[1.0, 1, 8, 8], w=weights(3, 32, 3, 3), b=weights(3)), tmp_path)
    assert operators(result.model) == {"Conv": 1}


def test_a_run_time_if_whose_branches_differ_in_shape_goes_to_the_host(tmp_path):
    text = """a = Conv(x, w, b); m = ReduceMean<keepdims=0>(a); c = Greater(m, zero)
        y = If(c)<then_branch = p () => (float[1,3,4,4] r) { r = Mish(a) },
                  else_branch = q () => (float[1,3,1,1] n) { n = GlobalMaxPool(a) }>"""
    assert "If" in operators(split(model(text, opset=18, x=(1, 3, 6, 6), zero=0.0, **CONV), tmp_path).post)


def test_an_operator_that_onnxruntime_does_not_know_goes_to_the_host():
    original = model("a = Conv(x, w, b); r = Reciprocal(a); y = my.ops.Decode<level=2>(r)", x=(1, 3, 6, 6), **CONV)
    original.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 7]))
    result = graphfix.run(original, "vim3", split=True)
    assert result.ready and operators(result.post) == {"Decode": 1}
    assert [output.name for output in result.comparison.outputs] == ["y", "operand 0 of y"]


def test_a_model_that_needs_no_host_has_one_part(tmp_path):
    assert list(split(onnx.load(FIXTURES / "colouriser_dynamo.onnx"), tmp_path).parts) == ["npu"]


@pytest.mark.parametrize(("name", "scores"), [("jde_op11", 4), ("yolox_dynamo", 5)])
def test_scores_survive_8_bit_outputs_only_when_split(name, scores, tmp_path):
    original = onnx.load(FIXTURES / f"{name}.onnx")
    feeds = random_feeds(original)

    def score_error(**options):
        result = graphfix.run(original, "vim3", output=tmp_path / "out.onnx", **options)

        def rounded_to_8_bits(inputs):
            outputs = outputs_of(result.model, inputs)
            return [(np.round(y / (np.ptp(y) / 255)) * (np.ptp(y) / 255)).ravel() for y in outputs]

        assert result.mixed_scales and all(found.on_host == bool(options) for found in result.mixed_scales)
        (got,) = graphfix.Chain(tmp_path / "out.onnx", npu=rounded_to_8_bits)(feeds).values()
        return np.abs(got - outputs_of(original, feeds)[0])[..., scores].max()

    assert score_error(split=True) < 0.05 < score_error()
    assert graphfix.check(original, "vim3").mixed_scales


def test_cut_at_chosen_tensors(tmp_path):
    original = model(
        "first = Conv(x, w, b); same = Identity(first); r = Relu(same); y = Conv(r, w, b)", x=(1, 3, 8, 8), **CONV
    )
    assert [port.name for port in split(original, tmp_path, cut_at=["same"]).model.graph.output] == ["same"]
    with pytest.raises(graphfix.InputError, match="Did you mean 'first'"):
        graphfix.run(original, "vim3", cut_at="frist")


def test_the_chain_refuses_an_npu_output_in_another_layout(tmp_path):
    graphfix.run(model("y = Relu(x)", x=(1, 2, 3, 4)), "vim3", output=tmp_path / "out.onnx")
    chain = graphfix.Chain(tmp_path / "out.onnx", npu=lambda inputs: [inputs["x"].transpose(0, 2, 3, 1)])
    with pytest.raises(graphfix.InputError, match=r"must be \[1, 2, 3, 4\]"):
        chain({"x": weights(1, 2, 3, 4)})


def test_a_split_that_leaves_the_npu_almost_nothing_is_not_ready():
    text = "a = Relu(x); k = Greater(s, zero); c = Compress<axis=2>(a, k); y = Conv(c, big)"
    original = model(text, x=(1, 3, 16, 16), s=(16,), zero=-2.0, big=weights(32, 3, 3, 3))
    result = graphfix.run(original, "vim3", split=True)
    assert result.verified and not result.ready
    assert "leaves the NPU only 0.4% of the compute" in result.blockers[0].reason
    assert "Compress" in {blocker.op for blocker in result.blockers}


BORDERS = {
    "unlike first axes": "r = Reshape(d, column); g = Mul(x, r)",
    "a scalar": "r = Reshape(x, square); s = Slice(r, zero, one); t = Reshape(s, matrix); e = Det(t); g = Mul(x, e)",
    "int64 comes in": "r = Reshape(d, row); i = Cast<to=7>(r); j = Mul(i, i); e = Cast<to=1>(j); g = Mul(x, e)",
    "int64 goes out": "g = Relu(x); a = Conv(x, w); i = ArgMax<axis=1, keepdims=0>(a); z = NonZero(i)",
    "bytes come in": "r = Reshape(d, row); a = Abs(r); u = Cast<to=2>(a); e = Cast<to=1>(u); g = Mul(x, e)",
}


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("name", BORDERS)
def test_the_border_is_no_blocker(name, target, tmp_path):
    shapes = {"column": [3, 1, 1], "row": [1, 3, 1, 1], "square": [3, 6, 6], "matrix": [6, 6], "zero": [0], "one": [1]}
    text = f"d = Det(x); {BORDERS[name]}; y = Conv(g, w, b)"
    split(model(text, x=(1, 3, 6, 6), **shapes, **CONV), tmp_path, target)


def test_the_share_and_the_reasons_are_recorded():
    result = graphfix.run(
        model("a = Conv(x, w, b); d = Det(a); y = Relu(d)", x=(1, 3, 6, 6), **CONV), "vim3", split=True
    )
    assert result.split.npu_share == pytest.approx(48 * 27 / (48 * 27 + 3 + 3))
    assert [(group.role, group.reason, group.nodes) for group in result.split.on_host] == [
        ("post", "vim3 has no Det", ["d"]),
        ("post", "it comes after a node that the host runs", ["y"]),
    ]


HEADS = {
    "distances from anchors": """d = Sigmoid(raw); e = Mul(d, four); lt, rb = Split<axis=1, num_outputs=2>(e)
        p = Sub(grid, lt); q = Add(grid, rb); size = Sub(q, p); boxes = Mul(size, four)""",
    "squared sizes": """d = Sigmoid(raw); wh, scores = Split<axis=1, num_outputs=2>(d); e = Mul(wh, wh)
        size = Mul(e, anchors); boxes = Concat<axis=1>(size, scores)""",
}


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("name", HEADS)
def test_boxes_are_decoded_on_the_host(name, target, tmp_path):
    grid, anchors = np.float32(np.indices((96, 96))[None] + 0.5), np.float32([30, 370]).reshape(2, 1, 1)
    constants = {"w": weights(4, 8, 3, 3), "grid": grid, "anchors": anchors, "four": 4.0}
    result = split(model(f"raw = Conv(x, w); {HEADS[name]}", 19, x=(1, 8, 98, 98), **constants), tmp_path, target)
    assert not {"Add", "Mul", "Sub"} & set(operators(result.model))
