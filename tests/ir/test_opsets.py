import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import assert_same, operators, outputs_of, profile

import graphfix
from graphfix.testing import model, weights

IMAGE = (1, 4, 6, 6)


def without_shapes(original):
    del original.graph.value_info[:]
    for port in original.graph.output:
        port.type.tensor_type.ClearField("shape")
    return original


def ready(original, target, feeds=None, **options):
    result = graphfix.run(original, target, **options)
    assert result.ready and not result.undone, (result.verdict, result.blockers, result.undone)
    assert result.opset == result.target.opset
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(original, result.model, feeds)
    return result.model


@pytest.mark.parametrize("goal", [11, 13, 18, 21])
@pytest.mark.parametrize(
    ("opset", "text", "constants"),
    [
        (7, "y = BatchNormalization<spatial=0>(x, s, b, b, s)", {"s": 2 + weights(4, 6, 6), "b": weights(4, 6, 6)}),
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.8333333]>(x)", {}),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", {}),
        (9, "y = Upsample(x, s)", {"s": [1.0, 1, 2, 3]}),
        (9, 'y = Upsample<mode="linear">(x, s)', {"s": [1.0, 1, 2, 2]}),
        (9, "y, i = TopK<k=2>(x)", {}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1, 0.7, 0.5]}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1, 0.7, 1.7]}),
        (10, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=2.0>(x)", {}),
        (10, "y = Clip<max=0.25>(x)", {}),
        (10, "y = RoiAlign(x, r, i)", {"r": [[0.0, 1, 4, 5]], "i": [0]}),
        (11, "y, z = Split<axis=1>(x)", {}),
        (11, "y = LogSoftmax<axis=2>(x)", {}),
        (12, "y = ReduceSum<axes=[1]>(x)", {}),
        (13, "y = Squeeze(x, a)", {"a": np.zeros(0, np.int64)}),
        (13, "y = Slice(x, a, b, c, d)", {"a": [3], "b": [2**63 - 1], "c": [3], "d": [-1]}),
        (17, "y = ReduceMax<axes=[-1]>(x)", {}),
        (18, "y = ReduceMean(x, a)", {"a": [2, 3]}),
        (18, "y, z, w, v = Split<axis=1, num_outputs=4>(x)", {}),
        (19, 'y = Resize<mode="linear">(x, "", "", s)', {"s": [1, 4, 9, 12]}),
        (20, "y = Unsqueeze(x, a)", {"a": [0]}),
    ],
)
def test_a_node_means_the_same_in_every_opset(tmp_path, goal, opset, text, constants):
    original = without_shapes(model(text, opset=opset, x=IMAGE, **constants))
    assert ready(original, profile(tmp_path, f"opset = {goal}"), passes=[]).opset_import[0].version == goal


WINDOWS = st.tuples(st.integers(3, 7), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.integers(0, 2))


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<"])
@given(WINDOWS, WINDOWS, st.sampled_from([19, 22]))
def test_ceil_mode_counts_the_same_windows_before_opset_22(pool, rows, columns, opset):
    sizes, kernel, strides, before, after = map(list, zip(rows, columns, strict=True))
    pads = np.minimum([before, after], np.array(kernel) - 1).ravel().tolist()
    assume(strides != [1, 1])
    text = f"z = {pool}kernel_shape={kernel}, strides={strides}, pads={pads}, ceil_mode=1>(x); y = Neg(z)"
    ready(without_shapes(model(text, opset=opset, x=(1, 2, *sizes))), "rk3588")


