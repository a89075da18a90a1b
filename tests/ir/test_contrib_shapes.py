"""Operators that only onnxruntime defines get their shapes from a run."""

import numpy as np
import pytest
from support import assert_same

import graphfix
from graphfix.testing import assert_rewrites, model, weights

OPEN_SHAPE = "a shape here depends on the data"


def reasons(text, **tensors):
    return {b.node: b.reason for b in graphfix.run(model(text, 17, **tensors), "rk3588").blockers}


@pytest.mark.parametrize(
    "text",
    [
        'd = com.microsoft.CDist<metric="euclidean">(x, w)',
        "d = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0], intercepts=[0.5]>(x)",
        "d = com.microsoft.CropAndResize(image, x, which, size)",
    ],
)
def test_what_follows_an_operator_with_no_rule_keeps_its_shapes(text):
    tensors = {"x": (3, 4), "w": weights(5, 4), "image": (2, 1, 6, 6), "which": ("int32", 3), "size": np.int32([2, 2])}
    assert list(reasons(f"{text}; y = Softsign(d)", **tensors)) == ["d"]


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("d, i, n = com.microsoft.Unique(x)", (6,)),
        ("d = com.microsoft.Range(zero, x)", ()),
        ("d = com.microsoft.Pad(w, x)", ("int64", 4)),
        ("d = com.microsoft.ExpandDims(w, x)", ("int32",)),
    ],
)
def test_a_shape_that_depends_on_the_data_stays_open(text, x):
    assert reasons(f"{text}; y = Relu(d)", x=x, w=weights(1, 3), zero=0.0)["y"] == OPEN_SHAPE


def test_constants_of_one_shape_may_give_unlike_shapes():
    text = "i = NonZero(a); j = NonZero(b); k = Concat<axis=1>(i, j); f = Cast<to=1>(k); y = Mul(x, f)"
    original = model(text, 17, x=(1,), a=np.eye(3, dtype=bool), b=np.ones((3, 3), bool))
    result = graphfix.run(original, "rk3588")
    assert result.ready
    assert_same(original, result.model)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rule_of_ones_own_for_such_an_operator_is_checked(sign):
    @graphfix.rule("com.microsoft.ExpandDims")
    def expand(node, op):
        return op.Mul(op.reshape(node.x, node.y.shape), sign)

    original = model("d = com.microsoft.ExpandDims(x, axis); y = Relu(d)", 17, x=(2, 3), axis=np.int32(1))
    if sign == 1:
        assert assert_rewrites(expand, original).ready
    else:
        assert [undone.rule for undone in graphfix.run(original, "vim3", rules=[expand]).undone] == ["expand"]


@pytest.mark.parametrize("target", ["vim3", "rk3588", "jetson"])
def test_the_unused_mask_of_an_early_dropout(target):
    result = graphfix.run(model("a = Relu(x); d, mask = Dropout(a); y = Neg(d)", 7, ["y"], x=(1, 4)), target)
    assert result.ready
    assert "Dropout" not in result.operators_after
