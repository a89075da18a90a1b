"""Writes powers, rounding, trigonometry and many-operand arithmetic with basic operators."""

import math
from functools import reduce

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, bounds, rule

from ..helpers.placement import first_taken
from ..helpers.precision import whole_in_float32
from ..helpers.readers import ROUNDING_FOLLOWS, is_rounded_later
from ..helpers.stable import log1p, widened

_LARGEST_MULTIPLIED_POWER = 16


@rule("Sum", "Mean", "Max", "Min")
def one_pair_at_a_time(node: Node, op: Builder) -> Outcome:
    """sum(a, b, c) is (a + b) + c, and likewise for mean, max and min."""
    if node.op in ("Max", "Min"):
        return reduce(getattr(op, node.op), node.inputs) if len(node.inputs) > 2 else None
    if node.op == "Sum" and len(node.inputs) <= 2:
        return reduce(op.Add, node.inputs)
    total = reduce(op.Add, [widened(op, x) for x in node.inputs])
    return op.cast(op.Mul(total, 1 / len(node.inputs)) if node.op == "Mean" else total, node.y.dtype)


@rule("Max", "Min")
def extreme_by_where(node: Node, op: Builder) -> Outcome:
    """max(a, b) is where(a > b, a, b), for integers, which Max and Min lack in older opsets."""
    if node.x.dtype.kind not in "iu" or len(node.inputs) != 2:
        return None
    a, b = node.inputs
    return op.Where(op.Greater(a, b) if node.op == "Max" else op.Less(a, b), a, b)


@rule("Pow")
def power_by_products(node: Node, op: Builder) -> Outcome:
    """x^2.5 is x * x * sqrt(x), and likewise for other whole and half exponents."""
    x, exponent = node.inputs
    if not exponent.constant or not exponent.size or x.shape != node.y.shape:
        return None
    power = float(exponent.values.flat[0])
    whole, half = divmod(abs(power), 1)
    if not exponent.is_all(power) or power == 0 or half not in (0, 0.5) or whole > _LARGEST_MULTIPLIED_POWER:
        return None
    if x.dtype.kind in "iu" and (half or power < 0):
        return None
    if power < -1:  # the product may overflow half precision although its reciprocal fits
        x = widened(op, x)
    factors = [op.Sqrt(x)] if half else []
    square = x
    for bit in reversed(f"{int(whole):b}"):
        if bit == "1":
            factors.append(square)
        square = op.Mul(square, square)
    product = reduce(op.Mul, factors)
    if half and whole % 2 == 0:  # the root of -0 is -0, and its power is +0
        product = op.Abs(product)
    return op.cast(op.Div(1, product), node.y.dtype) if power < 0 else product


@rule("Pow")
def power_by_exp(node: Node, op: Builder) -> Outcome:
    """b^x is exp(x * log(b)), for a positive constant b."""
    base, exponent = node.inputs
    if base.dtype.kind != "f" or not base.constant or not (np.isfinite(base.values) & (base.values > 0)).all():
        return None
    if is_rounded_later(node.y):
        return ROUNDING_FOLLOWS
    base = widened(op, base)
    return op.cast(op.Exp(op.Mul(op.cast(exponent, base.dtype), np.log(base.values))), node.y.dtype)


@rule("Pow", fixes="form")
def power_of_computed_base(node: Node, op: Builder) -> Outcome:
    """b^x is min(max(x, b), b)^x, for a target that takes no constant base.

    It costs more than exp(x * log(b)), but it is exact, which a Floor or an integer Cast after it needs.
    """
    base, exponent = node.inputs
    if not base.constant or base.dtype != exponent.dtype or base.dtype.kind != "f" or exponent.shape != node.y.shape:
        return None
    return first_taken(op, [base], lambda b: op.Pow(op.Min(op.Max(exponent, b), b), exponent))


@rule("Pow")
def power_in_one_type(node: Node, op: Builder) -> Outcome:
    """x^n is x^float(n)."""
    base, exponent = node.inputs
    if base.dtype.kind != "f" or exponent.dtype == base.dtype:
        return None
    if exponent.dtype.kind in "iu" and bounds(base)[0] < 0 and not whole_in_float32(exponent):
        return "the base may be negative, and past 2^24 a float cannot tell an odd exponent from an even one"
    return op.Pow(base, op.cast(exponent, base.dtype))


@rule("Round")
def round_by_floor(node: Node, op: Builder) -> Outcome:
    """round(x) is floor(x), plus 1 if the rest is above one half, or is one half above an odd floor."""
    x = node.x
    floor = op.Floor(x)
    rest = op.Sub(x, floor)
    odd = op.Sub(floor, op.Mul(op.Floor(op.Mul(floor, 0.5)), 2))
    return op.Add(floor, op.Where(op.Equal(rest, 0.5), odd, op.cast(op.Greater(rest, 0.5), x.dtype)))


@rule("Cos")
def cos_by_sin(node: Node, op: Builder) -> Outcome:
    """cos(x) is 1 - 2 sin(x / 2)^2.

    Adding π/2 to a large angle would round it.
    """
    half = op.Sin(op.Mul(node.x, 0.5))
    return op.Sub(1, op.Mul(op.Mul(half, half), 2))


@rule("Tan")
def tan_by_sin(node: Node, op: Builder) -> Outcome:
    """tan(x) is sin(x) / cos(x)."""
    return op.Div(op.Sin(node.x), op.Cos(node.x))


