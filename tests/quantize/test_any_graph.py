"""Real inputs bring the 8-bit stage into every run, so it must take whatever graph the other passes take."""

import numpy as np
import onnx
import pytest
from quantize.networks import assert_equivalent, fired, gains, normal, random_sandwich, samples_for, sandwich, sound_run
from support import FIXTURES

import graphfix
from graphfix.testing import model, weights

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TARGETS = ["vim3", "rk3588", "tda4vm"]
# On these, a declined rewrite has left its neighbours' scales in the graph.
TELLING_SEEDS = [585, 638, 713, 899]
IMAGE = (1, 4, 6, 6)
KERNEL = weights(8, 8, 3, 3)
LOOP = """b = Loop(two, true, a)<body = g (int64 i, bool c, float[1,8,6,6] s) => (bool d, float[1,8,6,6] t) {
    d = Identity(c) t = Relu(s) }>"""
FLATTENED = "a = Conv(x, v); f = Flatten(a); m = MatMul(f, w); b = Add(m, bias); r = Relu(b); y = MatMul(r, last)"
BRANCHES = """m = ReduceMean<keepdims=0>(x); c = Greater(m, zero)
    b = If(c)<then_branch = t () => (float[1,8,6,6] p) { p = Relu(a) },
              else_branch = e () => (float[1,8,6,6] q) { q = Neg(a) }>"""


def in_type(dtype):
    kernels = {"v": weights(8, 4, 1, 1).astype(dtype), "w": KERNEL.astype(dtype)}
    return model("a = Conv(x, v); b = Relu(a); y = Conv(b, w)", opset=21, x=(dtype, *IMAGE), **kernels)


def flattened():
    loud = gains(8)
    layers = {"v": KERNEL[:, :4] * loud.reshape(-1, 1, 1, 1), "w": weights(128, 8) * loud / loud.repeat(16)[:, None]}
    return model(FLATTENED, x=IMAGE, bias=weights(8), last=weights(8, 8) / loud[:, None], **layers)


def spoilt(value):
    kernel = KERNEL.copy()
    kernel[0, 0, 0, 0] = value
    return sandwich("r = Relu(a); b = Conv<pads=[1,1,1,1]>(r, w)", w=kernel)


GRAPHS = {
    "class": lambda: sandwich("b = Relu(a); z = ArgMax<axis=1>(a)"),
    "threshold": lambda: sandwich("r = Relu(a); z = Greater(r, zero); b = Abs(r)", zero=0.5),
    "difference": lambda: sandwich("r = LeakyRelu(a); n = Abs(a); s = Add(r, n); b = Sub(s, r)"),
    "top": lambda: sandwich("b = Relu(a); v, i = TopK(b, k)", k=[2]),
    "open shape": lambda: sandwich("b = Relu(a); i = NonZero(b); f = Cast<to=1>(i); z = Transpose(f)"),
    "sequence": lambda: sandwich("b = Relu(a); z = SplitToSequence<axis=1>(b)"),
    "empty": lambda: sandwich("b = Relu(a); z = Slice(b, o, o, k)", o=[0], k=[2]),
    "scalar": lambda: sandwich("b = Relu(a); m = ReduceMean<keepdims=0>(b); z = Sigmoid(m)"),
    "not a number": lambda: sandwich("b = Relu(a); z = Log(a)"),
    "overflow": lambda: sandwich("b = Relu(a); e = Exp(a); z = Mul(e, e)"),
    "NaN weight": lambda: spoilt(np.nan),
    "infinite weight": lambda: spoilt(np.inf),
    "dead": lambda: sandwich("b = Conv<pads=[1,1,1,1]>(a, w)", w=KERNEL * 0),
    "noise": lambda: sandwich("n = RandomNormal<shape=[1,8,6,6]>(); b = Add(a, n)"),
    "shared weights": lambda: sandwich("c = Conv<pads=[1,1,1,1]>(a, w); r = Relu(c); b = Conv(r, w)", w=KERNEL),
    "batch": lambda: sandwich("b = HardSwish(a)", shape=(3, 4, 6, 6)),
    "1-D": lambda: sandwich("r = Relu(a); b = Conv<group=4>(r, w)", shape=(1, 4, 9), w=weights(8, 2, 3)),
    "auto_pad": lambda: sandwich('b = Conv<auto_pad="SAME_LOWER", strides=[2,2], group=8>(a, w)', w=KERNEL[:, :1]),
    "transposed": lambda: sandwich("b = ConvTranspose<strides=[2,2], group=8>(a, w)", w=KERNEL[:, :1]),
    "mixed axes": lambda: sandwich("r = Relu(a); b = Reshape(r, s); z = MatMul(b, w)", s=[1, 8, 9, 4], w=weights(4, 3)),
    "across axes": lambda: sandwich("t = Transpose<perm=[0,2,1,3]>(a); b = Conv(t, w)", w=weights(8, 6, 3, 3)),
    "flattened": flattened,
    "doubled": lambda: model("a = MatMul(x, w); b = Add(a, a); y = MatMul(b, w)", x=(1, 5, 8), w=weights(8, 8)),
    "one gain": lambda: sandwich("n = LayerNormalization(a, g); b = MatMul(n, w)", g=[2.0], w=weights(6, 6)),
    "loop": lambda: sandwich(LOOP, two=2, true=True),
    "branches": lambda: sandwich(BRANCHES, zero=0.0),
    "float16": lambda: in_type("float16"),
    "float64": lambda: in_type("float64"),
    "no layers": lambda: model("y = Tanh(x)", x=IMAGE),
    "integers": lambda: model("y = Add(x, x)", x=("int32", 1, 4)),
    "constant": lambda: model("y = Shape(x)", x=IMAGE),
    "one value": lambda: model("a = MatMul(x, w); b = Reshape(a, s); y = Tanh(b)", x=(4,), w=weights(4, 1), s=[1] * 4),
    "custom": lambda: sandwich("b = Relu(a); z = mine.Thing(b)"),
}


