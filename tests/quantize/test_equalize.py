import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quantize.networks import (
    assert_equivalent,
    fired,
    gains,
    in_8_bits,
    mobile_block,
    normal,
    samples_for,
    sandwich,
    snr_db,
    sound_run,
)
from support import operators

import graphfix
from graphfix.testing import model

ACTIVATIONS = {"Relu": "h = Relu(a)", "HardSwish": "h = HardSwish(a)", "SiLU": "s = Sigmoid(a); h = Mul(a, s)"}


@pytest.mark.parametrize("name", ["Relu", "SiLU", "HardSwish"])
def test_exact_passes_rescue_a_block_that_8_bits_ruin(name, tmp_path):
    original = mobile_block(ACTIVATIONS[name])
    samples, unseen = samples_for(original, 16), samples_for(original, 4, seed=1)
    plain = graphfix.run(original, "vim3", inputs=samples, skip=["equalize"])
    result = sound_run(original, "vim3", samples)
    assert_equivalent(original, result, unseen[0])
    assert ("activate_in_groups" in fired(result)) == (name != "Relu")

    before, after = (snr_db(original, in_8_bits(run.model, samples), unseen) for run in (plain, result))
    assert before < 6 and after > 20
    assert plain.quantization.ruined and result.quantization.before.ruined and not result.quantization.ruined
    assert result.quantization.after.outputs[0].snr_db == pytest.approx(after, abs=4)


def test_a_block_that_survives_gets_no_new_nodes():
    original = mobile_block(ACTIVATIONS["SiLU"], ratio=1)
    result = sound_run(original, "vim3", samples_for(original, 8))
    assert operators(result.model) == operators(graphfix.run(original, "vim3").model)


def test_three_samples_are_too_few_for_new_nodes():
    original = mobile_block(ACTIVATIONS["SiLU"])
    assert "activate_in_groups" not in fired(sound_run(original, "vim3", samples_for(original, 3)))


def test_check_says_what_a_run_would_cure():
    original = mobile_block(ACTIVATIONS["Relu"])
    found = graphfix.check(original, "vim3", inputs=samples_for(original, 8)).quantization
    assert found.before.ruined and not found.after.ruined


def test_without_real_inputs_nothing_is_scaled():
    result = graphfix.run(mobile_block(ACTIVATIONS["Relu"]), "vim3")
    assert result.quantization is None and "scale_weights" not in fired(result) and "--inputs" in result.verdict


@pytest.mark.parametrize(
    ("normalization", "shape", "along"),
    [
        ("n = LayerNormalization(x, gain, bias); y = MatMul(n, w)", (1, 20, 16), (16, 1)),
        ("t = Tanh(x); g = Mul(t, gain); n = Add(g, bias); y = MatMul(n, w)", (1, 20, 16), (16, 1)),
        ("n = InstanceNormalization(x, gain, bias); y = Conv(n, w)", (1, 16, 5, 5), (1, 16, 1, 1)),
    ],
)
def test_outlier_channels_move_from_a_gain_into_the_weights(normalization, shape, along, tmp_path):
    (tmp_path / "any.toml").write_text("format = 1\nopset = 21\nquantizes = true\n")
    loud = gains(16)
    kernel = normal(0, 16, 16, *along[2:]) / loud.reshape(along)
    original = model(normalization, opset=21, x=shape, gain=loud, bias=normal(1, 16), w=kernel)
    result = sound_run(original, tmp_path / "any.toml", samples_for(original, 8))
    assert "scale_gain" in fired(result) and operators(result.model) == operators(original)
    assert result.quantization.after.outputs[0].snr_db > result.quantization.before.outputs[0].snr_db + 10
    assert_equivalent(original, result, samples_for(original, 1, seed=1)[0])


STEPS = [
    "$y = Relu($x)",
    "$y = LeakyRelu($x)",
    "$y = HardSwish($x)",
    "$y_r = Relu($x); $y = Add($y_r, a)",
    "$y = Add(offsets, $x)",
    "$y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>($x)",
    "$y = Conv<group=8, pads=[1,1,1,1]>($x, depthwise)",
    "$y_l, $y_r = Split<axis=1, num_outputs=2>($x); $y = Concat<axis=1>($y_r, $y_l)",
    "$y_m = GlobalAveragePool($x); $y_c = Conv($y_m, excite); $y_g = Sigmoid($y_c); $y = Mul($x, $y_g)",
    "$y = Transpose<perm=[0,1,3,2]>($x)",
]


@settings(max_examples=20)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), target=st.sampled_from(["vim3", "rk3588"]))
def test_an_equalized_graph_is_equivalent_on_other_inputs(steps, target):
    names = ["a", *(f"t{index}" for index in range(1, len(steps))), "b"]
    text = "; ".join(
        step.replace("$x", x).replace("$y", y) for step, x, y in zip(steps, names, names[1:], strict=False)
    )
    excite = normal(6, 8, 8, 1, 1) / gains(8).reshape(-1, 1, 1)
    constants = {"offsets": normal(4, 8, 1, 1), "depthwise": normal(5, 8, 1, 3, 3), "excite": excite}
    original = sandwich(text, **{name: values for name, values in constants.items() if name in text})
    result = sound_run(original, target, samples_for(original, 4))
    assert "scale_weights" in fired(result) or "HardSwish" in text
    assert_equivalent(original, result, {"x": samples_for(original, 1, seed=1)[0]["x"] * np.float32(30)})
