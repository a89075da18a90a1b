"""A quantized model goes back to float, and stays as close to the file as its roundings allow."""

import numpy as np
import pytest
from support import operators, outputs_of

import graphfix
from graphfix import jobs
from graphfix.families import QUANTIZED_OPS
from graphfix.files.load import load
from graphfix.testing import model, weights

IMAGE, TOKENS = weights(1, 4, 6, 6), weights(1, 5, 16)
# Activations lie within [-1, 1], and results within [-8, 8].
GRIDS = {"s": 1 / 120, "z": np.uint8(125), "ys": 1 / 16, "yz": np.uint8(130), "wz": np.int8(0), "ws": 1 / 60}


def levels(*shape, dtype=np.int8):
    # onnxruntime's sums of pairs may saturate on larger weights.
    return np.round(weights(*shape) * 60 + (0 if dtype == np.int8 else 60)).astype(dtype)


def in_float(text, x, opset=13, tolerance=0.03, **tensors):
    ports = {"x": (x.dtype.name, *x.shape)}
    shipped = model(text.replace("ms.", "com.microsoft."), opset, ["y"], **ports | GRIDS | tensors)
    request = jobs.Request(load(shipped), {"x": x.shape}, [{"x": x}], graphfix.load_target("vim3"), [], quantize=True)
    request, [note] = jobs.in_float(request)
    result = request.original.whole()
    assert "not equivalent" in note
    assert QUANTIZED_OPS.isdisjoint(operators(result))
    [want], [have] = (outputs_of(proto, {"x": x}) for proto in (shipped, result))
    assert np.linalg.norm(have - want) < tolerance * np.linalg.norm(want)
    return result


def between(nodes):
    return f"q = QuantizeLinear(x, s, z); {nodes}; y = DequantizeLinear(r, ys, yz)"


@pytest.mark.parametrize(
    "nodes",
    [
        "a = DequantizeLinear(q, s, z); k = DequantizeLinear<axis=0>(w, wss, wzs); c = Conv(a, k);"
        "r = QuantizeLinear(c, ys, yz)",
        "r = QLinearConv<pads=[1,1,1,1]>(q, s, z, w, wss, wzs, ys, yz, b)",
        "r = QLinearMatMul(q, s, z, m, ws, wz, ys, yz)",
        "f = Flatten(q); r = ms.QGemm<transB=1, alpha=0.5>(f, s, z, g, wss, wzs, b, ys, yz)",
        "r = ms.QLinearAdd(q, ys, z, q, s, z, ys, yz)",
        "r = ms.QLinearMul(q, ys, z, q, s, z, ys, yz)",
        "r = ms.QLinearLeakyRelu<alpha=0.2>(q, ys, z, ys, yz)",
        "r = ms.QLinearAveragePool<kernel_shape=[2,2]>(q, ys, z, ys, yz)",
        "r = ms.QLinearConcat<axis=1>(ys, yz, q, ys, z, q, s, z)",
        "r = ms.QLinearWhere(flags, q, ys, z, q, s, z, ys, yz)",
        "p = Pad(q, pads); t = Transpose<perm=[0,1,3,2]>(p); u = Cast<to=2>(t); r = MaxPool<kernel_shape=[2,2]>(u)",
    ],
)
def test_static_quantization(nodes):
    tensors = {"w": levels(3, 4, 3, 3), "m": levels(6, 5), "g": levels(3, 144), "b": np.int32([4000, -3000, 0])}
    tensors |= {"wss": [1 / 60, 1 / 90, 1 / 50], "wzs": np.zeros(3, np.int8), "pads": [0, 0, 1, 1] * 2}
    in_float(between(nodes), IMAGE, flags=IMAGE > 0.3, **tensors)


@pytest.mark.parametrize(
    "nodes",
    [
        "r = ms.QLinearSigmoid(q, ys, z, ps, pz)",
        "r = ms.QLinearSoftmax<axis=3, opset=13>(q, ys, z, ps, pz)",
        "r = ms.QLinearSoftmax<axis=2, opset=11>(q, ys, z, ps, pz)",
        "r = ms.QLinearGlobalAveragePool(q, s, pz, ps, pz)",
    ],
)
def test_results_that_are_shares(nodes):
    text = f"q = QuantizeLinear(x, s, z); {nodes}; y = DequantizeLinear(r, ps, pz)"
    in_float(text, IMAGE - 0.2 * ("Pool" in nodes), tolerance=0.08, ps=1 / 256, pz=np.uint8(0))


@pytest.mark.parametrize(("scale", "kept"), [(6 / 255, "Clip"), (9.7 / 255, "Relu")])
def test_an_activation_that_the_range_stood_for_comes_back(scale, kept):
    text = "c = Conv(x, w); q = QuantizeLinear(c, step, zero); y = DequantizeLinear(q, step, zero)"
    result = in_float(text, IMAGE, w=weights(3, 4, 3, 3) * 2, step=scale, zero=np.uint8(0))
    assert set(operators(result)) == {"Conv", kept}


