"""recurrent and loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators

import graphfix
from graphfix.passes.lower import recurrent
from graphfix.passes.simplify import loops
from graphfix.testing import model, weights


@given(
    st.sampled_from(
        [
            ("RNN", 1, ""),
            ("GRU", 3, ""),
            ("GRU", 3, ", linear_before_reset=1"),
            ("LSTM", 4, ", clip=0.7"),
            ("LSTM", 4, ""),
        ]
    ),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
)
def test_any_recurrent_layer(cell, direction, lengths):
    (op, gates, options), count, batch = cell, 1 + (direction == "bidirectional"), len(lengths)
    extra = ", c, p" if op == "LSTM" else ""
    fixed(
        recurrent.unroll_over_time,
        f'y, last = {op}<hidden_size=3, direction="{direction}"{options}>(x, w, r, b, n, h{extra})',
        x=(4, batch, 5),
        w=weights(count, 3 * gates, 5),
        r=weights(count, 3 * gates, 3),
        b=weights(count, 6 * gates),
        n=np.int32(lengths),
        h=weights(count, batch, 3),
        c=weights(count, batch, 3) / 2,
        p=weights(count, 9),
    )


LOOP = """y, all = Loop(n, go, x)<body = b (int64 i, bool c, float[1,3] s) => (bool d, float[1,3] t, float[1,3] o) {
    d = Less(i, stop)  f = Cast<to=1>(i)  a = Add(s, f)  t = Mul(a, x)  o = Tanh(t) }>"""


@pytest.mark.parametrize(("trips", "stop", "steps"), [(3, 99, 3), (50, 1, 2)])
def test_a_loop_with_a_constant_trip_count(trips, stop, steps):
    result = fixed(loops.unroll_loop, LOOP, x=(1, 3), n=trips, go=True, stop=stop)
    assert operators(result)["Tanh"] == steps


def test_a_loop_past_the_limit_is_named():
    result = graphfix.run(
        model(LOOP, opset=17, x=(1, 3), n=5000, go=True, stop=9999), "vim3", inputs={"x": np.zeros((1, 3))}
    )
    assert "at most 2048 steps" in next(blocker.advice for blocker in result.blockers if blocker.op == "Loop")


def test_scan():
    text = """y, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
        scan_output_axes=[1], body = b (float[1,3] s, float[1,3] v) => (float[1,3] t, float[1,3] o) {
        t = Add(s, v)  o = Tanh(t) }>(start, x)"""
    fixed(loops.unroll_scan, text, x=(1, 4, 3), start=weights(1, 3))


def test_sequences_of_known_items():
    text = """s = SplitToSequence<axis=1>(x, two); a = SequenceAt(s, last)
        t = SequenceErase(s); b = ConcatFromSequence<axis=0>(t)"""
    fixed(loops.read_known_sequence, text, x=(1, 5, 3), two=2, last=-1)
