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


@pytest.mark.parametrize(
    ("rule", "text", "operands"),
    [
        (rank.merge_around_axis, "u = Softmax<axis=2>(t)", {}),
        (rank.merge_around_sum, "u = CumSum(t, a)", {"a": -2}),
        (rank.merge_around_gather, "u = Gather<axis=3>(t, i)", {"i": ("int64", 1, 3)}),
        (rank.merge_around_edits, "u = Pad(t, p)", {"p": [1, 0, 2, 0, 1, 0, 0, 1, 0, 0]}),
        (rank.merge_reduced_axes, "u = ReduceSum(t, a)", {"a": [1, 3]}),
    ],
)
def test_high_rank_along_one_axis(rule, text, operands):
    in_high_rank(rule, text, (2, 3, 2, 4, 2), **operands)


def test_high_rank_repeat():
    in_high_rank(repeat.repeat_to_concat, "u = Tile(t, r)", (2, 1, 3, 2, 2), r=[2, 2, 1, 3, 1])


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


def test_indices_that_may_turn_out_negative():
    text, feeds = "j = Neg(i); y = Gather<axis=1>(x, j)", {"x": weights(1, 5), "i": [[5, 1, 0, -4]]}
    fixed(gather.count_indices_from_front, text, feeds=feeds, x=(1, 5), i=("int32", 1, 4))


def test_constant_indices_in_a_table():
    fixed(select.flatten_constant_indices, "y = Gather(x, i)", "tda4vm", x=(6, 3), i=[[4, -1], [0, 2]])


@pytest.mark.parametrize("axis", ["", "<axis=1>"])
def test_compress_by_a_constant_mask(axis):
    fixed(select.compress_by_take, f"y = Compress{axis}(x, m)", x=(2, 5), m=[True, False, True, True])


def test_a_fill_too_large_to_store():
    text = "c = ConstantOfShape<value=float[1]{2.5}>(s); y = Concat<axis=1>(x, c)"
    fixed(repeat.fill_by_expanding, text, x=(1, 1, 600), s=[1, 500, 600])


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_a_pad_that_also_crops(mode):
    text = f'y = Pad<mode="{mode}">(x, p, "", a)'
    fixed(pad.crop_before_padding, text, "jetson", x=(1, 5, 6), p=[-1, 2, 1, -2], a=[1, -1])


@pytest.mark.parametrize(
    ("rule", "text", "target"),
    [
        (shuffle.split_by_slices, "y, z = Split<axis=2, num_outputs=2>(x)", "jetson-dla"),
        (shuffle.depth_to_space_by_transpose, "y = DepthToSpace<blocksize=2>(x)", "tpu"),
        (shuffle.depth_to_space_by_transpose, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', "tpu"),
        (shuffle.space_to_depth_by_transpose, "y = SpaceToDepth<blocksize=2>(x)", "tpu"),
    ],
)
def test_rearrangements(rule, text, target):
    fixed(rule, text, target, x=(1, 8, 4, 6))


def test_reverse_sequence():
    fixed(shuffle.reverse_by_take, "y = ReverseSequence(x, n)", x=(5, 3, 2), n=[5, 1, 3])


def test_col2im():
    text = "y = Col2Im<strides=[2,1], pads=[1,0,1,0], dilations=[1,2]>(x, image, block)"
    fixed(shuffle.col2im_by_sums, text, x=(1, 12, 9), image=[6, 5], block=[3, 2])


def test_an_optional_input_that_is_left_out_at_the_end_is_not_listed():
    assert len(fixed([], 'y = Pad(x, p, "")', x=(1, 3), p=[0, 1, 0, 1]).graph.node[0].input) == 2
