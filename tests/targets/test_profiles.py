import pytest
from support import operators, profile

import graphfix
from graphfix import InputError
from graphfix.testing import model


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


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "p.toml").write_text("format = 2\nnovelty = 1")
    with pytest.raises(InputError, match="Upgrade"):
        graphfix.load_target(tmp_path / "p.toml")


@pytest.mark.parametrize("target", graphfix.list_targets(), ids=lambda target: target.name)
def test_each_built_in_limit_says_what_it_rests_on(target):
    assert target.sources and all(limit.source in target.sources for limit in target.limits)
