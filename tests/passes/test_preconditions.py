"""Models on which a simplification or a tuning rule would be wrong. The rule has to decline by itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators, outputs_of

import graphfix
from graphfix.passes.simplify import cleanup, guards, loops
from graphfix.passes.tune import affine, algebra, engines, fused, hoist, pointwise, strides, subpixel
from graphfix.rewrite.pipeline import list_passes
from graphfix.testing import model, weights

LOWEST = float(np.finfo(np.float32).min)
PASSES = ["fold", "cleanup", *(step.name for step in list_passes() if step.optional)]
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'


def assert_right(text, feeds, declines=(), **tensors):
    """The result is right wherever the original is finite, on values that the run never saw. Nothing is undone."""
    feeds = {name: np.asarray(values) for name, values in feeds.items()}
    ports = {name: (v.dtype.name.replace("float64", "float32"), *v.shape) for name, v in feeds.items()}
    original = model(text, **{"opset": 21} | ports | tensors)
    result = graphfix.run(original, "vim3", passes=PASSES)
    assert result.verified and not result.undone
    for want, have in zip(outputs_of(original, feeds), outputs_of(result.model, feeds), strict=True):
        finite = np.isfinite(want)
        assert finite.any() or not want.size
        np.testing.assert_allclose(have[finite], want[finite], rtol=1e-3, atol=1e-4)
    assert not {rule.name for rule in declines} & {name for step in result.passes for name in step.rules}


def fires(rule, text, **tensors):
    return operators(fixed(rule, text, **tensors))


@given(st.sampled_from([-1e4, -1e9, LOWEST]), st.sampled_from(["", "Conv"]))
def test_a_mask_does_not_swallow_a_bias(big, before):
    source = "f = Conv(x, identity)" if before else "f = Identity(x)"
    text = f"{source}; a = Sub(one, f); b = Mul(a, big); y = Add(b, bias)"
    mask = np.arange(16).reshape(1, 1, 4, 4) % 2 * 1.0
    assert_right(text, {"x": mask}, identity=[[[[1.0]]]], one=1.0, big=big, bias=0.0123)


def test_a_sum_that_cancels_a_mask_keeps_its_order():
    text = "a = Add(x, mask); y = Add(a, bias)"
    feeds = {"x": np.full((4, 4), 1e9)}
    assert_right(text, feeds, [algebra.add_constants_first], mask=np.full((4, 4), -1e9, "f"), bias=weights(4, 4))


def test_a_mask_after_a_bias_joins_it():
    constants = {"mask": np.triu(np.full((4, 4), -100, "f")), "bias": weights(4, 4)}
    assert (
        fires(algebra.add_constants_first, "a = Add(x, bias); y = Add(a, mask)", x=(1, 4, 4), **constants)["Add"] == 1
    )


def test_rounding_by_a_large_sum_stays():
    assert_right("a = Add(x, big); y = Sub(a, big)", {"x": 9 * weights(1, 8)}, big=1.5 * 2**23)


@pytest.mark.parametrize(
    "text",
    [
        "a = Sub(x, mean); b = Div(a, sd); y = Conv(b, w)",
        "a = Sub(x, mean); b = Div(a, sd); y = Tanh(b)",
        "a = Sub(x, mean); b = Div(a, sd); c = Mul(b, two); y = Add(c, two)",
        "a = Sub(x, mean); b = Conv(a, w); c = Relu(b); y = Div(c, sd)",
        "a = Conv<group=2>(x, ones); b = Sub(a, mean); y = Div(b, sd)",
        "a = Conv(x, identity, minus); b = Div(w, sd); y = Conv(a, b)",
        "a = BatchNormalization<epsilon=1e-12>(x, gain, gain, centre, variance); y = Conv(a, w)",
    ],
)
@pytest.mark.parametrize(("mean", "sd"), [(11.575, 5e-4), (293.15, 0.01), (101325.0, 3.0)])
def test_a_large_mean_is_subtracted_first(text, mean, sd):
    constants = {
        "w": weights(2, 2, 1, 1),
        "ones": np.ones((2, 1, 1, 1), "f"),
        "identity": np.eye(2, dtype="f").reshape(2, 2, 1, 1),
        "minus": [-mean] * 2,
        "gain": [1.0] * 2,
        "centre": [mean] * 2,
        "variance": [sd**2] * 2,
    }
    assert_right(text, {"x": mean + sd * weights(1, 2, 64, 64)}, mean=mean, sd=sd, two=2.0, **constants)


@pytest.mark.parametrize(
    ("mean", "sd"),
    [
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]),
        ([104, 117, 123], [1] * 3),
    ],
)
def test_the_usual_normalizations_of_an_image_fold(mean, sd):
    constants = {"mean": np.float32(mean).reshape(3, 1, 1), "sd": np.float32(sd).reshape(3, 1, 1)}
    text = "a = Sub(x, mean); b = Div(a, sd); y = Conv(b, w)"
    assert fires(affine.fold_into_weights_after, text, x=(1, 3, 6, 6), w=weights(4, 3, 3, 3) / 8, **constants) == {
        "Conv": 1
    }


def test_a_batch_normalization_with_dead_channels_folds():
    constants = {"g": [1e-40, 0, 2], "b": [1e-40, 0.5, -3], "m": [1e-38, 0, 40], "v": [0, 1e-30, 4]}
    text = "c = Conv(x, w); y = BatchNormalization(c, g, b, m, v)"
    assert fires(affine.fold_into_weights_before, text, x=(1, 2, 4, 4), w=weights(3, 2, 1, 1), **constants) == {
        "Conv": 1
    }


@pytest.mark.parametrize(
    "text",
    [
        "a = Sub(one, x); b = Add(a, tiny); y = Log(b)",
        "a = Neg(x); b = Add(a, one); c = Add(b, tiny); y = Reciprocal(c)",
        "c = Conv(x, identity); a = Sub(one, c); b = Add(a, tiny); y = Log(b)",
        "a = Sub(one, x); c = Conv(a, identity, bias); y = Log(c)",
    ],
)
def test_an_epsilon_survives_beside_a_one(text):
    assert_right(text, {"x": [[[[0.5, 1.0]]]]}, one=1.0, tiny=1e-9, bias=[1e-9], identity=[[[[1.0]]]])


@pytest.mark.parametrize(
    ("text", "value", "k"),
    [
        ("a = Mul(x, k); y = Mul(a, k)", 1e-30, 1e25),
        ("a = Mul(x, k); b = Mul(a, k); y = Log(b)", 1e30, 1e-25),
        ("a = Mul(x, k); b = Mul(a, k); y = Log(b)", 1e30, [[[1e-25]], [[1.0]]]),
        ("a = Div(x, k); y = Conv(a, w)", 1e-38, 1e-39),
        ("a = Mul(x, k); v = Mul(w, k); y = Conv(a, v)", 1e-30, 1e25),
        ("v = Mul(w, k); a = Conv(x, v); y = Mul(a, k)", 1e-30, 1e25),
        ("v = Mul(w, k); a = Conv(x, v); y = Conv(a, v)", 1e-30, 1e25),
    ],
)
def test_merged_constants_stay_in_range(text, value, k):
    assert_right(text, {"x": np.full((1, 2, 2, 2), value)}, k=k, w=weights(2, 2, 1, 1))


@pytest.mark.parametrize("after", ["Log(p)", "Div(one, p)", "Mul(p, big)", "Pow(p, tenth)"])
def test_a_softmax_keeps_its_tail_where_that_is_magnified(after):
    logits = np.stack([np.zeros(9), np.linspace(-40, 0, 9)])[None]
    text = f"s = Softmax<axis=1>(x); p = Slice(s, i, j, i); y = {after}"
    assert_right(text, {"x": logits}, [hoist.one_of_two_by_sigmoid], i=[1], j=[2], one=1.0, big=1e9, tenth=0.1)


@pytest.mark.parametrize("source", ["t = Log(x)", "t = Div(one, x)", "c = Greater(x, zero); t = Where(c, x, low)"])
@pytest.mark.parametrize(
    ("rule", "text", "shape", "kernel"),
    [
        (strides.stride_before_conv, "y = Conv<strides=[2,2], pads=[1,1,1,1]>(t, w)", (1, 2, 64, 64), (8, 2, 3, 3)),
        (
            subpixel.convolve_before_upsampling,
            f'u = {NEAREST}(t, "", s); y = Conv<pads=[1,1,1,1]>(u, w, b)',
            (1, 4, 6, 6),
            (2, 4, 3, 3),
        ),
        (
            strides.gather_corners_by_conv,
            "; ".join(f"c{i} = Slice(t, s{i}, e, a, two)" for i in range(4))
            + "; f = Concat<axis=1>(c0, c1, c2, c3); v = Conv(f, w); y = Relu(v)",
            (1, 1, 6, 6),
            (2, 4, 1, 1),
        ),
    ],
)
def test_weights_of_zero_do_not_spread_the_models_own_inf(source, rule, text, shape, kernel):
    x = np.ones(shape)
    x[0, 0, 2, 2] = 0
    constants = {f"s{i}": list(divmod(i, 2)) for i in range(4)} | {"e": [9, 9], "a": [2, 3], "two": [2, 2]}
    constants |= {"w": np.abs(weights(*kernel)), "b": weights(kernel[0]), "s": [1.0, 1, 2, 2]}
    assert_right(f"{source}; {text}", {"x": x}, [rule], one=1.0, zero=0.0, low=-np.inf, **constants)
    fixed(rule, f"a1 = Abs(x); a2 = Add(a1, one); t = Log(a2); {text}", x=shape, one=1.0, **constants)


def test_a_resize_by_a_fraction_is_no_doubling():
    text = f'u = {NEAREST}(x, "", s); y = Conv<pads=[1,1,1,1]>(u, w, b)'
    assert_right(text, {"x": weights(1, 4, 3, 3)}, s=[1.0, 1, 2.3, 2.3], w=weights(2, 4, 3, 3), b=weights(2))


def test_a_row_kernel_that_reads_only_padding_keeps_its_height():
    text = "y = Conv<strides=[3,1], pads=[1,0,0,0]>(x, w, b)"
    assert_right(
        text, {"x": weights(1, 2, 1, 8)}, [engines.give_row_kernel_height], w=weights(2, 2, 1, 3), b=weights(2)
    )


def test_a_length_over_no_axes_stays():
    text = "n = ReduceL2<noop_with_empty_axes=1>(x); y = Div(x, n)"
    assert_right(text, {"x": weights(2, 3)}, [fused.divide_by_unsqueezed_length])


@pytest.mark.parametrize(
    ("rule", "text", "shape"),
    [
        (pointwise.product_as_conv, "r = MatMul(d, w)", (9, 4)),
        (engines.channel_sum_as_conv, "r = ReduceSum(d, one)", (1, 8, 32, 32)),
        (engines.plane_mean_as_conv, "r = ReduceMean(d, plane)", (1, 120, 7, 7)),
    ],
)
def test_float64_is_not_convolved(rule, text, shape):
    text = f"d = Cast<to=11>(x); {text}; y = Cast<to=1>(r)"
    assert_right(text, {"x": weights(*shape)}, [rule], w=np.eye(4), one=[1], plane=[2, 3])


def test_integers_are_not_rescaled():
    text = "a = Div(x, three); b = Mul(a, three); c = Add(b, three); y = Sub(c, x)"
    assert_right(text, {"x": np.int32([[7, -8, 2**24 + 1]])}, three=np.int32(3))


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("a = Mul(x, k); b = Add(a, k); y = Mul(b, k)", (1, 0, 3)),
        ("a = Mul(x, none); y = Add(a, none)", (2, 0)),
        ("a = MatMul(x, flat); y = Mul(a, k)", (9, 0)),
        ("c = Conv(x, w); y = Slice(c, i, i, i)", (1, 2, 3, 3)),
        ("s = SplitToSequence<axis=1>(x, two); n = SequenceLength(s); y = Cast<to=1>(n)", (2, 0)),
    ],
)
def test_empty_tensors(text, shape):
    constants = {"k": 2.0, "none": np.zeros(0, "f"), "flat": np.zeros((0, 3), "f"), "w": weights(2, 2, 1, 1)}
    assert_right(text, {"x": np.ones(shape)}, i=[1], two=2, **constants)


@pytest.mark.parametrize(
    ("x", "through"),
    [
        (np.int8([101, -77]), 19),
        (np.int32([2**24 + 1]), 1),
        (np.int64([2**53 + 1]), 11),
        (np.float32([2.7, 2049]), 10),
        (np.float32([2.7]), 6),
    ],
)
def test_a_cast_that_rounds_stays(x, through):
    middle = "Cast<to=1>(a)" if through == 19 else "Identity(a)"
    original = model(
        f"a = Cast<to={through}>(x); b = {middle}; y = Cast<to=11>(b)", opset=21, x=(x.dtype.name, *x.shape)
    )
    result = graphfix.run(original, "tpu", passes=["cleanup"], inputs={"x": np.zeros_like(x)})
    assert not result.undone
    assert through in [node.attribute[0].i for node in result.model.graph.node if node.op_type == "Cast"]


GUARD = "p = Softmax(b); n = IsNaN(p); y = Where(n, zero, p)"


def attention_feeds():
    q = weights(1, 4, 4)
    q[0, 0] = 0
    return {"q": q, "k": weights(1, 4, 4), "keep": np.zeros((1, 1, 4), bool)}


@pytest.mark.parametrize(
    "logits",
    [
        "s = MatMul(q, k); a = Where(keep, s, low); b = Div(a, half)",
        "s = MatMul(q, k); a = Where(keep, s, low); b = Mul(a, two)",
        "s = MatMul(q, k); m = Where(keep, zero, low); a = Add(s, m); b = Add(a, m)",
        "s = MatMul(q, k); a = Where(keep, s, low); b = Add(a, row)",
        "s = MatMul(q, k); b = Where(keep, s, infinite)",
        "l = ReduceL2(q, last); u = Div(q, l); b = MatMul(u, k)",
    ],
)
def test_a_nan_guard_that_is_needed_stays(logits):
    constants = {"low": LOWEST, "row": [LOWEST] * 4, "infinite": -np.inf, "half": 0.5, "two": 2.0, "last": [-1]}
    assert_right(f"{logits}; {GUARD}", attention_feeds(), [guards.drop_needless_nan_guard], zero=0.0, **constants)


@pytest.mark.parametrize(
    ("logits", "masked"),
    [
        ("b = Identity(mask)", -np.inf),
        ("s = MatMul(q, k); b = Add(s, mask)", -np.inf),
        ("s = MatMul(q, k); t = Transpose<perm=[0,1,2]>(mask); a = Add(t, s); b = Div(a, half)", LOWEST),
    ],
)
def test_a_nan_guard_stays_if_an_input_may_be_a_mask(logits, masked):
    mask = weights(1, 4, 4)
    mask[0, 1] = masked
    original = model(f"{logits}; {GUARD}", 17, q=(1, 4, 4), k=(1, 4, 4), mask=mask.shape, zero=0.0, half=0.5)
    result = graphfix.run(original, "vim3")
    assert result.ready and not result.undone
    assert not outputs_of(result.model, attention_feeds() | {"mask": mask})[0][0, 1].any()


def test_the_lowest_float16_overflows_so_its_guard_stays():
    feeds = {"q": np.full((1, 4, 4), 4, "f2"), "k": np.full((1, 4, 4), -4, "f2")}
    constants = {"mask": np.full(4, -65504, "f2"), "zero": np.float16(0)}
    assert_right(f"s = MatMul(q, k); b = Add(s, mask); {GUARD}", feeds, [guards.drop_needless_nan_guard], **constants)


@pytest.mark.parametrize(
    "logits",
    [
        "s = MatMul(q, k); b = Where(keep, s, low)",
        "s = MatMul(q, k); m = Where(keep, zero, low); b = Add(s, m)",
        "l = ReduceL2(q, last); e = Max(l, half); u = Div(q, e); s = MatMul(u, k); b = Div(s, half)",
    ],
)
def test_a_needless_nan_guard_goes(logits):
    ports = {"q": (1, 4, 4), "k": (1, 4, 4), "keep": ("bool", 1, 1, 4)}
    constants = {"low": LOWEST, "half": 0.5, "zero": 0.0, "last": [-1]}
    found = fixed(
        guards.drop_needless_nan_guard, f"{logits}; {GUARD}", "rk3588", attention_feeds(), **ports, **constants
    )
    assert "IsNaN" not in operators(found)


def test_a_loop_without_a_condition_ends_where_onnxruntime_ends_it():
    text = """y = Loop(n, "", x)<body = b (int64 i, bool c, float[1,3] s) => (bool d, float[1,3] t) {
        d = Less(i, stop)  t = Add(s, x) }>"""
    assert fires(loops.unroll_loop, text, x=(1, 3), n=5, stop=1)["Add"] == 2


@pytest.mark.parametrize("end", [2.0**63, np.inf])
def test_a_float_index_past_int64_means_the_end(end):
    result = graphfix.run(model("t = Slice(x, i, j); y = Relu(t)", opset=13, x=(4, 2), i=[1.0], j=[end]), "vim3")
    x = weights(4, 2)
    np.testing.assert_array_equal(outputs_of(result.model, {"x": x})[0], np.maximum(x[1:], 0))


def test_a_cast_through_a_wider_type_is_one_cast():
    assert fires(cleanup.skip_cast, "a = Cast<to=11>(x); y = Cast<to=1>(a)", x=("int32", 1, 4))["Cast"] == 1
