"""The grid, the tensors that are rounded to one, and the profile's table that describes both."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantize.networks import in_8_bits, normal, samples_for, sandwich, snr_db
from support import profile

import graphfix
from graphfix.files.load import load
from graphfix.ir.importer import import_graph
from graphfix.quantize.grid import Grid
from graphfix.quantize.network import Network
from graphfix.testing import model


@given(ends=st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=2), symmetric=st.booleans())
def test_a_grid_holds_zero_and_misses_no_value_by_more_than_half_a_step(ends, symmetric):
    low, high = sorted(ends)
    grid, values = Grid.covering(low, high, symmetric), np.linspace(low, high, 2000, dtype=np.float32)
    rounded = grid.round(values)
    assert grid.round(np.zeros(1, np.float32)) == 0 and len(np.unique(rounded)) <= 256
    assert np.abs(rounded - values).max() <= 0.501 * grid.step


def test_a_grid_clips_what_lies_outside():
    values = np.float32([-9, -1.1, 0.3, 0.4, 99, np.inf])
    assert Grid.covering(-1, 62.75).round(values).tolist() == [-1, -1, 0.25, 0.5, 62.75, 62.75]
    assert Grid.covering(-1, 127, symmetric=True).round(values).tolist() == [-9, -1, 0, 0, 99, 127]


@pytest.mark.parametrize(
    ("text", "on_vim3", "on_rk3588"),
    [
        ("a = Conv(x, w); y = Relu(a)", "x y", "x y"),
        ("a = Conv(x, w); y = Clip(a, zero, six)", "x y", "x y"),
        ("a = Conv(x, w); y = Clip(a, zero, five)", "x a y", "x y"),
        ("a = Conv(x, w); r = Relu(a); y = Add(a, r)", "x a r y", "x a r y"),
        ("a = Conv(x, w); s = Sigmoid(a); y = Mul(a, s)", "x a y", "x y"),
        ("s = Sigmoid(x); m = Mul(x, s); y = Add(m, s)", "x s m y", "x s m y"),
        ("a = Conv(x, w); b = Add(a, c); y = Relu(b)", "x y", "x y"),
        ("a = Conv(x, w); y = Add(a, a)", "x a y", "x a y"),
        ("t = Tanh(x); y = Add(t, c)", "x t c y", "x t c y"),
        ("f = Cast<to=1>(frame); y = Conv(f, w)", "y", "y"),
    ],
)
def test_which_tensors_are_rounded(text, on_vim3, on_rk3588):
    for target, expected in (("vim3", on_vim3), ("rk3588", on_rk3588)):
        assert {x.name for x in network_of(text, target).rounded} == set(expected.split())


def test_tensors_that_are_only_moved_share_a_grid():
    network = network_of("a = Tanh(x); b = Exp(x); j = Concat<axis=1>(a, b); y = Transpose(j)", "vim3")
    groups = {x.name: {shared.name for shared in group} for x, group in network.rounded.items()}
    assert groups == {"x": {"x"}, "a": set("abjy"), "b": set("abjy")}


def network_of(text, target):
    tensors = {"x": (1, 2, 3, 3), "frame": ("uint8", 1, 2, 3, 3), "w": normal(0, 2, 2, 1, 1), "c": normal(0, 2, 1, 1)}
    original = model(text, **tensors, zero=0.0, five=5.0, six=6.0)
    return Network(
        import_graph(load(original), {"x": (1, 2, 3, 3), "frame": (1, 2, 3, 3)}),
        graphfix.load_target(target).arithmetic,
    )


def estimate(original, target, samples):
    return graphfix.run(original, target, inputs=samples, skip=["equalize"]).quantization.final


def test_the_estimate_is_what_onnxruntimes_own_8_bits_give():
    original = sandwich("b = Relu(a)", ratio=10)
    samples = samples_for(original, 8)
    expected = snr_db(original, in_8_bits(original, samples), samples)
    assert estimate(original, "vim3", samples).outputs[0].snr_db == pytest.approx(expected, abs=0.5)


def test_the_damage_is_laid_to_the_users_node():
    original = model("a = Tanh(x); b = Add(a, far); c = Sub(b, far2); y = Sin(c)", x=(1, 64), far=50.0, far2=50.1)
    for node in original.graph.node:
        node.name = f"my {node.op_type}"
    found = graphfix.run(original, "vim3", inputs=samples_for(original, 4), passes=[]).quantization.final
    assert (found.layers[0].node, found.layers[0].op, found.layers[0].rounded) == ("my Add", "Add", "result")
    curve = dict(found.curve)
    assert found.layers[0].share > 0.9 and curve["my Tanh"] > curve["my Sub"] + 15


def test_the_profiles_table_changes_the_estimate(tmp_path):
    original = sandwich("b = Relu(a)", ratio=30)
    samples = samples_for(original, 8)

    def with_table(text):
        return (
            estimate(original, profile(tmp_path, f'extends = "vim3"\n[arithmetic]\n{text}'), samples).outputs[0].snr_db
        )

    plain = with_table("")
    assert with_table("per_channel_weights = true") > plain + 0.3
    assert with_table("symmetric_activations = true") < plain - 1
    assert with_table("layers_apply = []") < plain - 1


def test_a_table_keeps_what_it_does_not_name(tmp_path):
    arithmetic = profile(tmp_path, 'extends = "rk3588"\n[arithmetic]\nfuses = [" Sigmoid  Mul", ""]').arithmetic
    assert arithmetic.fuses == ("Sigmoid Mul",) and arithmetic.per_channel_weights


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[arithmetic]\nper_channel = true", "Did you mean 'arithmetic.per_channel_weights'"),
        ('[arithmetic]\nsymmetric_weights = "yes"', "arithmetic.symmetric_weights must be true or false"),
        ('[arithmetic]\nfuses = "Sigmoid Mul"', "arithmetic.fuses must be a list"),
        ('[arithmetic]\nfuses = [["Sigmoid", "Mul"]]', "arithmetic.fuses must be a list"),
        ('[arithmetic]\nlayers_apply = ["relu"]', "Did you mean 'Relu'"),
        ("arithmetic = 8", "arithmetic must be a table"),
    ],
)
def test_a_faulty_table_is_refused_by_name(text, words, tmp_path):
    with pytest.raises(graphfix.InputError, match=words):
        profile(tmp_path, f'extends = "vim3"\n{text}')
