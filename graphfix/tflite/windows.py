"""Convolutions, pools and resizing, which TFLite does in NHWC."""

import numpy as np

from graphfix.errors import Declined
from graphfix.files.weights import Array
from graphfix.ir.node import Node
from graphfix.tflite.movement import padded, sliced
from graphfix.tflite.products import weights_and_bias
from graphfix.tflite.program import SAME, VALID
from graphfix.tflite.writer import NHWC, Value, Writer, translates


def _image(node: Node, w: Writer) -> Value:
    if node.x.rank != 4 or node.attr("auto_pad", "NOTSET") != "NOTSET" or node.attr("ceil_mode"):
        raise Declined("it is not over rows and columns, with its padding spelt out")
    return w.arranged(w.quantized(node.x), NHWC)


def _pads(node: Node) -> list[tuple[int, int]]:
    top, left, bottom, right = node.attr("pads", [0] * 4)
    return [(top, bottom), (left, right)]


def _strides(node: Node) -> dict[str, int]:
    down, across = node.attr("strides", [1, 1])
    return {"strideH": down, "strideW": across}


def _bias(node: Node) -> Array:
    bias = node.input(2)
    return np.zeros(node.y.shape[1]) if bias is None else bias.values


def _windowed(node: Node, kernel: tuple[int, ...], mode: str, w: Writer) -> tuple[Value, int]:
    """The input and TFLite's kind of padding. It has just two, so any other is done beforehand."""
    x, same = _image(node, w), []
    steps = zip(x.shape[2:], kernel, node.attr("strides", [1, 1]), node.attr("dilations", [1, 1]), strict=True)
    for size, side, stride, dilation in steps:
        total = max((size - 1) // stride * stride + (side - 1) * dilation + 1 - size, 0)
        same.append((total // 2, total - total // 2))
    if np.any(same) and _pads(node) == same:
        return x, SAME
    return padded(x, [(0, 0), (0, 0), *_pads(node)], mode, w), VALID


@translates("Conv")
def conv(node: Node, w: Writer) -> Value:
    weights = node.inputs[1].values
    x, padding = _windowed(node, weights.shape[2:], "constant", w)
    down, across = node.attr("dilations", [1, 1])
    options = _strides(node) | {"padding": padding, "dilationHFactor": down, "dilationWFactor": across}
    if weights.shape[1] == 1 < x.shape[1]:
        op, weights = "DEPTHWISE_CONV_2D", weights.transpose(1, 2, 3, 0)
        options["depthMultiplier"] = node.y.shape[1] // x.shape[1]
    else:
        op, weights = "CONV_2D", weights.transpose(NHWC)
    return w.emit(op, [x, *weights_and_bias(x, weights, _bias(node))], node.y.shape, NHWC, w.grid(node.y), **options)


@translates("BatchNormalization")
def batch_normalization(node: Node, w: Writer) -> Value:
    """A depthwise 1×1 convolution."""
    x, (scale, bias, mean, variance) = _image(node, w), (tensor.values for tensor in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.attr("epsilon"))
    operands = [x, *weights_and_bias(x, gain.reshape(1, 1, 1, -1), bias - mean * gain)]
    options = _strides(node) | {"padding": VALID, "depthMultiplier": 1}
    return w.emit("DEPTHWISE_CONV_2D", operands, node.y.shape, NHWC, w.grid(node.y), **options)


@translates("ConvTranspose")
def conv_transpose(node: Node, w: Writer) -> Value:
    """TFLite's has no groups, and no pads of one's choice. So the weights are filled with zeros, and the result cut."""
    x, grouped, pads = _image(node, w), node.inputs[1].values, _pads(node)
    if max(node.attr("dilations", [1])) > 1 or "output_shape" in node.attrs:
        raise Declined("it is dilated, or names its output's shape")
    overhang = [max(extra - end, 0) for extra, (_, end) in zip(node.attr("output_padding", [0, 0]), pads, strict=True)]
    grouped = np.pad(grouped, [(0, 0), (0, 0), (0, overhang[0]), (0, overhang[1])])
    groups, kernel = node.attr("group"), grouped.shape[2:]
    blocks = grouped.reshape(groups, -1, *grouped.shape[1:])
    weights = np.einsum("gh,giokl->goklhi", np.eye(groups, dtype=np.float32), blocks)
    weights = weights.reshape(node.y.shape[1], *kernel, x.shape[1])

    strides = _strides(node)
    sides = [(size - 1) * step + side for size, step, side in zip(x.shape[2:], strides.values(), kernel, strict=True)]
    shape = (*node.y.shape[:2], *sides)
    taps, bias = weights_and_bias(x, weights, _bias(node))
    operands = ([shape[axis] for axis in NHWC], taps, x, bias)
    whole = w.emit("TRANSPOSE_CONV", operands, shape, NHWC, w.grid(node.y), padding=VALID, **strides)
    kept = {axis: range(start, start + node.y.shape[axis]) for axis, (start, _) in enumerate(pads, 2)}
    return sliced(whole, kept, w)


@translates("AveragePool", "MaxPool")
def pool(node: Node, w: Writer) -> Value:
    """Copies of the edge never change a maximum, as zeros could."""
    averages = node.op == "AveragePool"
    if len(node.outputs) > 1 or max(node.attr("dilations", [1])) > 1 or (averages and any(node.attr("pads", []))):
        raise Declined("it is dilated, gives indices or averages over padding")
    kernel = tuple(node.attr("kernel_shape"))
    x, padding = _windowed(node, kernel, "edge", w)
    options = _strides(node) | {"padding": padding, "filterHeight": kernel[0], "filterWidth": kernel[1]}
    return w.emit("AVERAGE_POOL_2D" if averages else "MAX_POOL_2D", [x], node.y.shape, NHWC, None, **options)


@translates("Resize")
def resize(node: Node, w: Writer) -> Value:
    mode, coordinates = node.attr("mode"), node.attr("coordinate_transformation_mode")
    if mode == "nearest" and coordinates == "asymmetric" and node.attr("nearest_mode") == "floor":
        op = "RESIZE_NEAREST_NEIGHBOR"
    elif mode == "linear" and coordinates in ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"):
        op = "RESIZE_BILINEAR"
    else:
        raise Declined(f"its mode is {mode}, with {coordinates} coordinates")
    options = {"alignCorners": coordinates == "align_corners", "halfPixelCenters": "half_pixel" in coordinates}
    return w.emit(op, [_image(node, w), node.y.shape[2:]], node.y.shape, NHWC, None, **options)
