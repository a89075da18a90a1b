"""The model that each target's users brought, and the limits that it runs into."""

import onnx
import pytest
from support import FIXTURES, assert_same, cli, operators

import graphfix
from graphfix.testing import model, weights

WIDE_TYPES = {onnx.TensorProto.INT64, onnx.TensorProto.UINT64, onnx.TensorProto.DOUBLE}


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("tda4vm", "superpoint_op16"),
        ("tda4vm", "superpoint_dynamo"),
        ("jetson", "fasterrcnn_op17"),
        ("tpu", "colouriser_dynamo"),
        ("gaudi", "yolox_op11"),
        ("gaudi", "yolox_dynamo"),
        ("rk3588", "jde_dynamo"),
        ("rk3588", "superpoint_op16"),
        ("rk3588", "yolox_dynamo"),
    ],
)
def test_the_whole_model_is_ready(target, name, tmp_path):
    path, out = FIXTURES / f"{name}.onnx", tmp_path / "out.onnx"
    assert not graphfix.check(path, target).ready
    assert cli("run", path, "--target", target, "-o", out).returncode == 0
    assert graphfix.check(out, target).ready
    assert_same(onnx.load(path), onnx.load(out))


@pytest.mark.parametrize(
    ("target", "name"),
    [("jetson", "retinanet_op17"), ("jetson-dla", "fasterrcnn_op17"), ("jetson-dla", "retinanet_op17")],
)
def test_a_detector_leaves_only_its_tail_to_the_host(target, name, tmp_path):
    path, out = FIXTURES / f"{name}.onnx", tmp_path / "out.onnx"
    ran = cli("run", path, "--target", target, "--split", "-o", out)
    assert ran.returncode == 0
    assert "documents alone" in " ".join(ran.stdout.split())
    assert graphfix.check(out, target).ready
    assert not out.with_suffix(".pre.onnx").exists()
    assert operators(onnx.load(out))["Conv"] == operators(onnx.load(path))["Conv"]


@pytest.mark.parametrize("target", ["tpu", "gaudi"])
def test_no_64_bit_tensor_is_computed(target):
    original = model("a = Clip(x, lo, hi); b = Mul(a, k); y = Cast<to=11>(b)", x=("int64", 1, 4), lo=0, hi=9, k=3)
    result = graphfix.run(original, target)
    graph = onnx.shape_inference.infer_shapes(result.model).graph
    assert result.ready
    assert (
        not {entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.value_info, *graph.output)}
        & WIDE_TYPES
    )


def test_rknn_keeps_its_own_layer_norm():
    original = model("y = LayerNormalization(x, s, b)", x=(1, 4, 6), s=weights(6), b=-weights(6))
    (node,) = graphfix.run(original, "rk3588").model.graph.node
    assert node.op_type == "LayerNormalization"
    assert {"axis", "epsilon"} <= {attribute.name for attribute in node.attribute}


@pytest.mark.parametrize(
    ("target", "taken", "refused", "tensors"),
    [
        ("tda4vm", "Conv<strides=[2,2]>(x, w)", "Conv<strides=[2,1]>(x, w)", {"w": weights(2, 4, 3, 3)}),
        ("tda4vm", "MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", "MaxPool<kernel_shape=[2,2]>(x)", {}),
        ("tda4vm", "Softmax<axis=2>(x)", "Softmax<axis=1>(x)", {}),
        ("tda4vm", 'Clip(x, "", a)', "Clip(x, a)", {"a": 0.5}),
        ("jetson", 'Einsum<equation="abcd->abdc">(x)', 'Einsum<equation="abcc->abc">(x)', {}),
        ("jetson-dla", "MaxPool<kernel_shape=[8,8]>(x)", "MaxPool<kernel_shape=[9,9]>(x)", {}),
        ("jetson-dla", "Concat<axis=1>(x, x)", "Concat<axis=2>(x, x)", {}),
    ],
)
def test_a_limit_tells_forms_of_one_operator_apart(target, taken, refused, tensors):
    assert graphfix.check(model(f"y = {taken}", opset=17, x=(1, 4, 9, 9), **tensors), target).ready
    assert not graphfix.check(model(f"y = {refused}", opset=17, x=(1, 4, 9, 9), **tensors), target).ready


