"""Each file is run in LiteRT, and compared with onnxruntime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support import FIXTURES, outputs_of, random_feeds

import graphfix
from graphfix.bundle.board.run import TFLite
from graphfix.files.load import load
from graphfix.probe.forms import all_forms
from graphfix.testing import model, weights
from graphfix.tflite.convert import Untranslatable, to_tflite
from graphfix.tflite.program import OPERATORS
from graphfix.tflite.writer import TRANSLATIONS
from graphfix.vendors.ports import feeds_for

IMAGE = (1, 4, 6, 6)
CONV = {"w": weights(4, 4, 1, 1), "b": weights(4)}
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}


def operators_in(content):
    file = schema.ModelT.InitFromPackedBuf(content)
    return [NAMES[file.operatorCodes[step.opcodeIndex].builtinCode] for step in file.subgraphs[0].operators]


def converted(proto, steps=3, feeds=None):
    """Asserts that no output is off by more than so many of its 255 steps."""
    loaded = load(proto)
    sample = feeds_for(loaded, feeds or random_feeds(proto))
    result = to_tflite(loaded, [sample])
    for want, have in zip(outputs_of(proto, sample), TFLite(result.content)(list(sample.values())), strict=True):
        span = max(float(want.max()), 0) - min(float(want.min()), 0)
        assert have.shape == want.shape
        np.testing.assert_allclose(have.astype(float), want.astype(float), rtol=0, atol=steps * span / 255)
    return result


def operators_for(text, steps=3, x=IMAGE, **tensors):
    return operators_in(converted(model(text, opset=11, x=x, **tensors), steps).content)


def test_only_what_the_delegate_lacks_is_left_out_of_the_profile():
    assert set(graphfix.load_target("vim3").operators) - set(TRANSLATIONS) == {"MaxRoiPool", "TopK"}
    assert set(OPERATORS) <= set(NAMES.values()) - {"CUSTOM"}


# These jump, or have poles, so that one step of the input is many of the output.
STEEP = (
    "Acosh ArgM Atanh Cast Ceil Div Equal Floor Greater GridSample Hardmax Less Mod Reciprocal Round Sign Tan( Where"
)


@pytest.mark.parametrize("share", range(4))
def test_every_smooth_probe_form_keeps_its_values(share):
    for form in all_forms()[share::4]:
        if any(word in form.text for word in (*STEEP.split(), "MaxRoiPool", "ReduceMin", "TopK")):
            continue
        if (result := graphfix.run(form.model(), "vim3")).ready:
            try:
                converted(result.model, steps=12, feeds=result.reference.samples[0])
            except AssertionError as error:
                raise AssertionError(form.label) from error


@pytest.mark.parametrize(
    "text",
    [
        "y = Floor(x)",
        "y = Ceil(x)",
        "y = Sign(x)",
        "y = Mod<fmod=1>(x, k)",
        "a = Cast<to=6>(x); b = Mod(a, n); y = Cast<to=1>(b)",
        "a = Abs(x); y = Cast<to=2>(a)",
        "a = Cast<to=9>(x); y = Cast<to=1>(a)",
        "a = Greater(x, k); b = Less(x, k); c = Or(a, b); d = Not(a); e = And(c, d); y = Where(e, x, k)",
        "y = Equal(x, k)",
        "y = ReduceMin<axes=[2, 3]>(x)",
        "a = ArgMax<axis=1, keepdims=0>(x); y = Cast<to=6>(a)",
        "y = Div(x, k)",
        "a = Abs(x); b = Add(a, k); y = Div(x, b)",
    ],
)
def test_forms_that_jump_are_right_on_an_input_that_needs_no_rounding(text):
    quarters = np.random.default_rng(0).permutation(np.arange(-128, 128, dtype=np.float32) / 4).reshape(1, 4, 8, 8)
    proto = model(text, opset=11, x=quarters.shape, k=2.5, n=np.int32(-3))
    converted(proto, steps=2, feeds={"x": quarters})


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (0.0, 6.0), (-0.3, 0.7)])
def test_a_clip_around_zero_costs_nothing(bounds):
    found = operators_for("a = Conv(x, w, b); y = Clip(a, low, high)", low=bounds[0], high=bounds[1], **CONV)
    assert found == ["TRANSPOSE", "CONV_2D", "TRANSPOSE"]


@pytest.mark.parametrize("bounds", [(0.2, 0.7), (-0.7, -0.2)])
def test_a_clip_away_from_zero_still_clips(bounds):
    operators_for("a = Conv(x, w, b); y = Clip(a, low, high)", steps=5, low=bounds[0], high=bounds[1], **CONV)


def test_a_relu_clips_although_its_concat_has_negative_values():
    operators_for("a = Conv(x, w, b); r = Relu(a); y = Concat<axis=1>(r, x)", **CONV)


@pytest.mark.parametrize(
    ("gated", "expected"),
    [
        ("g = Sigmoid(a); y = Mul(a, g)", ["LOGISTIC", "MUL"]),
        ("s = Add(a, three); g = Clip(s, zero, six); p = Mul(a, g); y = Div(p, six)", ["HARD_SWISH"]),
        ("g = HardSigmoid(a); y = Mul(a, g)", ["MUL", "ADD", "MUL"]),
    ],
)
def test_gated_activations_stay_in_8_bits(gated, expected):
    found = operators_for(f"a = Conv(x, w, b); {gated}", zero=0.0, three=3.0, six=6.0, **CONV)
    assert found == ["TRANSPOSE", "CONV_2D", *expected, "TRANSPOSE"]


def test_small_scores_keep_their_levels():
    operators_for("a = Add(x, k); y = Sigmoid(a)", steps=5, k=-7.0)  # LOGISTIC's own grid has one step for them all


def test_a_padded_max_pool_of_negative_values_sees_no_zeros():
    operators_for("a = Add(x, k); y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(a)", k=-2.0)


def test_a_bias_far_above_its_weights_fits():
    operators_for("y = Conv(x, w, b)", w=CONV["w"] * 1e-9, b=CONV["b"])


def test_a_difference_that_cancels_does_not_abort_the_kernel():
    proto = model("y = Sub(x, z)", opset=11, x=(1, 2), z=(1, 2))
    sample = {"x": np.float32([[1e4, 1e-4]]), "z": np.float32([[1e4, 0]])}
    assert TFLite(to_tflite(load(proto), [sample]).content)(list(sample.values()))[0].tolist() == [[0, 0]]


def test_a_mask_leaves_the_scores_their_levels():
    mask = np.float32([0, 0, 0, 0, -3.4e38, -3.4e38])
    operators_for("a = Add(x, mask); y = Softmax<axis=3>(a)", mask=mask)


def test_a_reshape_that_could_be_overwritten_gets_a_copy():
    text = "a = Tanh(x); r = Reshape(a, s); y = Add(r, k); z = Mul(a, k)"
    assert operators_for(text, s=[1, 144], k=0.5) == ["TANH", "STRIDED_SLICE", "RESHAPE", "ADD", "MUL"]


def test_raw_frames_go_straight_into_the_first_convolution():
    text = "f = Cast<to=1>(x); p = Transpose<perm=[0,3,1,2]>(f); a = Conv(p, w, b); y = Transpose<perm=[0,2,3,1]>(a)"
    frame = np.random.default_rng(0).integers(0, 200, (1, 6, 6, 4), np.uint8)
    result = converted(model(text, opset=11, x=("uint8", *frame.shape), **CONV), feeds={"x": frame})
    assert operators_in(result.content) == ["CONV_2D"]
    assert (result.inputs[0].scale, result.inputs[0].zero_point) == (1, 0)


def test_ports_keep_their_names_and_order_even_if_they_are_one_tensor():
    text = "d = Sub(a, b); y = Relu(d); z = Identity(y); x = Identity(a)"
    result = converted(model(text, opset=11, outputs=["z", "x", "y"], b=IMAGE, a=IMAGE))
    lite = TFLite(result.content)
    assert [port["name"] for port in (*lite.inputs, *lite.outputs)] == list("bazxy")
    assert [port["quantization"] for port in lite.outputs] == [(p.scale, p.zero_point) for p in result.outputs]


def test_what_the_delegate_leaves_to_the_cpu_is_counted():
    assert converted(model("y = Tanh(x)", opset=11, x=(1, 70000))).on_cpu == {"TANH": 1}


@pytest.mark.parametrize(
    "text", ["y, i = TopK(x, k)", "y = Softmax<axis=1>(x)", 'y = Conv<auto_pad="SAME_LOWER">(x, w)']
)
def test_what_cannot_be_said_is_refused(text):
    with pytest.raises(Untranslatable):
        converted(model(text, opset=11, x=IMAGE, k=[2], **CONV))


def test_a_detectors_backbone_needs_no_float_and_no_transpose():
    result = graphfix.run(FIXTURES / "yolox_op11.onnx", "vim3", split=True)
    file = converted(result.model, steps=25, feeds=result.reference.samples[0])
    found = operators_in(file.content)
    convolutions = [index for index, op in enumerate(found) if op == "CONV_2D"]
    assert not {"DEQUANTIZE", "TRANSPOSE"} & set(found[convolutions[0] : convolutions[len(convolutions) // 2]])
