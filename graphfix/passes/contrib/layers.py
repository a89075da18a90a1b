"""Takes onnxruntime's fused convolutions, products and activations apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor
from graphfix.families import UNARY_OPS

from ..helpers.contrib import contrib_rule, microsoft, plus
from ..helpers.movement import along, to_position

_STANDARD_TWINS = ("DequantizeLinear", "GatherND", "GridSample", "QuantizeLinear", "Trilu")


@contrib_rule(*microsoft("FusedConv"))
def unfuse_conv(node: Node, op: Builder, x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> Outcome:
    """fusedconv(x, w, b, z) is activation(conv(x, w, b) + z)."""
    y = plus(op, op.Conv(x, w, bias, **_without_activation(node)), residual)
    parameters = node.attr("activation_params", [])
    if node.attr("activation") == "Clip":
        return op.Clip(y, *parameters)
    return _activated(op, y, node.attr("activation"), dict(zip(("alpha", "beta"), parameters, strict=False)))


@contrib_rule(*microsoft("FusedGemm"))
def unfuse_gemm(node: Node, op: Builder, a: Tensor, b: Tensor, c: Tensor | None) -> Outcome:
    """fusedgemm(a, b, c) is activation(gemm(a, b, c))."""
    prefix = "activation_"
    parameters = {name.removeprefix(prefix): value for name, value in node.attrs.items() if name.startswith(prefix)}
    return _activated(op, op.Gemm(a, b, c, **_without_activation(node)), node.attr("activation"), parameters)


@contrib_rule(*microsoft("FusedMatMul", "TransposeMatMul"))
def unfuse_matmul(node: Node, op: Builder, a: Tensor, b: Tensor) -> Outcome:
    """fusedmatmul(a, b) is alpha * transposed(a) @ transposed(b)."""

    def transposed(x: Tensor, side: str) -> Tensor:
        perm = list(range(x.rank))
        if node.attr(f"transBatch{side}"):
            perm = to_position(x.rank, 0, x.rank - 2)
        if node.attr(f"trans{side}"):
            perm[-2:] = perm[-2:][::-1]
        return op.transpose(x, perm)

    product, alpha = op.MatMul(transposed(a, "A"), transposed(b, "B")), node.attr("alpha", 1)
    return product if alpha == 1 else op.Mul(product, alpha)


@contrib_rule(*microsoft("BiasGelu", "FastGelu", "Gelu"))
def unfuse_gelu(node: Node, op: Builder, x: Tensor, bias: Tensor | None) -> Outcome:
    """biasgelu(x, b) is gelu(x + b), and fastgelu(x, b) is its tanh approximation."""
    return op.Gelu(plus(op, x, bias), approximate="tanh" if node.op == "FastGelu" else None)


@contrib_rule(*microsoft("QuickGelu"))
def quick_gelu_by_sigmoid(node: Node, op: Builder, x: Tensor) -> Outcome:
    """quickgelu(x) is x * sigmoid(alpha * x)."""
    alpha = node.attr("alpha", 1.702)
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


@contrib_rule("Affine", "ImageScaler", "Scale")
def scaler_by_arithmetic(node: Node, op: Builder, x: Tensor) -> Outcome:
    """imagescaler(x) is x * scale + bias, as are its kin among the operators that ONNX withdrew."""
    scaled = op.Mul(x, node.attr("scale", node.attr("alpha", 1)))
    if node.op == "ImageScaler":
        return op.Add(scaled, along(node.attr("bias", [0]), 1, x.rank))
    return op.Add(scaled, node.attr("beta", 0))


@contrib_rule("ParametricSoftplus", "ScaledTanh")
def scaled_activation_by_products(node: Node, op: Builder, x: Tensor) -> Outcome:
    """scaledtanh(x) is alpha * tanh(beta * x), and likewise for softplus."""
    return _activated(op, x, node.op, node.attrs)


@contrib_rule("Crop")
def crop_by_slice(node: Node, op: Builder, x: Tensor) -> Outcome:
    """crop(x) is x[..., top:top + height, left:left + width]."""
    left, top = node.attr("border")[:2]
    height, width = node.y.shape[2:]
    return op.slice(x, {2: range(top, top + height), 3: range(left, left + width)})


@contrib_rule(*microsoft(*_STANDARD_TWINS))
def standard_twin(node: Node, op: Builder, x: Tensor, first: Tensor | None, second: Tensor | None) -> Outcome:
    """com.microsoft.f(x) is f(x), for the operators that ONNX has since taken over."""
    attrs = dict(node.attrs)
    if node.op == "GridSample":
        attrs["mode"] = node.attr("mode", "bilinear").removeprefix("bi")
    if node.op == "GatherND" and first is not None:
        first = op.cast(first, np.int64)
    return op.emit(node.op, [x, first, second], attrs)


def _without_activation(node: Node) -> dict[str, Any]:
    return {name: value for name, value in node.attrs.items() if not name.startswith("activation")}


def _activated(op: Builder, x: Tensor, name: str | None, parameters: Mapping[str, float]) -> Tensor:
    if not name:
        return x
    if name in ("ParametricSoftplus", "ScaledTanh"):
        function = op.Tanh if name == "ScaledTanh" else op.Softplus
        return op.Mul(function(op.Mul(x, parameters["beta"])), parameters["alpha"])
    if name not in UNARY_OPS:
        raise Declined(f"ONNX has no activation {name!r}")
    return op.emit(name, [x], {} if name == "HardSwish" else parameters)[0]