IMAGE, ROWS, LONG = (1, 4, 40, 40), (4, 1, 3), (1, 2, 9000)
GELU = "a = Div(x, root); e = Erf(a); s = Add(e, one); "
NUMBERS = {"root": 2**0.5, "one": 1.0, "half": 0.5, "three": 3.0}
LSTM = {"x": ROWS, "w": weights(1, 8, 3), "r": weights(1, 8, 2)}
SCATTER = {"x": (4, 3), "i": ("int64", 1, 1), "u": (1, 3)}


@pytest.mark.parametrize(
    ("target", "text", "taken", "refused", "tensors"),
    [
        ("rk3588", "y = Conv<strides=[1,{}]>(x, w)", 14, 15, {"w": weights(2, 4, 3, 3)}),
        ("rk3588", "y = MaxPool<kernel_shape=[2,2], strides=[{},1]>(x)", 16, 17, {}),
        ("rk3588", "y = AveragePool<kernel_shape=[{0},{0}], strides=[{0},{0}]>(x)", 13, 9, {"x": (1, 4, 13, 13)}),
        ("rk3588", "y = ConvTranspose<strides=[1,{}]>(x, w)", 8, 10, {"w": weights(4, 2, 1, 4)}),
        ("rk3588", "y = ConvTranspose<pads=[0,{0},0,{0}]>(x, w)", 4, 3, {"w": weights(4, 2, 1, 20)}),
        ("rk3588", 'y = Pad<mode="{}">(x, p)', "constant", "edge", {"x": LONG, "p": [0, 0, 1, 0, 0, 0]}),
        ("rk3588", "y = Slice(x, {}, b, c)", "a", "z", {"x": LONG, "a": [1], "z": [8900], "b": [9000], "c": [2]}),
        ("rk3588", "y = {}(x)", "GlobalAveragePool", "GlobalMaxPool", {"x": LONG}),
        ("rk3588", "y = Gather(x, i); z = Gather<axis={}>(x, j)", 1, 0, {"i": ("int64", 2), "j": ("int64", 2)}),
        ("rk3588", "y = {}(x)", "Sin", "Atan", {}),
        ("rk3588", "y = Cast<to={}>(x)", 3, 2, {}),
        ("jetson", 'y = ScatterND<reduction="{}">(x, i, u)', "none", "mul", SCATTER),
        ("jetson", "y = MaxPool<kernel_shape=[2,2], dilations=[1,{}]>(x)", 1, 2, {}),
        ("jetson", "y = LSTM<hidden_size=2, input_forget={}>(x, w, r)", 0, 1, LSTM),
        ("jetson", "y, i = TopK(x, {})", "k", "n", {"x": LONG, "k": [3840], "n": [3841]}),
        ("jetson", "y = ReduceSum<noop_with_empty_axes={}>(x)", 0, 1, {}),
        ("tda4vm", GELU + "m = Mul(x, s); y = Mul(m, {})", "half", "three", NUMBERS),
        ("tda4vm", GELU + "m = Mul(half, s); y = Mul({}, m)", "x", "z", NUMBERS | {"z": IMAGE}),
        ("tda4vm", GELU + "m = Mul(x, half); y = {}(m, s)", "Mul", "Add", NUMBERS),
        ("tda4vm", GELU.replace("root", "{}") + "m = Mul(x, s); y = Mul(m, half)", "root", "three", NUMBERS),
    ],
)
def test_a_limit_begins_where_the_vendors_fault_does(target, text, taken, refused, tensors):
    def ready(value):
        return graphfix.check(model(text.format(value), opset=17, **{"x": IMAGE} | tensors), target).ready

    assert ready(taken) and not ready(refused)


def test_a_stride_that_overflows_on_the_rk3588_is_rewritten():
    original = model("y = Conv<strides=[50]>(x, w)", x=(1, 1, 2000), w=weights(4, 1, 100))
    result = graphfix.run(original, "rk3588")
    strides = [max(a.ints) for node in result.model.graph.node for a in node.attribute if a.name == "strides"]
    assert result.ready and max(strides, default=1) <= 8
    assert_same(original, result.model)
