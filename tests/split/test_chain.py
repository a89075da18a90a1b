import numpy as np
import pytest

import graphfix
from graphfix.testing import model, weights

RAW = np.uint8([[0, 128, 255]])


@pytest.fixture
def path(tmp_path):
    graphfix.run(model("a = Tanh(x); y = Neg(a)", x=(1, 3)), "vim3", cut_at="a", output=tmp_path / "out.onnx")
    return tmp_path / "out.onnx"


def test_raw_integers_are_refused(path):
    with pytest.raises(graphfix.InputError, match=r"'a' as uint8.*quantized=\{'a'"):
        graphfix.Chain(path, npu=lambda _: [RAW])({"x": weights(1, 3)})


@pytest.mark.parametrize("given", [RAW, np.float32([[-64, 0, 63.5]])])
def test_raw_integers_are_dequantized_and_floats_are_not(path, given):
    chain = graphfix.Chain(path, npu=lambda _: [given], quantized={"a": (0.5, 128)})
    assert chain({"x": weights(1, 3)})["y"].tolist() == [[64, 0, -63.5]]


def test_a_scale_for_no_output_is_refused(path):
    with pytest.raises(graphfix.InputError, match="Choose from: a"):
        graphfix.Chain(path, quantized={"y": (0.5, 128)})
