"""reciprocal, activations, arithmetic, logic, norms, reduce, softmax and matmul."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators, shapes

import graphfix
from graphfix.passes.lower import (
    activations,
    arithmetic,
    functions,
    logic,
    matmul,
    norms,
    reciprocal,
    reduce,
    softmax,
    spectral,
)
from graphfix.testing import model, weights


def test_reciprocal_merges_into_its_only_consumer():
    rules = [reciprocal.reciprocal_to_div, reciprocal.divide_directly]
    assert operators(fixed(rules, "r = Reciprocal(z); y = Mul(r, x)", x=(1, 3, 4), z=(1, 3, 1))) == {"Div": 1}


@pytest.mark.parametrize(
    ("rule", "op"),
    [
        (activations.gelu_by_erf, "Gelu"),
        (activations.gelu_by_erf, 'Gelu<approximate="tanh">'),
        (activations.elu_by_exp, "Selu"),
        (arithmetic.cos_by_sin, "Cos"),
        (arithmetic.tan_by_sin, "Tan"),
        *((arithmetic.hyperbolic_by_exp, op) for op in ("Sinh", "Cosh")),
        *((arithmetic.inverse_hyperbolic_by_log, op) for op in ("Asinh", "Atanh")),
        *((arithmetic.inverse_trigonometry_by_series, op) for op in ("Atan", "Asin", "Acos")),
        *((functions.expand_function, op) for op in ("Mish", "Celu", "ThresholdedRelu<alpha=0.2>", "Shrink")),
        (norms.local_norm_by_pooling, "LRN<size=3>"),
        (norms.lp_norm_by_reducing, "LpNormalization<axis=1>"),
        (reduce.hardmax_by_comparing, "Hardmax<axis=1>"),
        (logic.triangle_by_mask, "Trilu<upper=0>"),
        ([], "HardSwish"),
        ([], "HardSigmoid<alpha=0.7, beta=0.1>"),
    ],
)
def test_one_operand(rule, op):
    fixed(rule, f"y = {op}(x)", x=(1, 4, 5, 6))


def test_round_takes_halves_to_the_even_neighbour():
    halves = np.arange(-8, 8, dtype="f") / 2
    values = np.concatenate([halves, np.nextafter(halves, 9), np.nextafter(halves, -9), [2**24, np.inf]])[None]
    fixed(arithmetic.round_by_floor, "y = Round(x)", feeds={"x": values}, x=values.shape)


def test_powers():
    assert operators(fixed(arithmetic.power_by_products, "y = Pow(x, e)", x=(1, 9), e=2.0)) == {"Mul": 1}
    fixed(arithmetic.power_by_exp, "y = Pow(b, x)", x=(1, 9), b=3.0)


@given(st.sampled_from(["Sum", "Mean", "Max", "Min"]), st.integers(3, 5))
def test_many_operands(op, count):
    constants = {f"c{i}": weights(i + 1, 1, 1)[-1:] for i in range(count - 1)}
    fixed(arithmetic.one_pair_at_a_time, f"y = {op}(x, {', '.join(constants)})", x=(1, 2, 3), **constants)


@given(shapes(2, 4, smallest=2), st.data())
def test_prelu_along_any_axis(shape, data):
    slope = [data.draw(st.sampled_from([1, size])) for size in shape]
    fixed(activations.prelu_by_relus, "y = PRelu(x, s)", x=shape, s=weights(*slope))


@given(shapes(2, 5, smallest=3), st.data())
def test_layer_norm_from_any_axis(shape, data):
    axis = data.draw(st.integers(1, len(shape) - 1))
    text = f"y = LayerNormalization<axis={axis}, epsilon=0.01>(x, s, b)"
    fixed([], text, x=shape, s=weights(*shape[axis:]), b=weights(*shape[axis:]) + 1)


def test_group_and_rms_norms():
    fixed(
        norms.group_norm_by_means,
        "y = GroupNormalization<num_groups=2>(x, s, b)",
        x=(1, 4, 3, 3),
        s=weights(4),
        b=[1.0, 2, 3, 4],
    )
    fixed([], "y = RMSNormalization(x, s)", opset=23, x=(1, 3, 8), s=weights(8))


@given(shapes(2, 4, smallest=2), st.data(), st.sampled_from(["Softmax", "LogSoftmax"]))
def test_softmax_on_any_axis(shape, data, op):
    fixed([], f"y = {op}<axis={data.draw(st.integers(0, len(shape) - 2))}>(x)", x=shape)
    fixed(softmax.softmax_on_last_axis, f"y = {op}<axis=0>(x)", x=(3, *shape[1:]))


@given(st.sampled_from(["ArgMax", "ArgMin"]), st.integers(-3, 2), st.integers(0, 1))
def test_arg_max_with_ties(op, axis, last):
    fixed(reduce.first_index_of_max, f"s = Sign(x); y = {op}<axis={axis}, select_last_index={last}>(s)", x=(2, 4, 5))


@given(st.integers(0, 1), st.integers(0, 1))
def test_top_k(axis, largest):
    fixed(reduce.largest_on_last_axis, f"y, i = TopK<axis={axis}, largest={largest}>(x, k)", x=(3, 4, 5), k=[2])


def attention(mask):
    text = "s = MatMul(x, z); m = Add(s, mask); p = Softmax(m); n = IsNaN(p); y = Where(n, zero, p)"
    return graphfix.run(model(text, x=(1, 3, 4), z=(1, 4, 3), mask=np.float32(mask), zero=0.0), "vim3")


def test_the_nan_guard_goes_only_if_no_row_is_masked_throughout():
    causal = np.triu(np.full((3, 3), -np.inf), 1)
    assert "Where" not in operators(attention(causal).model)
    guarded = attention(np.triu(np.full((3, 3), -np.inf)))
    assert guarded.ready and "Where" in operators(guarded.model)


@pytest.mark.parametrize("options", ["", "<is_causal=1>", "<softcap=2.0>"])
def test_attention(options):
    fixed(
        functions.expand_function,
        f"y = Attention{options}(x, k, v)",
        opset=23,
        x=(1, 4, 5, 8),
        k=(1, 2, 5, 8),
        v=(1, 2, 5, 8),
    )


@given(st.integers(0, 1), st.integers(0, 1), st.sampled_from([(), (5,), (3, 1), (3, 5)]))
def test_gemm(trans_a, trans_b, bias):
    text = f"y = Gemm<transA={trans_a}, transB={trans_b}, alpha=0.5, beta=2.0>(x, w, b)"
    fixed(
        matmul.plain_gemm,
        text,
        x=(4, 3) if trans_a else (3, 4),
        w=weights(5, 4) if trans_b else weights(4, 5),
        b=weights(*bias),
    )


@given(st.lists(st.text("abcde", min_size=1, max_size=4), min_size=1, max_size=3), st.data())
def test_any_einsum(terms, data):
    sizes, letters = dict(zip("abcde", (2, 3, 1, 4, 2), strict=True)), sorted(set("".join(terms)))
    result = "".join(data.draw(st.permutations(letters))[: data.draw(st.integers(1, len(letters)))])
    first, *others = ([sizes[letter] for letter in term] for term in terms)
    constants = {f"c{i}": weights(*shape) + i for i, shape in enumerate(others)}
    text = f'y = Einsum<equation="{",".join(terms)}->{result}">({", ".join(["x", *constants])})'
    fixed(matmul.einsum_by_matmul, text, x=tuple(first), **constants)


def test_fourier_transforms():
    fixed(spectral.dft_as_matmul, "y = DFT<onesided=1>(x)", x=(1, 10, 1))
    fixed(spectral.dft_as_matmul, 'y = DFT<inverse=1>(x, "", axis)', x=(1, 3, 8, 2), axis=2)
    fixed(spectral.stft_as_conv, "y = STFT<onesided=1>(x, step, w)", x=(1, 64, 1), step=4, w=weights(16))