def test_a_calibrated_range_leaves_nothing():
    assert list(
        operators(
            in_float(
                between("a = DequantizeLinear(q, s, z); n = Neg(a); r = QuantizeLinear(n, ys, yz)"),
                IMAGE,
                tolerance=0.05,
            )
        )
    ) == ["Neg"]


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMulInteger(q, m, qz, wz); f = Cast<to=1>(p); k = Mul(qs, each); y = Mul(f, k)",
        "p = MatMulInteger(q, m, qz); f = Cast<to=1>(p); k = Mul(f, qs); y = Mul(k, ws)",
        "t = Transpose<perm=[0,2,1]>(x); u, us, uz = DynamicQuantizeLinear(t); p = MatMulInteger(q, u, qz, uz);"
        "f = Cast<to=1>(p); k = Mul(qs, us); y = Mul(f, k)",
        "p = ConvInteger(q, w, qz, uwz); f = Cast<to=1>(p); k = Mul(qs, ws); y = Mul(f, k)",
        "p = MatMulInteger(q, m, qz); k = Mul(qs, ws); d = Div(each, k); l = Floor(d); i = Cast<to=6>(l);"
        "a = Add(p, i); f = Cast<to=1>(a); y = Mul(f, k)",
        "y = ms.MatMulIntegerToFloat(q, m, qs, ws, qz, wz, each)",
        "y = ms.DynamicQuantizeMatMul(x, m, ws, wz, each)",
        "y = ms.QAttention<num_heads=2>(q, qkv, b, qs, ws, mask, qz, wz)",
        'y = ms.DynamicQuantizeLSTM<hidden_size=3>(x, lw, lr, "", "", "", "", "", ls, lz, ls, lz)',
    ],
)
def test_dynamic_quantization(nodes):
    tensors = {
        "m": levels(16, 3),
        "each": [1.0, 2.0, 3.0],
        "w": levels(2, 5, 3, dtype=np.uint8),
        "uwz": np.uint8(60),
    }
    tensors |= {"qkv": levels(16, 48), "b": weights(48), "mask": np.int32([4])}
    tensors |= {"lw": levels(1, 16, 12), "lr": levels(1, 3, 12), "ls": [1 / 90], "lz": np.int8([0])}
    in_float(f"q, qs, qz = DynamicQuantizeLinear(x); {nodes}" if "qs" in nodes else nodes, TOKENS, **tensors)


@pytest.mark.parametrize(
    "text",
    [
        "r = Gather(table, x); y = DequantizeLinear(r, s, z)",
        'y, n = ms.QEmbedLayerNormalization(x, "", table, table, "", g, g, "", s, s, "", s, s, z, z, "", z, z)',
    ],
)
def test_quantized_tables(text):
    in_float(
        text, np.int32([[3, 0, 5]]), tolerance=1e-5, table=levels(6, 8, dtype=np.uint8), g=levels(8, dtype=np.uint8)
    )


def test_an_integer_product_of_static_levels():
    text = "q = QuantizeLinear(x, s, z); p = ConvInteger(q, w, z); a = Add(p, b); f = Cast<to=1>(a); y = Mul(f, k)"
    each = np.arange(1, 4).reshape(3, 1, 1)
    result = in_float(
        text, IMAGE, w=levels(3, 4, 3, 3, dtype=np.uint8), b=np.int32(each * 9000), k=np.float32(each / 7200)
    )
    assert set(operators(result)) == {"Conv", "Add"}


def test_few_bits_with_a_rounded_input():
    text = "y = ms.MatMulNBits<K=16, N=3, block_size=16, accuracy_level=4>(x, packed, each)"
    result = in_float(text, TOKENS, packed=levels(3, 1, 8, dtype=np.uint8), each=[0.1, 0.2, 0.3])
    assert graphfix.run(result, "vim3").ready


def test_the_advice_leads_to_a_ready_model():
    nodes = "r = QLinearConv(q, s, z, w, ws, wz, ys, yz)"
    shipped = model(between(nodes), 13, x=IMAGE.shape, w=levels(3, 4, 3, 3), **GRIDS)
    for findings in (graphfix.run(shipped, "vim3"), graphfix.check(shipped, "vim3")):
        assert all("Add --quantize" in b.reason for b in findings.blockers if not b.fixed_by)
        assert not findings.ready
    result = graphfix.run(shipped, "vim3", quantize=True, inputs={"x": IMAGE})
    assert result.ready
    assert "signal-to-noise" in next(note for note in result.notes if "back to float" in note)


def test_quantized_ports_stay():
    text = "r = QLinearConv(x, s, z, w, ws, wz, ys, yz)"
    shipped = model(text, 13, x=("uint8", *IMAGE.shape), w=levels(3, 4, 3, 3), **GRIDS)
    feeds = {"x": levels(*IMAGE.shape, dtype=np.uint8)}
    result = graphfix.run(shipped, "vim3", quantize=True, inputs=feeds)
    assert result.ready
    [want], [have] = (outputs_of(proto, feeds) for proto in (shipped, result.model))
    assert np.abs(have.astype(int) - want).max() <= 1
