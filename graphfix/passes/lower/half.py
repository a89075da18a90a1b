"""Computes at another scale what would overflow or vanish in half precision.

Each rule leaves its result as z * scale, with z in range and the scale a power of two. The next node's rule reads z, so
the scale travels on until a logarithm, a quotient or a normalization takes it up.
"""

import math
from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Declined, Node, Outcome, Tensor, bounds, rule
from graphfix.families import MOVEMENT_OPS

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_FAINT = 2.0**-10
# Where a peak is put. Small values need all the room below it, and large ones may grow past the samples'.
_RAISED_PEAK, _LOWERED_PEAK = 2.0**14, 2.0**12
_LARGEST_FACTOR = 2.0**14

_HOMOGENEOUS_OPS = MOVEMENT_OPS | {
    *("Abs", "Add", "Clip", "CumSum", "LeakyRelu", "Max", "Mean", "Min", "Neg", "Relu", "Resize", "Sub", "Sum"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "TopK"),
    *("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}


@rule("Mul", "Div", fixes="form")
def scale_in_steps(node: Node, op: Builder) -> Outcome:
    """x * (a * b) is x * a * b, with factors that half precision holds, so that 0 * -1e9 is not 0 * -Inf."""
    x, factor = sorted(node.inputs, key=lambda x: x.constant) if node.op == "Mul" else node.inputs
    if not factor.constant or factor.size != 1 or not 0 < abs(factor.values.item()) < math.inf:
        return None
    if _SMALLEST_NORMAL <= abs(factor.values.item()) <= _LARGEST:
        return None
    step = _LARGEST_FACTOR if abs(factor.values.item()) > 1 else 1 / _LARGEST_FACTOR
    partial = op.emit(node.op, [x, factor.values / step])[0]
    return op.keep(op.emit(node.op, [partial, step])[0])


@rule("Mul", "Pow", "Sqrt", fixes="range")
def scale_through_power(node: Node, op: Builder) -> Outcome:
    """(s * z)^p is s^p * z^p."""
    power = _power_of(node)
    if power is None:
        return None
    scale, wanted = _as_scaled(op, node.x)[1], _wanted_scale(op, node.y)
    if power > 0 and wanted != 1:
        needed = _power_of_two(wanted ** (1 / power))
        scale = max(needed, _fitting_scale(op, node.x) if scale == 1 else scale)
    if scale == 1:
        return None
    z = _at_scale(op, node.x, scale)
    return _scaled(op, op.like(node, [z if x is node.x else x for x in node.inputs])[0], scale**power)


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", "Mul", fixes="range")
def scale_through_product(node: Node, op: Builder) -> Outcome:
    """(s * a)(t * b) + bias is s * t * (ab + bias / (s * t))."""
    a, b, bias = node.x, node.inputs[1], node.input(2)
    first, second, wanted = _as_scaled(op, a)[1], _as_scaled(op, b)[1], _wanted_scale(op, node.y)
    if first != 1:
        second = wanted / first
    elif second != 1:
        first = wanted / second
    elif wanted != 1 or not all(_FAINT <= _peak(op, x) <= _LARGEST for x in (a, b)):
        first = _power_of_two(math.sqrt(wanted * _peak(op, a) / _peak(op, b)))  # both get about the same peak
        second = wanted / first
    else:
        return None
    operands = [_at_scale(op, a, first), _at_scale(op, b, second), bias and _at_scale(op, bias, wanted)]
    return _scaled(op, op.like(node, operands)[0], wanted)


@rule("Div", fixes="range")
def scale_through_quotient(node: Node, op: Builder) -> Outcome:
    """(s * a) / (t * b) is s / t * (a / b)."""
    (_, above), (divisor, below) = (_as_scaled(op, x) for x in node.inputs)
    if above == below == _wanted_scale(op, node.y) == 1:
        return None
    above = max(above, _fitting_scale(op, node.y) * below)
    return _scaled(op, op.Div(_at_scale(op, node.x, above), divisor), above / below)


@rule(*_HOMOGENEOUS_OPS, fixes="range")
def scale_through_homogeneous(node: Node, op: Builder) -> Outcome:
    """f(s * a, s * b) is s * f(a, b) for sums, extremes and moves, and just f(a, b) for comparisons."""
    if node.attr("reduction") == "mul":
        return None
    data = _data_operands(node)
    scales = [scale for x in data if (scale := _as_scaled(op, x)[1]) != 1]
    wanted = _wanted_scale(op, node.y)
    if not scales and wanted == 1:
        return None
    scale = max([wanted, *scales, *(_fitting_scale(op, x) for x in data if not x.constant)])
    results = op.like(node, [_at_scale(op, x, scale) if x in data else x for x in node.inputs])
    return [_scaled(op, z, scale) if z.dtype.kind == "f" else z for z in results]


@rule("BatchNormalization", fixes="range")
def scale_through_batch_norm(node: Node, op: Builder) -> Outcome:
    """norm(s * z, gain, bias, mean) is t * norm(z, gain * s / t, bias / t, mean / s)."""
    (z, scale), wanted = _as_scaled(op, node.x), _wanted_scale(op, node.y)
    if scale == wanted == 1 or node.attr("training_mode"):
        return None
    gain, bias, mean, variance = node.inputs[1:]
    parameters = [op.Mul(gain, scale / wanted), op.Div(bias, wanted), op.Div(mean, scale), variance]
    return _scaled(op, op.like(node, [z, *parameters])[0], wanted)


@rule("Log", fixes="range")
def scale_into_logarithm(node: Node, op: Builder) -> Outcome:
    """log(s * z) is log(z) + log(s). A floor under z, which may now vanish, is put under the logarithm too."""
    z, scale = _as_scaled(op, node.x)
    if scale == 1:
        return None
    logarithm, floor = op.Add(op.Log(z), math.log(scale)), bounds(z)[0]
    return op.Clip(logarithm, math.log(floor * scale)) if 0 < floor < _SMALLEST_NORMAL else logarithm


@rule("InstanceNormalization", "LayerNormalization", "LpNormalization", fixes="range")
def scale_into_normalization(node: Node, op: Builder) -> Outcome:
    """norm(s * z, epsilon) is norm(z, epsilon / s^2)."""
    z, scale = _as_scaled(op, node.x)
    if scale == 1:
        return None
    attrs = {} if node.op == "LpNormalization" else {"epsilon": node.attr("epsilon") / scale**2}
    return op.like(node, [z, *node.inputs[1:]], **attrs)[0]


def _power_of(node: Node) -> float | None:
    if node.op == "Sqrt":
        return 0.5
    other = node.inputs[1]
    if node.op == "Mul":
        return 2 if other is node.x else None
    return float(other.values.item()) if other.constant and other.size == 1 else None


def _data_operands(node: Node) -> Sequence[Tensor]:
    """Resize's other floats are coordinates."""
    return [x for x in node.inputs[: 1 if node.op == "Resize" else None] if x.name and x.dtype.kind == "f"]


def _as_scaled(op: Builder, x: Tensor) -> tuple[Tensor, float]:
    """z and the scale, if a rule of this file has left x so, and else x and 1."""
    if x.producer and x.producer.op == "Mul" and x.producer.kept:
        z, scale = x.producer.inputs
        if scale.constant and not scale.rank and scale.values > 0:
            return z, float(scale.values)
    if not x.constant and _peak(op, x) > _LARGEST:
        raise Declined(f"{x.name!r} is out of range already")
    return x, 1


def _scaled(op: Builder, z: Tensor, scale: float) -> Tensor:
    return z if scale == 1 else op.keep(op.Mul(z, scale))


def _at_scale(op: Builder, x: Tensor, scale: float) -> Tensor:
    """The z for which x is z * scale."""
    z, present = _as_scaled(op, x)
    return z if present == scale else op.Mul(z, present / scale)


def _wanted_scale(op: Builder, y: Tensor) -> float:
    if y.dtype.kind != "f":
        return 1
    found = op.statistics(y)
    if found.maximum <= _LARGEST < -found.minimum:
        raise Declined("it holds a mask, beside which the other values would vanish")
    vanishes = found.peak > 0 and (found.peak < _FAINT or 0 <= found.minimum < _SMALLEST_NORMAL)
    if found.peak > _LARGEST or (vanishes and any(op.target.refuses(reader, "range") for reader in y.consumers)):
        return _fitting_scale(op, y)
    return 1


def _fitting_scale(op: Builder, x: Tensor) -> float:
    """The least power of 4 at which x stays in range, with room to spare. The root of one is exact too."""
    peak = _peak(op, x)
    return _power_of_two(math.sqrt(peak / (_LOWERED_PEAK if peak > _LARGEST else _RAISED_PEAK))) ** 2


def _peak(op: Builder, x: Tensor) -> float:
    """Zeros are in range at any scale, so they count as ones."""
    return float(op.statistics(x).peak) or 1


def _power_of_two(least: float) -> float:
    return float(2.0 ** math.ceil(math.log2(least)))
