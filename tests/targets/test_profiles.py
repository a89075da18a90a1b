from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, operators, profile

import graphfix
from graphfix import InputError
from graphfix.testing import model, weights

FORMAT_1 = Path(__file__).with_name("format_1.toml")


def normalization():
    text = """m = ReduceMean(x, last); c = Sub(x, m); q = Mul(c, c); v = ReduceMean(q, last); e = Add(v, epsilon)
        d = Sqrt(e); n = Div(c, d); g = Mul(n, gain); y = Add(g, bias)"""
    return model(text, x=(1, 4, 8), last=[-1], epsilon=1e-5, gain=np.ones(8, "f"), bias=weights(8))


def wide_depthwise():
    return model("y = Conv<group=240>(x, w, b)", x=(1, 240, 4, 4), w=weights(240, 1, 3, 3), b=weights(240))


def test_three_lines_forbid_one_more_operator(tmp_path):
    target = profile(tmp_path, 'extends = "vim3"\nforbid = ["Softplus"]')
    result = graphfix.run(model("a = Reciprocal(x); y = Softplus(a)", x=(1, 4)), target)
    assert target.name == "mine" and result.ready
    assert not {"Softplus", "Reciprocal"} & set(operators(result.model))


def test_allow_lifts_a_ban(tmp_path):
    target = profile(tmp_path, 'extends = "vim3"\nallow = ["Reciprocal"]')
    assert operators(graphfix.run(model("y = Reciprocal(x)", x=(1, 4)), target).model) == {"Reciprocal": 1}


def test_a_limit_reads_attributes_with_their_defaults(tmp_path):
    target = profile(
        tmp_path,
        'opset = 22\n[limits.leak]\nops = ["LeakyRelu"]\nwhen = "alpha < 0.1 and x.rank == 2"\nwhy = "too flat"',
    )
    assert [b.reason for b in graphfix.check(model("y = LeakyRelu(x)", x=(1, 4)), target).blockers] == ["too flat"]
    assert graphfix.check(model("y = LeakyRelu<alpha=0.2>(x)", x=(1, 4)), target).ready


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "My.TOML").write_bytes(b'\xef\xbb\xbfformat = 1\r\nextends = "vim3"\r\nforbid = ["Erf"]\r\n')
    assert graphfix.load_target(str(tmp_path / "My.TOML")).opset == 11


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "vim3"\nforbidd = ["Erf"]', "'forbidd'. Did you mean 'forbid'"),
        ('extends = "vim3"\nforbid = ["softmax"]', "Did you mean 'Softmax'"),
        ('extends = "vim3"\nforbid = "Erf"', "forbid must be a list"),
        ('extends = "vim"', "Did you mean 'vim3'"),
        ('extends = "mine.toml"', "extends itself"),
        ("opset = 13\n[tuning]\non_chip = 4", "Did you mean 'tuning.on_chip_size'"),
        ("opset = 13\n[tuning]\ndepthwise_width = 0", "tuning.depthwise_width must be 1 or more"),
        ("opset = 13\n[tuning]\ndepthwise_width = true", "tuning.depthwise_width must be a whole number"),
        ("opset = 13\n[tuning]\nkeep_unit_gain = 1", "tuning.keep_unit_gain must be true or false"),
        ("opset = 13\ntuning = 4", "tuning must be a table"),
        ('opset = 13\nconstant_outputs = "no"', "constant_outputs must be true or false"),
        ("opset = 9", "from 11"),
        ("", "needs an opset"),
        ("opset = vim3\n", "line 2"),
        ('opset = 13\n[limits.a]\nops = ["Conv"]\nwhen = "stride[0] > 1"', "Did you mean 'strides'"),
        ('opset = 13\n[limits.a]\nwhen = "x.__class__"', "Unknown tensor field"),
        ("opset = 13\n[limits.a]\nwhen = \"open('f')\"", "may only"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(InputError, match=r"mine\.toml") as caught:
        profile(tmp_path, text)
    assert words in str(caught.value)


def test_keys_are_inherited_one_by_one(tmp_path):
    (tmp_path / "base.toml").write_text(
        'format = 1\nextends = "vim3"\nchip = "a"\nconstant_outputs = false\n[tuning]\non_chip_size = 5'
    )
    target = profile(tmp_path, 'extends = "base.toml"\n[tuning]\nmin_product_rows = 2')
    assert target.tuning == replace(graphfix.load_target("vim3").tuning, on_chip_size=5, min_product_rows=2)
    assert target.chip == "a" and target.inherits_chip and not target.constant_outputs
    assert not graphfix.load_target(tmp_path / "base.toml").inherits_chip
    assert [path.name for path in target.files] == ["mine.toml", "base.toml", "vim3.toml"]
    assert profile(tmp_path, "opset = 13").constant_outputs


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('extends = "vim3"\noptimize = ["engines"]', 2),
        ('opset = 13\noptimize = ["engines"]', 2),
        ('extends = "vim3"\n[tuning]\ndepthwise_width = 180', 4),
        ('extends = "vim3"\n[tuning]\ndepthwise_width = 1000', 1),
    ],
)
def test_tuning_decides_what_pays(tmp_path, text, parts):
    result = graphfix.run(wide_depthwise(), profile(tmp_path, text))
    assert operators(result.model)["Conv"] == parts
    assert_same(wide_depthwise(), result.model)


@pytest.mark.parametrize("target", graphfix.list_targets(), ids=lambda target: target.name)
def test_a_gain_of_one_stays_only_where_the_profile_asks(target):
    result = graphfix.run(normalization(), target, passes=["cleanup"])
    assert operators(result.model)["Mul"] == (2 if target.tuning.keep_unit_gain else 1)
    assert target.tuning.keep_unit_gain == any(file.stem == "vim3" for file in target.files)
    assert_same(normalization(), result.model)


@pytest.mark.parametrize("build", [normalization, wide_depthwise])
def test_a_stored_profile_of_format_1_gives_what_the_built_in_one_does(build):
    stored, built_in = (graphfix.run(build(), target) for target in (FORMAT_1, "vim3"))
    assert stored.ready and operators(stored.model) == operators(built_in.model)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "p.toml").write_text("format = 2\nnovelty = 1")
    with pytest.raises(InputError, match="Upgrade"):
        graphfix.load_target(tmp_path / "p.toml")


@pytest.mark.parametrize("target", graphfix.list_targets(), ids=lambda target: target.name)
def test_each_built_in_limit_says_what_it_rests_on(target):
    assert target.sources and all(limit.source in target.sources for limit in target.limits)
