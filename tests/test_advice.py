"""Each option that a blocker advises is tried here."""

import re
import shlex

import numpy as np
import onnx
import pytest
from support import cli, random_feeds

import graphfix
from graphfix.testing import model, weights

IMAGE = {"x": (1, 3, 8, 8), "w": weights(3, 3, 3, 3)}
BRANCHES = """y = If(c) <then_branch = p () => (float[1,3,6,6] r) { r = Relu(a) },
    else_branch = q () => (float[1,3,1,1] n) { n = GlobalMaxPool(a) }>"""
# A model, the values of its other inputs, and the options that its blockers advise.
CASES = {
    "a rate picks the branch": (
        model(f"a = Conv(x, w); c = Equal(sr, rate); {BRANCHES}", 17, sr=("int64",), rate=16000, **IMAGE),
        {"sr": np.array(16000)},
        ["--input-value sr:16000", "--split"],
    ),
    "a size is an input": (
        model('a = Conv(x, w); b = Mul(a, gain); y = Resize(b, "", "", size)', size=("int64", 4), gain=(1,), **IMAGE),
        {"size": np.array([1, 3, 12, 12]), "gain": np.float32([0.5])},
        ["--input-value size:1,3,12,12", "--split"],
    ),
    "two inputs are needed": (
        model("y = Slice(x, start, end, axis)", x=(1, 64), start=("int64", 1), end=("int64", 1), axis=[1]),
        {"start": np.array([2]), "end": np.array([9])},
        ["--input-value start:2 --input-value end:9"],
    ),
    "the data set a shape": (
        model("a = Conv(x, w); b = Mul(a, gain); y = NonZero(b)", gain=(1,), **IMAGE),
        {"gain": np.float32([2])},
        ["--split"],
    ),
    "an operator is missing": (model("a = Conv(x, w); y = Det(a)", **IMAGE), {}, ["--split"]),
    "a port's type is missing": (model("a = Conv(x, w); y = Cast<to=5>(a)", **IMAGE), {}, ["--split"]),
    "an input is an output": (model("y = Conv(x, w)", outputs=["y", "x"], **IMAGE), {}, ["--split"]),
    "the NPU would get nothing": (model("y = NonZero(x)", x=(1, 16)), {}, []),
    "the NPU would get little": (
        model(
            "b = Compress<axis=2>(x, keep); n = Not(keep); y = Conv(b, w)",
            keep=("bool", 9),
            **IMAGE,
        ),
        {"keep": np.arange(9) < 7},
        [],
    ),
}


def advised(blocker):
    return re.findall(r"with (--.*?)\.(?: |$)", blocker.advice)


@pytest.mark.parametrize("name", CASES)
def test_each_advised_option_makes_the_model_ready(name, tmp_path):
    original, values, options = CASES[name]
    sample = random_feeds(original) | values
    result = graphfix.run(original, "vim3", inputs=sample)
    lasting = [b for b in graphfix.check(original, "vim3", inputs=sample).blockers if not b.fixed_by]
    assert result.blockers and lasting
    assert all(advised(blocker) == options for blocker in (*result.blockers, *lasting))

    onnx.save(original, tmp_path / "in.onnx")
    np.savez(tmp_path / "sample.npz", **sample)
    for option in options:
        words = ["--inputs", "sample.npz", *shlex.split(option)]
        ran = cli("run", "in.onnx", "-t", "vim3", "-o", "out.onnx", *words, cwd=tmp_path)
        assert ran.returncode == 0, ran.stdout
    if "--split" not in options:
        assert not graphfix.run(original, "vim3", inputs=sample, split=True).ready


def test_without_samples_the_user_fills_in_the_value():
    (blocker,) = graphfix.run(CASES["a rate picks the branch"][0], "rk3588").blockers
    assert advised(blocker)[0] == "--input-value sr:VALUE"


def test_an_input_that_changes_between_samples_is_no_setting():
    samples = [{"x": weights(1, 3, 8, 8), "sr": np.array(rate)} for rate in (16000, 8000)]
    (blocker,) = graphfix.run(CASES["a rate picks the branch"][0], "rk3588", inputs=samples).blockers
    assert advised(blocker) == ["--split"]
