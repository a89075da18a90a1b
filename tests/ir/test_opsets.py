import onnx
import pytest
from support import assert_same, operators, profile

import graphfix
from graphfix.testing import model, weights

IMAGE = (1, 4, 6, 6)


@pytest.mark.parametrize("goal", [11, 13, 18, 21])
@pytest.mark.parametrize(
    ("opset", "text", "constants"),
    [
        (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", {}),
        (9, "y = Upsample(x, s)", {"s": [1.0, 1, 2, 3]}),
        (9, 'y = Upsample<mode="linear">(x, s)', {"s": [1.0, 1, 2, 2]}),
        (9, "y, i = TopK<k=2>(x)", {}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1, 0.7, 0.5]}),
        (10, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=2.0>(x)", {}),
        (10, "y = Clip<max=0.25>(x)", {}),
        (10, "y = RoiAlign(x, r, i)", {"r": [[0.0, 1, 4, 5]], "i": [0]}),
        (11, "y, z = Split<axis=1>(x)", {}),
        (11, "y = LogSoftmax<axis=2>(x)", {}),
        (12, "y = ReduceSum<axes=[1]>(x)", {}),
        (17, "y = ReduceMax<axes=[-1]>(x)", {}),
        (18, "y = ReduceMean(x, a)", {"a": [2, 3]}),
        (18, "y, z, w, v = Split<axis=1, num_outputs=4>(x)", {}),
        (19, 'y = Resize<mode="linear">(x, "", "", s)', {"s": [1, 4, 9, 12]}),
        (20, "y = Unsqueeze(x, a)", {"a": [0]}),
    ],
)
def test_a_node_means_the_same_in_every_opset(tmp_path, goal, opset, text, constants):
    original = model(text, opset=opset, x=IMAGE, **constants)
    result = graphfix.run(original, profile(tmp_path, f"opset = {goal}"), passes=[])
    assert result.ready and not result.undone and result.model.opset_import[0].version == goal
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(original, result.model)


def test_the_newest_opset_comes_down_although_onnxruntime_may_not_know_it():
    original = model(
        "a = Conv(x, w); y = Gelu(a)", opset=onnx.defs.onnx_opset_version(), x=IMAGE, w=weights(2, 4, 3, 3)
    )
    result = graphfix.run(original, "vim3")
    assert result.ready and result.model.opset_import[0].version == 11


def test_a_node_that_opset_11_cannot_say_keeps_the_file_valid():
    result = graphfix.run(model("y = BitwiseAnd(x, k)", x=("uint8", 1, 4), k=weights(4).view("uint8")[:4]), "vim3")
    assert result.verified and [blocker.op for blocker in result.blockers] == ["BitwiseAnd"]
    onnx.checker.check_model(result.model, full_check=True)


def test_local_functions_are_inlined():
    original = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        main (float[1,4] x) => (float[1,4] y) { y = local.Inverse(x) }
        <domain: "local", opset_import: ["" : 17]>
        Inverse (a) => (b) { b = Reciprocal(a) }""")
    fixed = graphfix.run(original, "vim3").model
    assert operators(fixed) == {"Div": 1} and not fixed.functions and len(fixed.opset_import) == 1
    assert_same(original, fixed)
