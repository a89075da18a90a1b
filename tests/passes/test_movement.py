"""select, repeat, cleanup and rank: the passes that only move data."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators, profile, shapes

from graphfix.passes.lower import gather, pad, rank, repeat, select, shuffle
from graphfix.passes.simplify import chains, cleanup
from graphfix.testing import weights


@given(shapes(), st.data())
def test_select_with_any_scalar_index(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    index = data.draw(st.integers(-shape[axis], shape[axis] - 1))
    result = fixed(select.regular_gather_to_slice, f"y = Gather<axis={axis}>(x, i)", x=shape, i=index)
    assert "Gather" not in operators(result)


@pytest.mark.parametrize("indices", [[1, 3, 5], [-1, -3, -5], [6, 3, 0], [[0, 1], [2, 3]]])
def test_select_with_evenly_spaced_indices(indices):
    assert (
        operators(fixed(select.regular_gather_to_slice, "y = Gather<axis=1>(x, i)", x=(1, 7), i=indices))["Slice"] == 1
    )


@given(shapes(1, 5, largest=3), st.data())
def test_tile(shape, data):
    repeats = [data.draw(st.integers(1, 3)) for _ in shape[1:]] + [data.draw(st.integers(2, 21))]
    assert operators(fixed(repeat.repeat_to_concat, "y = Tile(x, r)", x=shape, r=repeats))["Concat"]


def test_a_repeat_that_the_consumer_can_broadcast_just_goes():
    result = fixed(
        repeat.let_consumer_broadcast, "e = Expand(z, s); y = Mul(x, e)", x=(1, 3, 4), z=(1, 1, 4), s=[1, 3, 4]
    )
    assert operators(result) == {"Mul": 1}


def test_two_repeated_operands_keep_the_results_shape(tmp_path):
    untuned = profile(tmp_path, 'extends = "vim3"\noptimize = []')
    text = "a = Expand(x, s); b = Expand(z, s); y = Add(a, b)"
    fixed(
        [repeat.let_consumer_broadcast, repeat.repeat_to_concat], text, untuned, x=(1, 1, 4), z=(1, 1, 4), s=[1, 3, 4]
    )


@given(
    st.lists(
        st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([-3, -1, 1, 2])), min_size=2, max_size=2
    ).filter(
        lambda cuts: (
            1 < len(range(9)[slice(*cuts[0])]) < 9
            and 0 < len(range(9)[slice(*cuts[0])][slice(*cuts[1])]) < len(range(9)[slice(*cuts[0])])
            and cuts[1][0] >= 0
        )
    )
)
def test_slices_merge(cuts):
    bounds = {f"{name}{i}": [value] for i, cut in enumerate(cuts) for name, value in zip("abs", cut, strict=True)}
    result = fixed(
        chains.merge_slices, "t = Slice(x, a0, b0, i, s0); y = Slice(t, a1, b1, i, s1)", x=(1, 9), i=[1], **bounds
    )
    assert operators(result) == {"Slice": 1}


@given(st.permutations(range(4)), st.permutations(range(4)))
def test_transposes_merge(first, second):
    text = f"t = Transpose<perm={first}>(x); u = Transpose<perm={second}>(t); y = Relu(u)"
    assert operators(fixed(chains.merge_transposes, text, x=(2, 3, 4, 5)))["Transpose"] <= 1


def test_idle_repeated_and_dead_nodes_go():
    text = """a = Identity(x); b = Cast<to=1>(a); c = Reshape(b, same); d = Slice(c, zero, far); e = Mul(d, one)
        p = Add(e, k); q = Add(x, other); dead = Exp(q); y = Mul(p, q)"""
    rules = [
        cleanup.skip_copy,
        cleanup.skip_cast,
        cleanup.skip_same_shape,
        cleanup.skip_whole_slice,
        cleanup.reuse_twin,
    ]
    constants = {"same": [1, -1], "zero": [0], "far": [99], "one": 1.0, "k": 2.0, "other": 2.0}
    assert operators(fixed(rules, text, outputs=["y"], x=(1, 4), **constants)) == {"Add": 1, "Mul": 1}


@pytest.mark.parametrize("size", ["s", '"", n'])
def test_a_resize_to_the_same_size_goes(size):
    text = f'r = Resize<mode="linear">(x, "", {size}); y = Relu(r)'
    result = fixed(cleanup.skip_resize_to_same_size, text, x=(1, 2, 3, 4), s=[1.0, 1, 1, 1], n=[1, 2, 3, 4])
    assert operators(result) == {"Relu": 1}


def in_high_rank(rule, text, shape, **tensors):
    result = fixed(
        rule, f"t = Reshape(x, s); {text}; y = Flatten(u)", x=(1, math.prod(shape)), s=list(shape), **tensors
    )
    assert max((len(info.type.tensor_type.shape.dim) for info in result.graph.value_info), default=0) <= 4


HIGH = shapes(5, 7, smallest=2, largest=3)


@given(HIGH, st.data())
def test_any_high_rank_transpose(shape, data):
    perm = data.draw(st.permutations(range(len(shape))).filter(lambda perm: perm != sorted(perm)))
    in_high_rank(rank.transpose_in_steps, f"u = Transpose<perm={perm}>(t)", shape)


@given(HIGH, st.data())
def test_any_high_rank_broadcast(shape, data):
    other = [data.draw(st.sampled_from([1, size])) for size in shape]
    in_high_rank(rank.merge_elementwise_axes, "u = Sub(t, c)", shape, c=weights(*other))


@given(HIGH, st.data(), st.sampled_from(["ReduceMean", "ReduceMax", "ReduceL2"]))
def test_any_high_rank_reduction(shape, data, op):
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    in_high_rank([], f"u = {op}(t, a)", shape, a=axes)


@given(HIGH, st.data())
def test_any_high_rank_slice(shape, data):
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    in_high_rank(rank.merge_around_edits, "u = Slice(t, b, e, a)", shape, b=[1] * len(axes), e=[9] * len(axes), a=axes)


def test_high_rank_matmul():
    in_high_rank(rank.merge_batch_axes, "u = MatMul(t, w)", (2, 3, 2, 4, 5), w=weights(3, 1, 5, 2))


@given(st.sampled_from(["edge", "wrap", "constant"]), st.lists(st.integers(0, 3), min_size=6, max_size=6).filter(any))
def test_pad_in_any_mode(mode, pads):
    fixed(pad.pad_by_concat, f'y = Pad<mode="{mode}">(x, p, v)', x=(3, 3, 4), p=pads, v=-np.inf)


@given(st.integers(0, 2), st.integers(0, 99))
def test_gather_elements_with_run_time_indices(axis, seed):
    indices = np.random.default_rng(seed).integers(-2, 2, (2, 2, 3))
    feeds = {"x": weights(2, 3, 4), "i": indices}
    fixed(
        gather.gather_elements_by_offsets,
        f"y = GatherElements<axis={axis}>(x, i)",
        feeds=feeds,
        x=(2, 3, 4),
        i=("int64", 2, 2, 3),
    )


@pytest.mark.parametrize(("batch_dims", "indices"), [(0, [[1, -1], [0, 2]]), (1, [[[2]], [[0]]])])
def test_gather_nd(batch_dims, indices):
    fixed(gather.gather_nd_by_offsets, f"y = GatherND<batch_dims={batch_dims}>(x, i)", x=(2, 3, 4), i=indices)


def test_col2im():
    text = "y = Col2Im<strides=[2,1], pads=[1,0,1,0], dilations=[1,2]>(x, image, block)"
    fixed(shuffle.col2im_by_conv_transpose, text, x=(1, 12, 9), image=[6, 5], block=[3, 2])


def test_an_optional_input_that_is_left_out_at_the_end_is_not_listed():
    assert len(fixed([], 'y = Pad(x, p, "")', x=(1, 3), p=[0, 1, 0, 1]).graph.node[0].input) == 2
