"""Cuts whose start is known only at run time, and integers that are only counted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, fixed, outputs_of

import graphfix
from graphfix.passes.lower import counts, offsets
from graphfix.testing import assert_rewrites, model, weights

CONSTANTS = {"four": [4], "one": [1], "both": [1, 2], "two": [2], "back": [-1], "far": [99]}
SLICES = {
    "from the offset": "e = Add(i, four); y = Slice(x, i, e, one)",
    "up to the offset": "s = Sub(i, four); y = Slice(x, s, i, one)",
    "the i-th chunk": "s = Mul(i, two); n = Add(one, i); e = Mul(two, n); y = Slice(x, s, e, one)",
    "with a step": "e = Add(i, four); y = Slice(x, i, e, one, two)",
    "backwards": "e = Sub(i, four); y = Slice(x, i, e, one, back)",
    "beside a fixed cut": """j = Add(i, four); s = Concat<axis=0>(i, one); e = Concat<axis=0>(j, far)
        y = Slice(x, s, e, both)""",
}


@pytest.mark.parametrize("target", ["vim3", "rk3588"])
@pytest.mark.parametrize("name", SLICES)
def test_a_slice_of_fixed_length(name, target):
    original, x = model(SLICES[name], 17, x=(1, 32, 3), i=("int64", 1), **CONSTANTS), weights(1, 32, 3)
    result = assert_rewrites(offsets.slice_at_offset_as_gather, original, target, inputs={"x": x, "i": np.array([5])})
    assert result.ready and any("must lie within its axis" in note for note in result.notes)
    for offset in (4, 9, 15, -10):
        assert_same(original, result.model, {"x": x, "i": [offset]})


def test_a_slice_whose_length_varies_stays():
    original = model("e = Mul(i, two); y = Slice(x, i, e, one)", 17, x=(1, 32), i=("int64", 1), **CONSTANTS)
    result = graphfix.run(original, "rk3588")
    assert "its length depends on the data" in result.blockers[0].advice


@given(st.integers(1, 9), st.integers(1, 3), st.integers(0, 20))
def test_a_range_of_fixed_length(length, step, start):
    text = "e = Add(i, length); r = Range(i, e, step); y = Gather(table, r)"
    tensors = {"i": ("int64",), "length": length, "step": step, "table": weights(32, 4)}
    original = model(text, 17, **tensors)
    result = assert_rewrites(offsets.range_at_offset_as_sum, original, "rk3588")
    assert result.ready
    np.testing.assert_array_equal(outputs_of(result.model, {"i": [start]}), outputs_of(original, {"i": start}))


MASK = ("int64", 1, 32)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (counts.sum_counts_in_floats, "n = ReduceSum(mask, one); y = Cast<to=1>(n)"),
        (counts.sum_counts_in_floats, "n = ReduceSum(mask, one); c = Max(n, one); y = Cast<to=1>(c)"),
        (counts.sum_counts_in_floats, "n = Mul(mask, other); y = Cast<to=1>(n)"),
        (counts.add_counts_in_floats, "n = Add(mask, other); y = Cast<to=1>(n)"),
        (counts.compare_counts_in_floats, "n = ReduceSum(mask, one); y = Less(places, n)"),
    ],
)
def test_counts_of_a_mask(rule, text):
    tensors = {"mask": MASK, "one": [1], "places": np.arange(32)} | ({"other": MASK} if "other" in text else {})
    result = fixed(rule, text, **tensors)
    large = np.full((1, 32), 2**31 - 1)
    assert_same(model(text, 21, **tensors), result, {"mask": large, "other": large})


def test_a_difference_of_large_counts_keeps_its_last_digit():
    text, feeds = "n = Sub(a, b); y = Cast<to=1>(n)", {"a": np.full((1, 32), 2**30 + 1), "b": np.full((1, 32), 2**30)}
    fixed(counts.add_counts_in_floats, text, feeds=feeds, a=MASK, b=MASK)