@pytest.mark.parametrize(("stride", "pad", "declined"), [(3, 0, False), (2, 2, False), (3, 1, True)])
def test_ceil_mode_on_an_open_size_needs_opset_22_only_if_a_window_can_start_in_the_padding(stride, pad, declined):
    text = f"""k = Greater(s, z); a = Compress<axis=2>(x, k)
        y = MaxPool<kernel_shape=[3, 1], strides=[{stride}, 1], pads=[{pad}, 0, {pad}, 0], ceil_mode=1>(a)"""
    original = model(text, x=(1, 2, 16, 1), s=(16,), z=0.0)
    result = graphfix.run(original, "jetson")
    assert result.verified
    onnx.checker.check_model(result.model, full_check=True)
    for count in (5, 6, 7):
        assert_same(original, result.model, {"x": weights(1, 2, 16, 1), "s": np.arange(16) < count})
    assert any("ceil_mode" in blocker.reason for blocker in result.blockers) == declined


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("rows", ["a = Identity(x)", "a = Compress<axis=1>(x, k)"])
def test_an_old_softmax_of_a_selection_that_turns_out_empty(tmp_path, op, rows):
    text = f"k = Greater(s, z); {rows}; b = Compress<axis=2>(a, k); y = {op}<axis=1>(b)"
    original = model(text, opset=11, x=(2, 8, 8), s=(8,), z=0.0)
    result = ready(original, profile(tmp_path, "opset = 17\nstatic_shapes = false"))
    assert_same(original, result, {"x": weights(2, 8, 8), "s": -np.ones(8)})


def test_opset_10_resize_by_scales_that_are_known_only_at_run_time():
    original = model("y = Resize(x, s)", opset=10, x=IMAGE, s=(4,))
    feeds = {"x": weights(*IMAGE), "s": np.float32([1, 1, 2, 2])}
    result = ready(original, "jetson", feeds, inputs=feeds)
    assert_same(original, result, feeds | {"s": [1, 1, 0.7, 1.7]})


@pytest.mark.parametrize("target", ["vim3", "jetson", "rk3588"])
@pytest.mark.parametrize(("opset", "text"), [(10, "a = Resize(x, s)"), (19, 'a = Resize<mode="linear">(x, "", s)')])
def test_a_scale_that_reaches_a_whole_size_only_in_float32(target, opset, text):
    original = model(f"{text}; n = Shape(a); y = Expand(a, n)", opset=opset, x=(1, 1, 10, 20), s=[1, 1, 0.7, 0.7])
    result = ready(without_shapes(original), target)
    assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [1, 1, 7, 14]


def test_group_normalization_of_opset_18_has_a_scale_for_each_group():
    original = model("y = GroupNormalization<num_groups=2>(x, s, s)", opset=18, x=IMAGE, s=[2.0, 3.0])
    ready(original, "vim3")


@pytest.mark.parametrize(
    ("opset", "text", "constants"),
    [
        (11, "t, m = Dropout(a); y = Where(m, t, x)", {}),
        (11, 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(a, r, s)', {"s": [1.0, 1, 2, 2]}),
        (10, "t, m = Dropout(a); y = Where(m, t, x)", {}),
    ],
)
def test_a_node_that_only_an_old_opset_can_express_keeps_the_file_valid(opset, text, constants):
    before = "c = Clip<min=0.0>(x)" if opset < 11 else "c = Relu(x)"
    original = model(f"{before}; a = Neg(c); {text}", opset=opset, x=IMAGE, r=np.float32([]), **constants)
    result = graphfix.run(original, "jetson")
    assert result.verified and not result.undone and len(result.blockers) == 1
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(original, result.model)


def test_hamming_window_keeps_the_coefficients_of_opset_29():
    result = graphfix.run(model("w = HammingWindow(n); y = Mul(x, w)", opset=29, x=(1, 4), n=4), "rk3588")
    assert result.ready and not result.undone
    np.testing.assert_allclose(outputs_of(result.model, {"x": np.ones((1, 4))})[0], [[0.08, 0.54, 1, 0.54]], 1e-5)


def test_mean_variance_normalization_of_opset_29_stays_accurate_far_from_zero():
    result = graphfix.run(model("y = MeanVarianceNormalization<axes=[1]>(x)", opset=29, x=(1, 2)), "jetson")
    assert result.ready and not result.undone
    np.testing.assert_allclose(outputs_of(result.model, {"x": [[20001, 20003]]})[0], [[-1, 1]], 1e-5)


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


@pytest.mark.parametrize("comparison", ["GreaterOrEqual", "LessOrEqual"])
def test_the_inclusive_comparisons_of_opset_12_have_shapes(comparison):
    assert graphfix.run(model(f"c = {comparison}(x, k); y = Where(c, x, k)", 12, x=(1, 4), k=0.5), "rk3588").ready
