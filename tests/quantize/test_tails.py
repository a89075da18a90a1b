"""A channel that is mostly small and now and then very large."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quantize.networks import assert_equivalent, fired, in_8_bits, normal, snr_db

import graphfix
from graphfix.testing import model

BETWEEN = {
    "nothing": "b = Identity(h)",
    "a scale and a shift": "m = Mul(h, gain); b = Add(m, shift)",
    "a gate": "p = GlobalAveragePool(x); q = Conv(p, u); g = Sigmoid(q); b = Mul(h, g)",
}


def peaky(activation, between="nothing", groups=1, seed=0):
    """The last layer saturates, so only the small values tell."""
    text = f"""a = Conv(x, v); h = {activation}(a); {BETWEEN[between]}
        c = Conv<group={groups}, pads=[1,1,1,1]>(b, w); y = Tanh(c)"""
    tensors = {"v": normal(seed, 4, 4, 1, 1) / 2, "w": normal(seed + 1, 4, 4 // groups, 3, 3) / 2}
    if between == "a gate":
        tensors["u"] = normal(seed + 2, 4, 4, 1, 1)
    elif between != "nothing":
        tensors |= {"gain": normal(seed + 2, 4, 1, 1), "shift": 0.1}
    return model(text, opset=21, x=(1, 4, 24, 24), **tensors)


def samples_with_peaks(count, seed=0):
    """The first convolution's input is exact in 8 bits, so the loss lies after it."""
    pictures = np.random.default_rng(seed).integers(-1, 2, (count, 1, 4, 24, 24)).astype(np.float32)
    pictures[:, :, :, 0, 0], pictures[:, :, :, 0, 1] = 128, -127
    return [{"x": picture} for picture in pictures]


def test_a_tail_of_its_own_rescues_what_scales_cannot():
    original, samples, unseen = peaky("Relu"), samples_with_peaks(8), samples_with_peaks(4, seed=1)
    scaled, split = (graphfix.run(original, "vim3", inputs=samples, skip=skip) for skip in (["tails"], []))
    assert "split_off_tails" in fired(split)
    before, after = (snr_db(original, in_8_bits(run.model, samples), unseen) for run in (scaled, split))
    assert after > before + 1


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    st.sampled_from(["Relu", "HardSwish"]), st.sampled_from(list(BETWEEN)), st.sampled_from([1, 4]), st.integers(0, 9)
)
def test_the_result_is_equivalent_on_other_inputs(target, activation, between, groups, seed):
    original = peaky(activation, between, groups, seed)
    result = graphfix.run(original, target, inputs=samples_with_peaks(4))
    assert result.verified and not result.undone
    assert_equivalent(original, result, {"x": 5 * normal(seed, 1, 4, 24, 24)})
