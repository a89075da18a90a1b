import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixed, operators, shapes

from graphfix.passes.lower.scatter import cache_update_to_nd, scatter_elements_to_nd, scatter_to_concat
from graphfix.testing import weights

REDUCTIONS = st.sampled_from(["none", "add", "mul", "max", "min"])


def scattered(shape, indices, reduction="none"):
    updates = indices.shape[:-1] + shape[indices.shape[-1] :]
    text = f'u = Reshape(z, s); y = ScatterND<reduction="{reduction}">(x, i, u)'
    return fixed(scatter_to_concat, text, x=shape, z=(1, *updates), s=list(updates), i=indices)


@given(shapes(2, 5), st.data(), REDUCTIONS)
def test_any_grid_of_positions(shape, data, reduction):
    shape = (1, *shape[1:])
    depth = data.draw(st.integers(1, len(shape)))
    grid = [data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True)) for size in shape[:depth]]
    indices = np.stack(np.meshgrid(*grid, indexing="ij"), -1)
    assert "Gather" not in operators(scattered(shape, indices, reduction))


@given(st.lists(st.tuples(st.just(0), st.integers(-5, 4), st.integers(0, 7)), min_size=1, max_size=30), REDUCTIONS)
def test_scattered_negative_and_repeated_positions(rows, reduction):
    if reduction == "none":  # there ONNX leaves repeats undefined
        rows = list({(row[1] % 5, row[2]): row for row in rows}.values())
    scattered((1, 5, 8), np.array(rows), reduction)


def test_a_slice_assignment_is_one_slice_and_one_concat():
    indices = np.stack(np.meshgrid([0], range(5), [0, 1], indexing="ij"), -1)
    result = fixed(scatter_to_concat, "y = ScatterND(x, i, u)", x=(1, 5, 6), u=(1, 5, 2), i=indices)
    assert operators(result) == {"Slice": 1, "Concat": 1}


def test_an_overwritten_nan_or_inf_does_not_leak():
    feeds = {"x": [[np.nan, 1, np.inf, 3]], "u": [[7, 8]]}
    fixed(scatter_to_concat, "y = ScatterND(x, i, u)", feeds=feeds, x=(1, 4), u=(1, 2), i=[[[0, 0], [0, 2]]])


def test_scatter_elements():
    indices = np.argsort(weights(1, 3, 5), 2)[..., :2]
    fixed(scatter_elements_to_nd, "y = ScatterElements<axis=2>(x, i, u)", x=(1, 3, 5), u=(1, 3, 2), i=indices)


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_flags_are_combined_by_logic(reduction):
    text, feeds = f'y = ScatterND<reduction="{reduction}">(x, i, u)', {"x": [[0, 0, 1, 1]], "u": [[0, 1, 0, 1, 0]]}
    indices = [[[0, column] for column in (0, 1, 2, 3, 1)]]
    fixed(scatter_to_concat, text, feeds=feeds, x=("bool", 1, 4), u=("bool", 1, 5), i=indices)


def test_many_updates_of_one_place_need_no_table_each():
    places = np.concatenate([np.random.default_rng(0).choice(4000, 100), np.full(100, 7)])
    result = scattered((1, 4000), np.stack([np.zeros_like(places), places], -1), "add")
    assert result.ByteSize() < 200_000


@pytest.mark.parametrize(("mode", "starts"), [("linear", [1, 3]), ("circular", [4, 7])])
def test_an_update_of_a_cache(mode, starts):
    text = f'y = TensorScatter<mode="{mode}">(x, u, i)'
    fixed(cache_update_to_nd, text, opset=24, x=(2, 2, 5, 3), u=(2, 2, 2, 3), i=starts)
