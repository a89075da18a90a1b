"""The check passes what only rounds differently, and nothing else."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, operators, profile

import graphfix
from graphfix import rule
from graphfix.testing import model, weights

ROW = (1, 1000)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f")


def differ(first, second, **options):
    comparison = graphfix.compare(first, second, **options)
    assert not comparison.obstacle
    return not comparison.equivalent


@given(st.sampled_from([-1e4, -1e9, -3.4e38, -np.inf]), st.integers(1, 999), st.sampled_from([1e-6, 1.0]))
def test_a_mask_hides_nothing(hidden, visible, size):
    mask = np.where(np.arange(1000) < visible, 0, hidden).astype("f")
    first, second = (model("s = Mul(x, k); y = Add(s, m)", x=ROW, m=mask, k=size * k) for k in (1.0, 1.01))
    assert differ(first, second)


@pytest.mark.parametrize("step", ["f = Floor(a)", "f = Round(a)", "i = Cast<to=6>(a); f = Cast<to=1>(i)"])
@pytest.mark.parametrize(("offset", "slip"), [(1000.0, 1.0), (1000.0, 0.05), (1e5, 1.0)])
def test_only_a_value_within_rounding_of_its_boundary_is_a_tie(step, offset, slip):
    text = f"a = Add(x, c); {step}; y = Sub(f, k)"
    assert differ(model(text, x=ROW, c=offset, k=offset), model(text, x=ROW, c=offset + slip, k=offset))


def test_a_true_tie_is_excused_and_noted():
    first = model("m = Mul(x, k); a = Div(m, w); y = Floor(a)", x=(1, 328), k=8.0, w=328.0)
    second = model("a = Mul(x, k); y = Floor(a)", x=(1, 328), k=8 / 328)
    comparison = graphfix.compare(first, second, inputs={"x": np.arange(328)[None]})
    assert comparison.equivalent and "near-tie" in comparison.notes[0]


@pytest.mark.parametrize("beside", ["s = Sign(a)", "s = Cast<to=10>(a)", "s = ArgMax<axis=1>(a)"])
def test_a_step_or_half_precision_excuses_nothing_beside_it(beside):
    first, second = (model(f"a = Add(x, c); y = Sub(a, k); {beside}", x=ROW, c=c, k=100.0) for c in (100.0, 100.05))
    assert differ(first, second)


def test_half_precision_excuses_its_own_rounding_and_no_more():
    def halved(text, k=1.0):
        return model(f"h = Cast<to=10>(x); {text}; y = Cast<to=1>(t)", x=ROW, k=np.float16(k), c=np.float16(3))

    first = halved("m = Mul(h, c); t = Div(m, c)")
    assert not differ(first, halved("t = Mul(h, k)"))
    assert differ(first, halved("t = Mul(h, k)", 1.02))


def test_an_exact_sum_earns_no_noise():
    text = "m = Mul(x, big); o = Sub(m, big); y = Add(o, bias)"
    merged = model("m = Mul(x, big); y = Add(m, bias)", x=(1, 16), big=1e9, bias=weights(16) - np.float32(1e9))
    assert differ(model(text, x=(1, 16), big=1e9, bias=weights(16)), merged, inputs={"x": np.ones((1, 16))})


@pytest.mark.parametrize("other", ["Foo<alpha=9.0>", "Bar<alpha=1.0>", "Foo"])
def test_custom_operators_are_compared_by_type_and_attributes(other):
    def custom(op):
        built = model(f"r = Relu(x); t = my.{op}(r); y = Neg(t)", x=(1, 8))
        built.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [1, 8]))
        return built

    assert not differ(custom("Foo<alpha=1.0>"), custom("Foo<alpha=1.0>"))
    assert graphfix.compare(custom("Foo<alpha=1.0>"), custom(other)).first_difference.tensor == "t"


@pytest.mark.parametrize("ending", ["y = ReduceSum<keepdims=0>(r)", "y = Add(r, bias)"])
def test_an_output_that_no_sample_moves_is_dead(ending):
    def dead(gain):
        text = f"t = Tanh(x); m = Mul(t, k); s = Sub(m, o); r = Relu(s); {ending}"
        return model(text, x=(1, 8), k=gain, o=9.0, bias=weights(8))

    assert differ(dead(2.0), dead(2.1))
    assert "constant" in graphfix.compare(dead(2.0), dead(2.0)).notes[0]


def test_compare_reaches_past_a_bound():
    assert differ(model("y = Clip(x, lo, hi)", x=ROW, lo=0.0, hi=255.0), model("y = Relu(x)", x=ROW))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("draw", ["RandomNormalLike(x)", "RandomUniformLike(x)", "Dropout(x, p, on)"])
def test_random_operators_agree_in_every_path(draw, split):
    text = f'"n 1" = {draw}; m = {draw}; d = Sub("n 1", m); r = Softsign(d); c = Conv(r, w); y = Tanh(c)'
    original = model(text, x=(1, 2, 4, 4), w=weights(2, 2, 1, 1), p=0.5, on=True)
    result = graphfix.run(original, "vim3", split=split, inputs=[{"x": normal(1, 2, 4, 4, seed=s)} for s in range(3)])
    assert result.verified and not result.undone
    assert not differ(original, original)


def test_two_random_draws_are_not_one():
    two = model("a = RandomNormalLike(x); b = RandomNormalLike(x); y = Add(a, b)", x=ROW)
    assert differ(two, model("a = RandomNormalLike(x); y = Add(a, a)", x=ROW))


@pytest.mark.parametrize("target", ["vim3", "rk3588", "tda4vm", "jetson"])
@pytest.mark.parametrize("shift", [0, -5, -9])
def test_gelu_passes_where_it_cancels(target, shift):
    original = model("y = Gelu(x)", opset=20, x=(1, 64, 64))
    result = graphfix.run(original, target, inputs={"x": normal(1, 64, 64) + shift})
    assert result.verified and not result.undone and "Gelu" not in operators(result.model)


@given(st.integers(2, 4), st.sampled_from([0, 3, 100]), st.sampled_from([1e-5, 1e-12]), st.integers(0, 99))
def test_layer_normalization_over_a_few_channels_passes(channels, mean, epsilon, seed):
    text = f"y = LayerNormalization<epsilon={epsilon:.12f}>(x, s, b)"
    original = model(text, x=(1, 2000, channels), s=weights(channels), b=weights(channels))
    result = graphfix.run(original, "vim3", inputs={"x": normal(1, 2000, channels, seed=seed) + mean})
    assert result.ready and not result.undone


@pytest.mark.parametrize("hidden", [-np.inf, -65504])
def test_half_precision_softmax_passes_beside_a_mask(hidden):
    scores = np.where(np.tri(64), normal(1, 64, 64), hidden)
    result = graphfix.run(model("y = Softmax(x)", x=("float16", 1, 64, 64)), "vim3", inputs={"x": scores})
    assert result.ready and not result.undone


@pytest.mark.parametrize("gain", [0.1, 1, 5])
def test_a_saturated_lstm_passes(gain):
    tensors = {"w": normal(1, 128, 32) * gain, "r": normal(1, 128, 32, seed=1) * gain / 4, "b": normal(1, 256)}
    original = model("y, h, c = LSTM<hidden_size=32>(x, w, r, b)", x=(6, 1, 32), **tensors)
    result = graphfix.run(original, "vim3", inputs={"x": normal(6, 1, 32) * 3})
    assert result.ready and not result.undone


@pytest.mark.parametrize(
    ("text", "constants", "wrong"),
    [
        ("Clip(x, a, b)", {"a": 0.0, "b": 255.0}, lambda node, op: op.Relu(node.x)),
        ("Min(x, a)", {"a": 1e6}, lambda node, op: node.x),
        ("ThresholdedRelu<alpha=500.0>(x)", {}, lambda node, op: op.Mul(node.x, 0)),
        ("Neg(x)", {}, lambda node, op: op.Clip(op.Mul(node.x, -1), -1e4, 1e4)),
        ("Greater(x, a)", {"a": 77.3}, lambda node, op: op.GreaterOrEqual(*node.inputs)),
        ("Round(x)", {}, lambda node, op: op.Floor(op.Add(node.x, 0.5))),
    ],
)
@pytest.mark.parametrize("shape", [(1, 2), (1, 300), (1, 70_000)])
def test_stress_values_reach_past_the_constants(text, constants, wrong, shape):
    planted = rule(text.split("(")[0].split("<")[0], always=True)(wrong)
    result = graphfix.run(model(f"y = {text}", x=shape, **constants), "rk3588", passes=[planted])
    assert "stress values" in result.undone[0].reason


def test_stress_values_include_integers_that_float32_lacks():
    through_floats = rule("Neg", always=True)(lambda node, op: op.cast(op.Mul(op.cast(node.x, "f"), -1), "i"))
    result = graphfix.run(model("y = Neg(x)", x=("int32", 1, 8)), "rk3588", passes=[through_floats])
    assert "past float32" in result.undone[0].reason


def test_a_rule_may_rest_on_a_proven_range():
    @rule("Clip", always=True)
    def needless_clip(node, op):
        return node.x if graphfix.bounds(node.x) == (0, 1) else None

    original = model("s = Sigmoid(x); c = Clip(s, a, b); y = Neg(c)", x=(1, 8), a=0.0, b=6.0)
    assert operators(graphfix.run(original, "rk3588", passes=[needless_clip]).model) == {"Sigmoid": 1, "Neg": 1}


@pytest.mark.parametrize(("after", "kept"), [("Neg(t)", True), ("Log(t)", False), ("Floor(t)", False)])
def test_coarser_rounding_is_taken_only_where_nothing_magnifies_it(after, kept):
    by_log = rule("Softplus", always=True)(
        lambda node, op: op.Add(op.Relu(node.x), op.Log(op.Add(op.Exp(op.Neg(op.Abs(node.x))), 1)))
    )
    original = model(f"t = Softplus(x); y = {after}", x=ROW)
    result = graphfix.run(original, "rk3588", passes=[by_log])
    assert ("Softplus" not in operators(result.model)) == kept == (not result.undone)
    assert_same(original, result.model, {"x": np.linspace(-30, 30, 1000)[None]})


@pytest.mark.parametrize(
    ("first", "second", "tensors"),
    [
        ("y = Greater(x, k)", "y = GreaterOrEqual(x, k)", {"k": 128.0}),
        ("y = Round(x)", "a = Add(x, k); y = Floor(a)", {"k": 0.5}),
        ("y = Relu(x)", "y = Clip(x, a, b)", {"a": 0.0, "b": 32767.0}),
        ("m = ReduceMean(x); y = Greater(m, a)", "m = ReduceMean(x); y = Greater(m, b)", {"a": 500.0, "b": 600.0}),
        ("y = Abs(x)", "y = Identity(x)", {"x": ("int64", 1, 16)}),
    ],
)
def test_compare_tries_stress_values_unless_it_is_given_inputs(first, second, tensors):
    models = [model(text, **{"x": (1, 16)} | tensors) for text in (first, second)]
    assert differ(*models)
    assert not differ(*models, inputs=[{"x": np.arange(1, 17)[None] * gain} for gain in (3, 301)])


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("y = IsNaN(x)", lambda node, op: op.Less(op.Abs(node.x), -1)),
        ("y = LayerNormalization<epsilon=1e-12>(x, g)", lambda node, op: op.like(node, node.inputs, epsilon=1e-6)),
        ("y = Softmax(x)", lambda node, op: op.Softmax(op.Max(node.x, -1000))),
        ("t = Neg(x); y = Sub(t, k)", lambda node, op: op.Mul(node.x, -1.00005)),
    ],
)
def test_slips_that_ordinary_values_do_not_show(text, wrong):
    planted = rule(text.split()[2].split("(")[0].split("<")[0], always=True)(
        lambda node, op: None if node.lineage else wrong(node, op)
    )
    assert graphfix.run(model(text, x=(1, 64), g=weights(64), k=1000.0), "rk3588", passes=[planted]).undone


def test_check_promises_no_fix_that_the_run_would_not_keep(tmp_path):
    by_log = rule("Softplus")(lambda node, op: op.Log(op.Add(op.Exp(node.x), 1)))
    target = profile(tmp_path, 'opset = 13\noperators = ["Add", "Exp", "Log"]')
    found = graphfix.check(model("y = Softplus(x)", x=ROW), target, rules=by_log)
    assert found.fixable == graphfix.run(model("y = Softplus(x)", x=ROW), target, rules=by_log).ready is False


@pytest.mark.parametrize(
    "text",
    [
        "y = Range(zero, x, one)",
        "a = Abs(x); n = Cast<to=7>(a); s = Unsqueeze(n, axes); y = Expand(one, s)",
        """y = Loop(, on, x)<body = b (int64 i, bool c, float v) => (bool d, float w) {
            w = Sub(v, one) d = Greater(w, zero) }>""",
    ],
)
def test_stress_values_set_no_size_and_no_number_of_steps(text):
    original = model(text, x=(), zero=0.0, one=1.0, axes=[0], on=True)
    assert not differ(original, original)
    again = rule("Range", always=True, open_shapes=True)(
        lambda node, op: None if node.lineage else op.like(node, node.inputs)
    )
    assert graphfix.run(original, "jetson", rules=again).verified
