import numpy as np
import pytest
from quantize.networks import assert_equivalent, fired, normal, samples_for, sound_run

from graphfix.testing import model

WIDTH = 84  # runs of 64, 16 and 4 channels
NORMALIZATIONS = {
    "whole": "n = LayerNormalization(z, gain, bias)",
    "spelt out": """m = ReduceMean(z, last); c = Sub(z, m); q = Pow(c, two); v = ReduceMean(q, last)
        e = Add(v, epsilon); d = Sqrt(e); u = Div(c, d); g = Mul(u, gain); n = Add(g, bias)""",
}


def block(normalization, loudness, after=""):
    """As in BERT, one token makes a layer write a huge value to one channel, and a normalization reads the sum."""
    up, down = normal(0, WIDTH, 32) / 9, normal(1, 32, WIDTH) / 6
    up[0], up[:, 0], down[0] = 0, 0, 0
    up[0, 0], down[0, 5] = 1, loudness / 4
    text = f"""a = MatMul(x, up); r = Relu(a); f = MatMul(r, down); h = Add(f, offsets); z = Add(h, x)
        {NORMALIZATIONS[normalization]}; y = MatMul(n, head); {after}"""
    gain = 1 + normal(2, WIDTH) / 9
    gain[5] = 0.2
    constants = {
        "offsets": normal(3, WIDTH) / 9,
        "gain": gain,
        "bias": normal(4, WIDTH) / 9,
        "head": normal(5, WIDTH, 9),
    }
    return model(text, 18, x=(1, 12, WIDTH), up=up, down=down, last=[-1], two=2.0, epsilon=1e-5, **constants)


def tokens(original, count, seed=0):
    samples = samples_for(original, count, seed)
    for sample in samples:
        sample["x"][0, :, 0] = np.where(np.arange(12), 0, 4)
    return samples


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_a_rotation_rescues_a_normalization_from_an_outlier(normalization, target):
    original = block(normalization, loudness=1000)
    result = sound_run(original, target, tokens(original, 3), quantize=True)  # too few for inexact steps
    assert "rotate_outliers" in fired(result)
    before, after = result.quantization.before, result.quantization.after
    assert before.ruined and after.outputs[0].snr_db > before.outputs[0].snr_db + 8
    assert_equivalent(original, result, samples_for(original, 1, seed=1)[0])


def test_a_model_that_survives_pays_for_no_rotation():
    original = block("whole", loudness=30)
    result = sound_run(original, "rk3588", tokens(original, 6))
    assert "rotate_outliers" not in fired(result) and not result.quantization.ruined


def test_a_sum_that_others_read_is_not_rotated():
    original = block("whole", loudness=1000, after="w = Tanh(z)")
    result = sound_run(original, "rk3588", tokens(original, 6))
    assert "rotate_outliers" not in fired(result) and result.quantization.ruined
