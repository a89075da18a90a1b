"""Writes powers, rounding, trigonometry and many-operand arithmetic with basic operators."""

import math
from functools import reduce

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, bounds, rule

_LARGEST_MULTIPLIED_POWER = 16


@rule("Sum", "Mean", "Max", "Min")
def one_pair_at_a_time(node: Node, op: Builder) -> Outcome:
    if node.op in ("Max", "Min"):
        return reduce(getattr(op, node.op), node.inputs) if len(node.inputs) > 2 else None
    total = reduce(op.Add, node.inputs)
    return op.Div(total, len(node.inputs)) if node.op == "Mean" else total


@rule("Max", "Min")
def extreme_by_where(node: Node, op: Builder) -> Outcome:
    """Older opsets have neither for integers."""
    a, b = node.inputs
    return op.Where(op.Greater(a, b) if node.op == "Max" else op.Less(a, b), a, b) if a.dtype.kind in "iu" else None


@rule("Pow")
def power_by_products(node: Node, op: Builder) -> Outcome:
    """Whole and half exponents."""
    x, exponent = node.inputs
    if not exponent.constant or not exponent.is_all(power := float(exponent.values.flat[0])) or x.shape != node.y.shape:
        return None
    whole, half = divmod(abs(power), 1)
    if (
        not power
        or half not in (0, 0.5)
        or whole > _LARGEST_MULTIPLIED_POWER
        or (x.dtype.kind != "f" and (half or power < 0))
    ):
        return None
    factors, square = [op.Abs(op.Sqrt(x))] * bool(half), x  # the root of -0 is -0, and its power is +0
    for bit in reversed(f"{int(whole):b}"):
        factors += [square] * int(bit)
        square = op.Mul(square, square)
    product = reduce(op.Mul, factors)
    return op.Div(1, product) if power < 0 else product


@rule("Pow")
def power_by_exp(node: Node, op: Builder) -> Outcome:
    """A positive constant base. Any other exponent is at least given the base's type."""
    base, exponent = node.inputs
    if base.dtype.kind != "f":
        return None
    if base.constant and (base.values > 0).all():
        return op.Exp(op.Mul(op.cast(exponent, base.dtype), np.log(base.values)))
    return op.Pow(base, op.cast(exponent, base.dtype)) if exponent.dtype != base.dtype else None


@rule("Round")
def round_by_floor(node: Node, op: Builder) -> Outcome:
    """Halves go to the even neighbour: above an odd floor, the threshold is the float just below one half."""
    x = node.x
    floor = op.Floor(x)
    odd = op.Sub(floor, op.Mul(op.Floor(op.Mul(floor, 0.5)), 2))
    threshold = op.Sub(0.5, op.Mul(odd, np.finfo(x.dtype).epsneg / 2))
    return op.Add(floor, op.cast(op.Greater(op.Sub(x, floor), threshold), x.dtype))


@rule("Cos")
def cos_by_sin(node: Node, op: Builder) -> Outcome:
    """1 - 2 sin²(x/2), since adding π/2 to a large angle would round it."""
    half = op.Sin(op.Mul(node.x, 0.5))
    return op.Sub(1, op.Mul(op.Mul(half, half), 2))


@rule("Tan")
def tan_by_sin(node: Node, op: Builder) -> Outcome:
    return op.Div(op.Sin(node.x), op.Cos(node.x))


@rule("Sinh", "Cosh")
def hyperbolic_by_exp(node: Node, op: Builder) -> Outcome:
    cosh = op.Add(*(op.Exp(op.Sub(x, math.log(2))) for x in (node.x, op.Neg(node.x))))
    return cosh if node.op == "Cosh" else op.Mul(op.Tanh(node.x), cosh)


@rule("Asinh", "Acosh", "Atanh")
def inverse_hyperbolic_by_log(node: Node, op: Builder) -> Outcome:
    x = node.x
    if node.op == "Atanh":
        return op.Mul(op.Log(op.Div(op.Add(x, 1), op.Sub(1, x))), 0.5)
    if node.op == "Acosh":
        return op.Log(op.Add(x, op.Mul(op.Sqrt(op.Add(x, 1)), op.Sqrt(op.Sub(x, 1)))))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), op.Sqrt(op.Add(op.Mul(x, x), 1)))))


@rule("Atan", "Asin", "Acos")
def inverse_trigonometry_by_series(node: Node, op: Builder) -> Outcome:
    """The angle is halved until five terms of the arctangent's series are exact to float32."""
    x = node.x
    if node.op == "Atan":
        x = op.Clip(x, -1e9, 1e9)
        return op.Mul(_small_arctangent(op, op.Div(x, op.Add(op.Sqrt(op.Add(op.Mul(x, x), 1)), 1))), 2)
    below, above = op.Sub(1, x), op.Add(x, 1)
    if node.op == "Asin":
        return op.Mul(_small_arctangent(op, op.Div(x, op.Add(op.Sqrt(op.Mul(below, above)), 1))), 2)
    return op.Mul(_small_arctangent(op, op.Div(op.Sqrt(below), op.Add(op.Sqrt(above), math.sqrt(2)))), 4)


@rule("Expm1", "Log1p")
def offset_by_one(node: Node, op: Builder) -> Outcome:
    """In forms that keep their precision near zero, which is what these operators are for."""
    x = node.x
    if node.op == "Expm1":
        return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))
    series = op.Mul(x, op.Add(op.Mul(x, op.Sub(op.Div(x, 3), 0.5)), 1))
    return op.Where(op.Less(op.Abs(x), 0.01), series, op.Log(op.Add(x, 1)))


@rule("Mod")
def remainder_by_division(node: Node, op: Builder) -> Outcome:
    """Integers only: for floats, the rounded quotient could land on the wrong side."""
    a, b = node.inputs
    if a.dtype.kind == "f":
        if node.attr("fmod"):
            return None
        truncated = op.Mod(a, b, fmod=1)
    else:
        truncated = op.Sub(a, op.Mul(op.Div(a, b), b))
    if node.attr("fmod") or (bounds(a)[0] >= 0 and bounds(b)[0] >= 0):
        return truncated
    opposed = op.Or(op.And(op.Less(truncated, 0), op.Greater(b, 0)), op.And(op.Greater(truncated, 0), op.Less(b, 0)))
    return op.Where(opposed, op.Add(truncated, b), truncated)


@rule("Add", "Sub", "Mul", "Div", "Abs", "Neg", "CumSum", "ReduceSum", "ReduceMax", "ReduceMin", fixes="opset")
def widen_small_integers(node: Node, op: Builder) -> Outcome:
    """The Cast back wraps around just as the narrow operator does."""
    dtype = node.x.dtype
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return None
    return op.cast(op.like(node, [op.cast(x, np.int32) if x.dtype == dtype else x for x in node.inputs])[0], dtype)


def _small_arctangent(op: Builder, x: Tensor) -> Tensor:
    """For |x| <= 1."""
    for _ in range(2):
        x = op.Div(x, op.Add(op.Sqrt(op.Add(op.Mul(x, x), 1)), 1))
    square = op.Mul(x, x)
    series = op.scalar(4 / 9, like=x)
    for coefficient in (-4 / 7, 4 / 5, -4 / 3, 4):
        series = op.Add(op.Mul(square, series), coefficient)
    return op.Mul(x, series)