def permissive(folder):
    """It takes every operator, so that they all reach the simulation."""
    path = folder / "any.toml"
    path.write_text("format = 1\nopset = 21\nquantizes = true\n")
    return graphfix.load_target(path)


@pytest.mark.parametrize("name", GRAPHS)
def test_unusual_graphs(name, tmp_path, long):
    original = GRAPHS[name]()
    if name == "custom":
        original.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("z", 1, [1, 8]))
    cases = [(permissive(tmp_path), 8, True), ("vim3", 1, False)]
    cases += [("rk3588", 3, True), ("vim3", 8, True), ("tda4vm", 8, True)] * long
    if name == "float64":  # onnxruntime has no such Conv, so the target must replace it
        cases = [("vim3", 8, True)]
    for target, count, quantize in cases:
        samples = samples_for(original, count)
        assert sound_run(original, target, samples, quantize=quantize).report()
    assert graphfix.check(original, "rk3588", inputs=samples).verdict


def run_random_graph(seed):
    original = random_sandwich(seed)
    samples = samples_for(original, [8, 1, 3, 8, 8][seed % 5])
    result = sound_run(original, TARGETS[seed % 3], samples, quantize=seed % 7 < 2)
    if not result.inexact:
        assert_equivalent(original, result, samples_for(original, 1, seed=1)[0])
    return result


@pytest.mark.parametrize("share", range(4))
def test_random_graphs_stay_equivalent(share, long):
    results = [run_random_graph(seed) for seed in [*range(share, 2000 if long else 48, 4), TELLING_SEEDS[share]]]
    assert sum("scale_weights" in fired(result) for result in results) >= 2


def test_a_split_is_judged_before_its_selection():
    original = onnx.load(FIXTURES / "retinanet_op17.onnx")
    samples = [{name: np.abs(value) for name, value in sample.items()} for sample in samples_for(original, 4)]
    result = sound_run(original, "vim3", samples, split=True, quantize=True)
    judged = {loss.output for loss in result.quantization.final.outputs}
    assert judged and judged <= {port.name for port in result.model.graph.output}


def test_a_split_with_a_part_before_the_npu():
    inner = sandwich("b = Relu(a)")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inner.graph.initializer}
    text = "x = Det(raw); a = Conv(x, first); b = Relu(a); y = Conv(b, last)"
    original = model(text, outputs=["y"], raw=(*IMAGE, 1, 1), **constants)
    result = sound_run(original, "vim3", samples_for(original, 8), split=True, quantize=True)
    assert result.pre and "scale_weights" in fired(result)
    assert [loss.output for loss in result.quantization.final.outputs] == ["y"]


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
def test_a_camera_keeps_its_channels_apart(target):
    text = "a = Conv<pads=[1,1,1,1]>(x, v); b = Relu(a); y = Conv(b, w)"
    original = model(text, x=(1, 3, 8, 8), v=normal(0, 8, 3, 3, 3), w=KERNEL)
    frames = np.random.default_rng(0).integers(20, 200, (8, 8, 8, 3), np.uint8)
    result = sound_run(original, target, frames, mean=[120, 110, 100], std=[60, 20, 5], camera=True, quantize=True)
    assert not any(layer.node.startswith("camera/Cast") for layer in result.quantization.final.layers)
    for tensor in result.model.graph.initializer:
        if tensor.dims == [3, 3, 1, 1]:
            assert np.count_nonzero(onnx.numpy_helper.to_array(tensor)) == 3