@rule("Sinh", "Cosh")
def hyperbolic_by_exp(node: Node, op: Builder) -> Outcome:
    """cosh(x) is exp(x - log 2) + exp(-x - log 2), and sinh(x) is tanh(x) * cosh(x).

    Halving in the exponent puts off the overflow, and tanh keeps the precision near zero.
    """
    cosh = op.Add(*(op.Exp(op.Sub(x, math.log(2))) for x in (node.x, op.Neg(node.x))))
    if node.op == "Sinh":
        return op.Mul(op.Tanh(node.x), cosh)
    return op.Max(cosh, 1)  # rounded below 1, it would give NaN in an Acosh or in sqrt(cosh - 1)


@rule("Asinh", "Acosh", "Atanh")
def inverse_hyperbolic_by_log(node: Node, op: Builder) -> Outcome:
    """asinh(x) is log(x + sqrt(x^2 + 1)), acosh(x) is log(x + sqrt(x^2 - 1)), atanh(x) is log((1 + x) / (1 - x)) / 2.

    Each is rearranged so that it neither overflows nor cancels near zero.
    """
    if node.op == "Acosh":
        above, below = (op.Sqrt(op.Mul(op.Add(node.x, offset), 0.5)) for offset in (1, -1))
        return op.Mul(op.Log(op.Add(above, below)), 2)
    x = widened(op, node.x)
    if node.op == "Atanh":
        y = op.Mul(op.Sub(log1p(op, x), log1p(op, op.Neg(x))), 0.5)
    else:
        unit, scale = _unit_and_scale(op, x)
        ratio = op.Div(op.Abs(unit), scale)
        excess = op.Mul(ratio, _half_angle(op, ratio))  # sqrt(ratio^2 + 1) - 1
        y = op.Mul(op.Sign(x), op.Add(op.Log(scale), log1p(op, op.Add(op.Abs(unit), excess))))
    return op.cast(y, node.y.dtype)


@rule("Atan", "Asin", "Acos")
def inverse_trigonometry_by_series(node: Node, op: Builder) -> Outcome:
    """atan(x) is 2 atan(x / (1 + sqrt(1 + x^2))), and x - x^3/3 + ... once x is small.

    Asin and Acos are arctangents too.
    """
    x = node.x
    if node.op == "Atan":
        unit, scale = _unit_and_scale(op, x)
        adjacent = op.Div(1, scale)
        hypotenuse = op.Sqrt(op.Add(op.Mul(unit, unit), op.Mul(adjacent, adjacent)))
        return op.Mul(_small_arctangent(op, op.Div(unit, op.Add(hypotenuse, adjacent))), 2)
    below, above = op.Sub(1, x), op.Add(x, 1)
    if node.op == "Asin":
        return op.Mul(_small_arctangent(op, op.Div(x, op.Add(op.Sqrt(op.Mul(below, above)), 1))), 2)
    return op.Mul(_small_arctangent(op, op.Div(op.Sqrt(below), op.Add(op.Sqrt(above), math.sqrt(2)))), 4)


@rule("Expm1", "Log1p")
def offset_by_one(node: Node, op: Builder) -> Outcome:
    """expm1(x) is tanh(x / 2) * (exp(x) + 1), and log1p(x) is log(1 + x), or x / sqrt(1 + x) near zero."""
    x = node.x
    if node.op == "Log1p":
        return log1p(op, x)
    return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))


@rule("Mod")
def remainder_by_division(node: Node, op: Builder) -> Outcome:
    """a mod b is a - (a / b) * b, plus b where the signs differ.

    The division is for integers only, since a rounded quotient could land on the wrong side of a whole number.
    """
    a, b = node.inputs
    if a.dtype.kind in "iu":
        truncated = op.Sub(a, op.Mul(op.Div(a, b), b))
    elif node.attr("fmod"):
        return None
    else:
        truncated = op.Mod(a, b, fmod=1)
    if node.attr("fmod") or (bounds(a)[0] >= 0 and bounds(b)[0] >= 0):
        return truncated
    opposed = op.Or(op.And(op.Less(truncated, 0), op.Greater(b, 0)), op.And(op.Greater(truncated, 0), op.Less(b, 0)))
    return op.Where(opposed, op.Add(truncated, b), truncated)


@rule("Add", "Sub", "Mul", "Div", "Abs", "Neg", "CumSum", "ReduceSum", "ReduceMax", "ReduceMin", fixes="opset")
def widen_small_integers(node: Node, op: Builder) -> Outcome:
    """f(x) is int8(f(int32(x))), as the Cast wraps around just as the narrow operator does."""
    dtype = node.x.dtype
    if dtype.kind not in "iu" or dtype.itemsize >= 4 or not node.x.size:
        return None
    return op.cast(op.like(node, [op.cast(x, np.int32) if x.dtype == dtype else x for x in node.inputs])[0], dtype)


def _unit_and_scale(op: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors of x: one within ±1, whose square cannot overflow, and one of at least 1."""
    return op.Clip(x, -1, 1), op.Max(op.Abs(x), 1)


def _half_angle(op: Builder, x: Tensor) -> Tensor:
    """tan(a / 2) from tan(a)."""
    return op.Div(x, op.Add(op.Sqrt(op.Add(op.Mul(x, x), 1)), 1))


def _small_arctangent(op: Builder, x: Tensor) -> Tensor:
    """For |x| <= 1. At a quarter of the angle, five terms of the series are exact to float32."""
    x = _half_angle(op, _half_angle(op, x))
    square = op.Mul(x, x)
    series = op.scalar(4 / 9, like=x)
    for coefficient in (-4 / 7, 4 / 5, -4 / 3, 4):
        series = op.Add(op.Mul(square, series), coefficient)
    return op.Mul(x, series)
