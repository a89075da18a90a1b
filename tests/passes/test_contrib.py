"""onnxruntime's own operators, each against its kernel."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, random_feeds

import graphfix
from graphfix.passes.contrib import attention, grouped_attention, layers, normalization, packed
from graphfix.testing import assert_rewrites, model, weights

TOKENS = (2, 3, 8)


def lowered(rule, text, target="rk3588", given=None, opset=17, outputs=(), **tensors):
    """`given` has values for inputs that not just any will do for."""
    given = {
        name: np.asarray(value, np.int32) if isinstance(value, list) else value for name, value in (given or {}).items()
    }
    tensors |= {name: (value.dtype.name, *value.shape) for name, value in given.items()}
    original = model(text.replace("ms.", "com.microsoft."), opset, outputs, **tensors)
    feeds = random_feeds(original) | given
    result = assert_rewrites(rule, original, target, inputs=feeds)
    assert result.ready, result.blockers
    assert_same(original, result.model, feeds, 2e-3 if any(v.dtype == np.float16 for v in given.values()) else 2e-4)
    return result.model


@pytest.mark.parametrize(
    "activation",
    [
        'activation="Relu"',
        'activation="Tanh"',
        'activation="Sigmoid"',
        'activation="LeakyRelu", activation_params=[0.2]',
        'activation="Clip", activation_params=[-0.5, 1.0]',
        'activation="HardSigmoid", activation_params=[0.3, 0.4]',
        "group=1",
    ],
)
@pytest.mark.parametrize("operands", ["x, w", "x, w, b, z"])
def test_fused_conv(activation, operands):
    text = f"y = ms.FusedConv<{activation}, pads=[1,1,1,1]>({operands})"
    lowered(layers.unfuse_conv, text, x=(1, 3, 5, 5), w=weights(4, 3, 3, 3), b=weights(4), z=(1, 4, 5, 5))


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"Elu", activation_alpha=0.5', '"ScaledTanh", activation_alpha=2.0, activation_beta=0.5', '"Softplus"'],
)
def test_fused_gemm(activation):
    text = f"y = ms.FusedGemm<transB=1, alpha=0.5, activation={activation}>(x, w, b)"
    lowered(layers.unfuse_gemm, text, x=(2, 6), w=weights(4, 6), b=weights(4))


@pytest.mark.parametrize(
    ("attributes", "a", "b"),
    [
        ("alpha=0.25, transB=1", (2, 3, 4), (2, 5, 4)),
        ("transA=1", (2, 4, 3), (4, 5)),
        ("transA=1, transB=1", (4,), (5, 4)),
        ("transBatchA=1, transBatchB=1, transB=1", (3, 2, 6, 4), (5, 2, 6, 4)),
    ],
)
def test_fused_matmul(attributes, a, b):
    lowered(layers.unfuse_matmul, f"y = ms.FusedMatMul<{attributes}>(a, b)", a=a, b=b)


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (layers.unfuse_gelu, "y = ms.Gelu(x)"),
        (layers.unfuse_gelu, "y = ms.BiasGelu(x, g)"),
        (layers.unfuse_gelu, "y = ms.FastGelu(x)"),
        (layers.unfuse_gelu, "y = ms.FastGelu(x, g)"),
        (layers.quick_gelu_by_sigmoid, "y = ms.QuickGelu(x)"),
        (layers.quick_gelu_by_sigmoid, "y = ms.QuickGelu<alpha=1.0>(x)"),
        (normalization.early_layer_norm, "y = LayerNormalization<epsilon=0.01>(x, g, g)"),
        (normalization.simplified_norm_as_rms, "y = SimplifiedLayerNormalization(x, g)"),
        (normalization.simplified_norm_as_rms, "y, r = SimplifiedLayerNormalization<axis=2>(x, g)"),
        (normalization.unfuse_skip_norm, "y = ms.SkipLayerNormalization(x, s, g)"),
        (normalization.unfuse_skip_norm, "y, m, r, t = ms.SkipLayerNormalization<epsilon=0.01>(x, s, g, g, g)"),
        (normalization.unfuse_skip_rms_norm, "y = ms.SkipSimplifiedLayerNormalization(x, s, g)"),
        (normalization.unfuse_skip_rms_norm, 'y, "", r, t = ms.SkipSimplifiedLayerNormalization(x, s, g, g)'),
    ],
)
def test_activations_and_norms(rule, text, target):
    lowered(rule, text, target, opset=14, x=(1, 40, 64), s=(1, 40, 64), g=weights(64))


def test_half_precision():
    given = {"x": weights(*TOKENS).astype(np.float16)}
    text = "a = ms.SkipLayerNormalization(x, x, g, g); y = ms.FastGelu(a, g)"
    lowered([normalization.unfuse_skip_norm, layers.unfuse_gelu], text, "jetson", given, g=weights(8).astype("f2"))


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (layers.scaler_by_arithmetic, "y = ImageScaler<scale=0.5, bias=[1.0, 2.0]>(x)"),
        (layers.scaler_by_arithmetic, "y = Affine<alpha=0.5, beta=3.0>(x)"),
        (layers.scaler_by_arithmetic, "y = Scale<scale=0.5>(x)"),
        (layers.scaled_activation_by_products, "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
        (layers.crop_by_slice, "y = Crop<border=[1, 2, 0, 1]>(x)"),
        (layers.crop_by_slice, "y = Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)"),
        (layers.standard_twin, "y = ms.Trilu<upper=0>(x)"),
        (layers.standard_twin, "y = ms.GridSample<align_corners=1>(x, grid)"),
    ],
)
def test_older_spellings(rule, text):
    lowered(rule, text, opset=9, x=(1, 2, 6, 5), grid=weights(1, 3, 3, 2))


@pytest.mark.parametrize(
    "operands", ["ids, kinds, w, p, s, g, g, mask", 'ids, "", w, p, "", g, g', 'ids, "", w, p, "", g, g, mask, places']
)
def test_embedding(operands):
    given = {"ids": [[4, 0, 2]], "kinds": [[0, 1, 1]], "mask": [[1, 1, 0]], "places": [[2, 3, 5]]}
    given = {name: value for name, value in given.items() if name in operands}
    text = f"y, count, total = ms.EmbedLayerNormalization({operands})"
    tables = {"w": weights(5, 8), "p": weights(6, 8), "s": weights(2, 8), "g": weights(8)}
    lowered(normalization.unfuse_embedding, text, "jetson", given, **tables)


MASKS = {
    "flags": [[1, 1, 0], [0, 1, 1]],
    "flags for each query": [[[1, 0, 0], [1, 1, 0], [0, 1, 1]]] * 2,
    "ends": [2, 3],
    "ends and starts": [2, 3, 0, 1],
    "one column": [[0], [1]],
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("attributes", ["", ", unidirectional=1, scale=0.3, mask_filter_value=-2.0"])
def test_attention_with_a_mask(mask, attributes):
    text = f"y = ms.Attention<num_heads=2{attributes}>(x, w, b, mask)"
    lowered(attention.unfuse_attention, text, given={"mask": mask}, x=TOKENS, w=weights(8, 24), b=weights(24))


def test_attention_with_a_past():
    text = "y, present = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, mask, past)"
    tensors = {"w": weights(8, 24), "b": weights(24), "past": (2, 2, 2, 2, 4)}
    lowered(attention.unfuse_attention, text, "jetson", {"mask": [[1, 1, 1, 1, 0]] * 2}, x=TOKENS, **tensors)


def test_attention_with_wider_values():
    text = "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[4, 4, 12]>(x, w, b)"
    lowered(attention.unfuse_attention, text, "vim3", x=TOKENS, w=weights(8, 20), b=weights(20))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v)", (2, 5, 8)),
        ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, mask, extra)", (2, 5, 8)),
        ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b)", (2, 2, 5, 4)),
        ("y, kk, vv = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b)", TOKENS),
        ('y, kk, vv = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", mask, extra, pk, pv)', TOKENS),
        ("y, kk, vv = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, mask, extra, pk, pv)", TOKENS),
    ],
)
def test_multi_head_attention(text, key):
    tensors = {"b": weights(24), "extra": (2, 1, 3, 5), "pk": (2, 2, 2, 4), "pv": (2, 2, 2, 4)}
    given = {"mask": [[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]}
    lowered(attention.unfuse_multi_head_attention, text, given=given, q=TOKENS, k=key, v=key, **tensors)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "places", "attributes", "pairs"),
    [
        (TOKENS, [[0, 1, 2], [4, 2, 3]], "", 2),
        ((2, 2, 3, 8), [2], "", 4),
        ((2, 3, 16), [1], ", num_heads=2, rotary_embedding_dim=4", 2),
    ],
)
def test_rotary_embedding(shape, places, attributes, pairs, interleaved):
    text = f"y = ms.RotaryEmbedding<interleaved={interleaved}{attributes}>(x, places, cos, sin)"
    angles = weights(8, pairs)
    given = {"places": np.array(places)}
    lowered(attention.rotate_by_products, text, given=given, x=shape, cos=np.cos(angles), sin=np.sin(angles))


@pytest.mark.parametrize(
    ("length", "past", "total", "last"),
    [(4, 0, 4, [1, 3]), (4, 6, 4, [3, 0]), (1, 4, 5, [4, 2]), (1, 6, 6, [3, 5]), (2, 3, 5, [4]), (2, 6, 5, [3])],
    ids=["prompt", "prompt into a buffer", "token", "token into a buffer", "chunk", "chunk into a buffer"],
)
@pytest.mark.parametrize(
    ("attributes", "operands"),
    [
        ("", "q, k, v, pk, pv, last, total"),
        (", do_rotary=1, local_window_size=4, softcap=2.0", 'qkv, "", "", pk, pv, last, total, cos, sin'),
        (", do_rotary=1, rotary_interleaved=1", "q, k, v, pk, pv, last, total, cos, sin, places, extra, sink"),
        (", causal=0, smooth_softmax=1, scale=0.1", "q, k, v, pk, pv, last, total"),
    ],
    ids=["plain", "packed with a window", "all inputs", "not causal"],
)
def test_grouped_attention(length, past, total, last, attributes, operands):
    text = f"y, kk, vv = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>({operands})"
    batch, angles = len(last), weights(12, 8)
    tensors = {name: (batch, length, width) for name, width in {"q": 64, "k": 32, "v": 32, "qkv": 128}.items()}
    tensors |= dict.fromkeys(("pk", "pv"), (batch, 2, past, 16))
    tensors |= {"cos": np.cos(angles), "sin": np.sin(angles), "extra": (batch, 1, length, total), "sink": weights(4)}
    given = {"last": last, "places": np.arange(batch * length).reshape(batch, length) + 2}
    lowered(grouped_attention.unfuse_grouped_attention, text, "jetson", given, total=np.int32(total), **tensors)


def some_bytes(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(("bits", "operands"), [*product([2, 4, 8], ["", ', zeros, "", b']), (4, ", float_zeros")])
def test_matmul_of_few_bits(bits, operands):
    text = f"y = ms.MatMulNBits<K=40, N=6, bits={bits}, block_size=16>(x, q, scales{operands})"
    tensors = {"q": some_bytes(6, 3, 2 * bits), "zeros": some_bytes(6, -(-3 * bits // 8)), "b": weights(6)}
    lowered(packed.unpack_matmul, text, x=(1, 3, 40), scales=weights(6, 3), float_zeros=weights(6, 3) + 8, **tensors)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("operands", ["", ", zeros"])
def test_table_of_few_bits(bits, operands):
    text = f"y = ms.GatherBlockQuantized<bits={bits}, block_size=16>(q, ids, scales{operands})"
    tensors = {"q": some_bytes(5, 4 * bits), "zeros": some_bytes(5, bits // 4), "scales": weights(5, 2)}
    lowered(packed.unpack_table, text, given={"ids": [[4, 0, 2]]}, **tensors)


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_table_of_a_4_bit_type(kind):
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    text = "y = ms.GatherBlockQuantized<block_size=16>(q, ids, scales, zeros)"
    tensors = {"q": some_bytes(5, 32).astype(dtype), "zeros": some_bytes(5, 2).astype(dtype), "scales": weights(5, 2)}
    lowered(packed.unpack_table, text, given={"ids": [[4, 0, 2]]}, opset=21, **tensors)


def test_inside_a_branch():
    branch = "{}_branch = {} () => (float[2,3,8] {}) {{ {} = ms.{}(x) }}"
    first, second = branch.format("then", "a", "p", "p", "FastGelu"), branch.format("else", "b", "q", "q", "Gelu")
    lowered(layers.unfuse_gelu, f"c = If<{first}, {second}>(flag); y = ms.Gelu(c)", "jetson", x=TOKENS, flag=("bool",))


@pytest.mark.parametrize(
    ("module", "name", "slip", "text"),
    [
        (normalization, "_FUSED_EPSILON", 1e-5, "y = com.microsoft.SkipLayerNormalization(x, x, g)"),
        (attention, "_MASK_FILTER_VALUE", -1e9, "y = com.microsoft.Attention<num_heads=2>(x, w, b, mask)"),
    ],
)
def test_a_small_slip_in_a_built_in_rule_is_caught(module, name, slip, text, monkeypatch):
    monkeypatch.setattr(module, name, slip)
    original = model(text, 17, x=TOKENS, g=weights(8), w=weights(8, 24), b=weights(24), mask=("int32", 2, 3))
    assert not graphfix.run(original, "rk3588").ready


def test_a_form_that_is_not_handled_says_why():
    text = "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)"
    [blocker] = graphfix.run(model(text, 17, q=TOKENS, k=(2, 5, 8)), "rk3588").blockers
    assert "differ in length" in blocker.advice
