import re

import numpy as np
import onnx
import pytest
from support import operators, outputs_of, session

from graphfix.passes.quantize.masks import shrink_mask
from graphfix.testing import assert_rewrites, model

LOWEST = float(np.finfo(np.float32).min)
TOKENS = 8
BY_PRODUCT = "on = Cast<to=1>(keep); off = Sub(one, on); m = Mul(off, huge); masked = Add(s, m)"
BY_CHOICE = "m = Where(keep, zero, huge); masked = Add(s, m)"
FILLED = "hide = Not(keep); masked = Where(hide, huge, s)"
AVERAGE = "p = Softmax(masked); y = MatMul(p, v)"
GUARDED = "p = Softmax(masked); n = IsNaN(p); g = Where(n, zero, p); y = MatMul(g, v)"
SPELLINGS = {
    "product": (BY_PRODUCT, LOWEST, AVERAGE),
    "product with -1e4": (BY_PRODUCT, -1e4, AVERAGE),
    "subtracted": (BY_PRODUCT.replace("Add", "Sub"), 1e9, AVERAGE),
    "choice": (BY_CHOICE, -np.inf, AVERAGE),
    "masked_fill": (FILLED, -1e9, AVERAGE),
    "masked_fill with -inf": (FILLED, -np.inf, AVERAGE),
    "scaled afterwards": ("f = Where(keep, s, huge); masked = Div(f, eight)", -1e9, AVERAGE),
    "causal": ("masked = Add(s, causal)", -np.inf, AVERAGE),
    "causal and padded": ("c = Add(s, causal); masked = Where(keep, c, huge)", LOWEST, AVERAGE),
    "by rows": (FILLED, -1e9, "p = Softmax(masked); r = Transpose<perm=[0, 1, 3, 2]>(p); y = MatMul(t, r)"),
    "guarded": (BY_CHOICE, -np.inf, GUARDED),
}


def attention(masking, huge, ending, rows=1):
    text = f"t = Transpose<perm=[0, 1, 3, 2]>(k); s = MatMul(q, t); {masking}; {ending}"
    causal = np.triu(np.full((TOKENS, TOKENS), huge, np.float32), 1)
    constants = {"huge": huge, "causal": causal, "zero": 0.0, "one": 1.0, "eight": 8.0}
    ports = dict.fromkeys("qkv", (1, 2, TOKENS, 4)) | {"keep": ("bool", 1, 1, rows, TOKENS)}
    return model(
        text,
        opset=21,
        **{name: value for name, value in (ports | constants).items() if re.search(rf"\b{name}\b", text)},
    )


def sentences(original, lengths, seed=0, rows=1):
    random, samples = np.random.default_rng(seed), []
    for length in lengths:
        words = np.arange(TOKENS) < length
        keep = (words & words[:rows, None]).reshape(1, 1, rows, TOKENS)
        sample = {name: random.normal(size=(1, 2, TOKENS, 4)).astype("f") for name in "qkv"} | {"keep": keep}
        samples.append({port.name: sample[port.name] for port in original.graph.input})
    return samples


def largest_value(proto, sample):
    """Of the float constants, and of all that the nodes compute."""
    opened = onnx.ModelProto.FromString(proto.SerializeToString())
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=y) for node in proto.graph.node for y in node.output)
    values = [*outputs_of(opened, sample), *map(onnx.numpy_helper.to_array, proto.graph.initializer)]
    return max(np.abs(value).max() for value in values if value.dtype.kind == "f")


def assert_alike(original, result, samples):
    for sample in samples:
        np.testing.assert_allclose(outputs_of(result, sample)[0], session(original).run(None, sample)[0], atol=1e-5)


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_huge_value_is_left(spelling, target):
    original = attention(*SPELLINGS[spelling])
    samples = sentences(original, [3, 5, 4, 4, 6, 2])
    result = assert_rewrites(shrink_mask, original, target, inputs=samples)
    assert result.ready and not operators(result.model).keys() & {"IsNaN", "Or"}
    assert largest_value(result.model, samples[0]) < (300 if spelling == "scaled afterwards" else 60)
    assert result.quantization.before.outputs[0].snr_db < 20 < result.quantization.after.outputs[0].snr_db
    assert any("A mask was shrunk" in note for note in result.notes)
    assert_alike(original, result.model, sentences(original, [1, 4, 8], seed=1))


def test_a_mask_that_hides_nothing_on_the_samples_still_works():
    original = attention(BY_PRODUCT, LOWEST, AVERAGE)
    result = assert_rewrites(shrink_mask, original, inputs=sentences(original, [TOKENS] * 3))
    assert_alike(original, result.model, sentences(original, [1, 4], seed=1))


def test_a_mask_that_is_an_input_is_cut_off():
    original = model(f"masked = Add(s, m); {AVERAGE}", s=(1, 2, 8, 8), m=(1, 1, 1, 8), v=(1, 2, 8, 4))
    random = np.random.default_rng(0)
    mask = np.float32([0] * 5 + [-1e9] * 3).reshape(1, 1, 1, 8)
    sample = {"s": random.normal(size=(1, 2, 8, 8)), "m": mask, "v": random.normal(size=(1, 2, 8, 4))}
    measured = assert_rewrites(shrink_mask, original, inputs=sample).quantization
    assert measured.before.outputs[0].snr_db < 10 < 20 < measured.after.outputs[0].snr_db


@pytest.mark.parametrize(
    ("spelling", "is_shrunk"), [("masked_fill", True), ("product", False), ("guarded", False), ("choice", False)]
)
def test_a_row_that_is_hidden_entirely_keeps_its_result(spelling, is_shrunk):
    original = attention(*SPELLINGS[spelling], rows=TOKENS)
    samples = sentences(original, [8, 5, 8, 8, 8], rows=TOKENS)  # not one on which each rewrite is checked
    result = assert_rewrites([], original, inputs=samples)
    assert any(shrink_mask.name in step.rules for step in result.passes) == is_shrunk
    assert_alike(original, result.model, samples)


@pytest.mark.parametrize(
    ("masking", "huge", "ending"),
    [("masked = Mul(s, huge)", 2000.0, AVERAGE), (FILLED, -1e4, f"{AVERAGE}; z = Log(p)")],
    ids=["a temperature", "a logarithm"],
)
def test_huge_values_that_matter_stay(masking, huge, ending):
    original = attention(masking, huge, ending)
    result = assert_rewrites([], original, inputs=sentences(original, [3, 5]))
    assert not any(shrink_mask.name in step.rules for step in result.passes)
