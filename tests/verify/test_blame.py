"""When each rewrite passes and the whole does not, the one at fault is undone and the run finishes."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same, operators

import graphfix
from graphfix import rule
from graphfix.testing import model, weights


@rule("Add", always=True)
def nearly_right(node, op):
    return op.Sub(node.x, -node.inputs[1].values * 1.00005)


@pytest.mark.parametrize("faults", [1, 5])
def test_the_rewrite_that_a_later_cancellation_exposes_is_found(faults, tmp_path):
    # The slip is within the tolerance of the sum, and the Max hides the cancellation from the rewrite's own check.
    step = """s{0} = Sigmoid(t{0}); a{0} = Add(s{0}, c); m{0} = Max(a{0}, s{0})
        b{0} = Sub(m{0}, c); t{1} = Reciprocal(b{0})"""
    text = "; ".join(step.format(i, i + 1) for i in range(faults))
    original = model(text, t0=(1, 64), c=100.0)
    result = graphfix.run(original, "jetson-dla", passes=[nearly_right], output=tmp_path / "m.onnx")
    assert result.verified and result.written
    assert f"a{faults - 1}" in [undone.node for undone in result.undone]
    assert "whole model" in result.undone[0].reason
    assert_same(original, result.model, tolerance=2e-3)


def test_the_other_rewrites_stay():
    text = "r = Reciprocal(x); s = Sigmoid(r); a = Add(s, c); m = Max(a, s); b = Sub(m, c); y = Reciprocal(b)"
    result = graphfix.run(model(text, x=(1, 64), c=100.0), "vim3", passes=[nearly_right, "reciprocal"])
    assert result.verified and [undone.rule for undone in result.undone] == ["nearly_right"]
    assert operators(result.model)["Div"] == 2


def test_a_rewrite_that_is_wrong_on_one_of_many_samples_is_undone():
    by_root = rule("Abs", always=True)(lambda node, op: op.Sqrt(op.Mul(node.x, node.x)))
    samples = [{"x": weights(1, 8) * (1e25 if index == 37 else 1)} for index in range(50)]
    result = graphfix.run(model("y = Abs(x)", x=(1, 8)), "rk3588", passes=[by_root], inputs=samples)
    assert result.verified and "sample input" in result.undone[0].reason


def test_more_samples_take_no_more_memory(tmp_path):
    original, peaks = model("r = Reciprocal(x); y = Mul(r, r)", x=(1, 1 << 14)), []
    for count in (64, 64, 256):
        np.savez(tmp_path / "samples.npz", x=np.random.default_rng(0).uniform(1, 2, (count, 1 << 14)).astype("f"))
        tracemalloc.start()
        assert graphfix.run(original, "vim3", inputs=tmp_path / "samples.npz").ready
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 10 * (4 << 14)
