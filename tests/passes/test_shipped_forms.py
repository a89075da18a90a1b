"""Forms from other exporters than PyTorch's."""

import numpy as np
import pytest
from support import fixed, profile

import graphfix
from graphfix.passes.lower.last_state import last_state_from_the_steps
from graphfix.passes.simplify.variance import variance_about_the_mean
from graphfix.testing import model, weights

MEANS = {
    "means": "m = ReduceMean(x, axes); q = Pow(x, two); s = ReduceMean(q, axes)",
    "sums": "t = ReduceSum<keepdims=0>(x, axes); m = Mul(t, share); q = Mul(x, x); u = ReduceSum<keepdims=0>(q, axes);"
    "s = Div(u, count)",
}
VARIANCE = "; p = Mul(m, m); y = Sub(s, p)"


@pytest.mark.parametrize("means", MEANS.values(), ids=MEANS)
def test_variance_as_a_difference(means):
    fixed(variance_about_the_mean, means + VARIANCE, "rk3588", x=(1, 6, 4), axes=[1], two=2.0, share=1 / 6, count=6.0)


def test_a_difference_that_is_no_variance_stays():
    original = model(MEANS["sums"] + VARIANCE, 21, x=(1, 6, 4), axes=[1], share=1 / 6, count=5.0)
    result = graphfix.run(original, "rk3588")
    assert not result.undone
    assert all(variance_about_the_mean.name not in step.rules for step in result.passes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("layer", "outputs", "gates"), [("GRU", "steps, h", 3), ("GRU", '"", h', 3), ("LSTM", '"", h, c', 4)]
)
def test_only_the_last_state_is_read(layer, outputs, gates, direction, tmp_path):
    limit = 'ops = ["GRU", "LSTM"]\nwhen = "not y.uses"\nwhy = "it crashes"\nsource = "tried"'
    target = profile(tmp_path, f'extends = "jetson"\n[sources]\ntried = "a test"\n[limits.last-state]\n{limit}')
    count = 1 + (direction == "bidirectional")
    tensors = {
        "w": weights(count, gates * 4, 3),
        "r": weights(count, gates * 4, 4),
        "b": np.zeros((count, gates * 8), "f"),
    }
    text = f'{outputs} = {layer}<hidden_size=4, direction="{direction}">(x, w, r, b); y = Relu(h)'
    result = fixed(last_state_from_the_steps, text, target, outputs=["y"], x=(5, 2, 3), **tensors)
    assert layer in {node.op_type for node in result.graph.node}


def test_a_loop_too_large_to_unroll_goes_to_the_host(monkeypatch):
    monkeypatch.setattr(graphfix.limits, "UNROLLED_NODES", 20)
    body = "step (int64 i, bool go, float[1,4,6,6] s) => (bool on, float[1,4,6,6] t) { on = Identity(go) t = Tanh(s) }"
    original = model(
        f'a = Conv(x, w); y = Loop<body = {body}>(n, "", a)', 17, x=(1, 64, 6, 6), w=weights(4, 64, 1, 1), n=30
    )
    [blocker] = graphfix.run(original, "vim3").blockers
    assert "more than 20 nodes" in blocker.advice
    assert graphfix.run(original, "vim3", split=True).ready
