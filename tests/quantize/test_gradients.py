import numpy as np
import pytest
from quantize.networks import normal
from support import outputs_of

from graphfix.files.load import load
from graphfix.ir.importer import import_graph
from graphfix.quantize.gradients import backward
from graphfix.testing import model
from graphfix.verify.activations import Activations

SHAPE = (2, 4, 6, 5)
CONSTANTS = {
    "dense": normal(1, 3, 4, 3, 2),
    "grouped": normal(2, 4, 2, 3, 2),
    "matrix": normal(3, 5, 3),
    "rows": normal(4, 3, 120),
    "vector": normal(5, 5),
    "gain": normal(6, 4),
    "positive": np.float32([1, 2, 3, 4]),
    "slopes": normal(7, 4, 1, 1),
    "half": 0.5,
    "three": 3.0,
    "axes": [1, -1],
    "picks": [3, 0, 0],
    "pads": [0, 0, 1, 2, 0, 0, 2, 0],
    "twice": [1.0, 1.0, 2.0, 2.0],
}
CASES = [
    "y = Conv<pads=[1,0,1,1]>(x, dense)",
    "y = Conv<pads=[4,3,0,0], dilations=[1,2]>(x, dense)",
    "y = Conv<strides=[2,2], group=2>(x, grouped)",
    'y = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, dense)',
    'y = Conv<auto_pad="SAME_LOWER">(x, dense)',
    "y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,1], group=2>(x, grouped)",
    "y = MatMul(x, matrix)",
    "y = MatMul(x, vector)",
    "t = Transpose<perm=[0,1,3,2]>(x); y = MatMul(x, t)",
    "f = Flatten(x); y = Gemm<transB=1, alpha=0.5>(f, rows)",
    "m = GlobalAveragePool(x); s = Sigmoid(m); y = Mul(x, s)",
    "e = Exp(x); q = Div(x, e); y = Sub(vector, q)",
    "r = Relu(x); c = Clip(x, , half); m = Max(x, vector); y = Sum(r, c, m)",
    "h = HardSwish(x); p = PRelu(x, slopes); c = Pow(x, three); y = Sum(h, p, c)",
    "y = Softmax<axis=1>(x)",
    "y = LogSoftmax(x)",
    "y = LayerNormalization(x, vector)",
    "y = InstanceNormalization(x, gain, gain)",
    "y = BatchNormalization(x, gain, gain, gain, positive)",
    "y = AveragePool<kernel_shape=[2,1], strides=[2,1]>(x)",
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "y = ReduceMean<keepdims=0>(x, axes)",
    "y = ReduceSum(x, axes)",
    "y = Resize(x, , twice)",
    "y = Gather<axis=1>(x, picks)",
    'y = Pad<mode="reflect">(x, pads)',
    "a, b = Split<axis=1, num_outputs=2>(x); t = Tanh(a); y = Concat<axis=1>(b, x, t)",
]


@pytest.mark.parametrize("text", CASES)
def test_a_gradient_agrees_with_finite_differences(text):
    original = model(text, x=SHAPE, **CONSTANTS)
    # Values lie apart, so that a small step crosses no kink and changes no maximum.
    x = (np.random.default_rng(0).permutation(np.prod(SHAPE)).reshape(SHAPE).astype("f") - 120.5) / 60
    graph = import_graph(load(original), {"x": SHAPE})
    probe, values = normal(8, *graph.outputs[0].shape), Activations(graph, {"x": x})
    found = dict(backward(graph.nodes, values.of, {graph.outputs[0]: probe}, np.random.default_rng(0)))

    gradient, step = found[graph.inputs[0]], 1e-3
    for seed in range(3):
        direction = np.sign(normal(seed, *SHAPE))
        ahead, behind = (outputs_of(original, {"x": x + way * direction})[0] for way in (step, -step))
        expected = np.vdot(probe, ahead - behind) / (2 * step)
        assert np.vdot(gradient, direction) == pytest.approx(expected, abs=0.01 * float(np.linalg.norm(gradient)))
