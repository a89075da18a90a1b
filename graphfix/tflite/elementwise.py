"""Arithmetic, activations and logic. What has no uint8 kernel is computed in float32."""

from functools import reduce

import numpy as np

from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.quantize.grid import LEVELS
from graphfix.tflite.grid import Grid
from graphfix.tflite.products import biased_product
from graphfix.tflite.writer import (
    PIXELS,
    Value,
    Writer,
    clip_bounds,
    constant,
    quantized_constant,
    stored_type,
    translates,
)

# The uint8 kernels of these fix the grid of their result.
PROBABILITIES = Grid(1 / 256, 0)
_SATURATING = {"Sigmoid": ("LOGISTIC", PROBABILITIES), "Tanh": ("TANH", Grid(1 / 128, 128))}
_COMPARISONS = {"Equal": "EQUAL", "Greater": "GREATER", "Less": "LESS"}
_PLAIN = {"And": "LOGICAL_AND", "Not": "LOGICAL_NOT", "Or": "LOGICAL_OR", "Where": "SELECT_V2"} | {
    op: op.upper() for op in ("Abs", "Exp", "Floor", "Log", "Neg", "Sin", "Sqrt")
}
# LiteRT's uint8 ADD and SUB abort if the result's steps are about 2 ** 19 times finer than an operand's.
_MOST_CANCELLATION = 2**16


def suits(fixed: Grid, x: Value, y: Tensor, w: Writer) -> bool:
    """Whether a kernel's fixed grid loses at most one bit against the calibrated one."""
    return x.grid is not None and fixed.scale <= 2 * w.grid(y).scale


def _in_8_bits(node: Node, w: Writer) -> bool:
    """An operand that is already quantized draws the others along."""
    return any(w.stored(x).grid for x in node.inputs if not x.constant)


@translates("Div")
def hard_swish(node: Node, w: Writer) -> Value | None:
    """x * clip(x + 3, 0, 6) / 6 is one operator."""
    product = node.x.producer
    if not product or product.op != "Mul" or not node.inputs[1].is_all(6) or node.y.dtype.kind != "f":
        return None
    for x, gate in (product.inputs, product.inputs[::-1]):
        clip = gate.producer
        shift = clip.x.producer if clip and clip.op == "Clip" and clip_bounds(clip) == (0, 6) else None
        if shift and shift.op == "Add" and shift.x is x and shift.inputs[1].is_all(3) and x.shape == node.y.shape:
            return w.apply("HARD_SWISH", w.quantized(x), to=w.grid(node.y))
    return None


@translates("Mul", "Pow")
def square(node: Node, w: Writer) -> Value | None:
    """In float, as 8 bits would round most of a variance's terms to zero."""
    other = node.inputs[1]
    squares = other is node.x if node.op == "Mul" else other.is_all(2) and node.x.shape == node.y.shape
    return w.apply("SQUARE", w.plain(node.x)) if squares and node.y.dtype.kind == "f" else None


@translates("Add", "Mul", "Sub")
def arithmetic(node: Node, w: Writer) -> Value:
    if node.op == "Add" and (fused := biased_product(node, w)):
        return fused
    if _in_8_bits(node, w):
        operands, grid = [w.quantized(x) for x in node.inputs], w.grid(node.y)
        if node.op == "Mul" or all(x.grid and _can_be_added(x.grid, grid) for x in operands):
            return w.apply(node.op.upper(), *operands, to=grid)
    return w.apply(node.op.upper(), *map(w.plain, node.inputs))


def _can_be_added(operand: Grid, result: Grid) -> bool:
    """Not if all of it falls within one step of the result, as attention's scores do beside a mask."""
    return result.scale / LEVELS < operand.scale < result.scale * _MOST_CANCELLATION


@translates("Div")
def divide(node: Node, w: Writer) -> Value:
    divisor = node.inputs[1]
    if divisor.constant and divisor.values.all() and node.y.dtype.kind == "f" and _in_8_bits(node, w):
        return w.apply("MUL", w.quantized(node.x), quantized_constant(1 / divisor.values), to=w.grid(node.y))
    return w.apply("DIV", *map(w.plain, node.inputs))


@translates("Pow")
def power(node: Node, w: Writer) -> Value:
    base, exponent = node.inputs
    return w.apply("POW", w.plain(base), converted(w.plain(exponent), stored_type(base.dtype), w))


@translates("Mod")
def remainder(node: Node, w: Writer) -> Value:
    """a - b * floor(a / b). With fmod, b first takes the sign of a."""
    a, b = map(w.plain, node.inputs)
    if node.attr("fmod"):
        b = w.apply("MUL", w.apply("MUL", b, _sign(b, w)), _sign(a, w, at_zero=1))
    return w.apply("SUB", a, w.apply("MUL", b, w.apply("FLOOR_DIV", a, b)))


@translates("Max", "Min")
def extreme(node: Node, w: Writer) -> Value:
    """The uint8 kernels want one grid for all. What the result's grid cuts off an operand could not have won."""
    grid = w.grid(node.y) if _in_8_bits(node, w) else None
    op = "MAXIMUM" if node.op == "Max" else "MINIMUM"
    return reduce(lambda a, b: w.apply(op, a, b), (w.on_grid(w.stored(x), grid) for x in node.inputs))


@translates("Clip", "Relu")
def clip(node: Node, w: Writer) -> Value:
    """A grid that ends at the bounds does the clipping."""
    low, high = clip_bounds(node)
    if node.y.dtype.kind == "f" and w.grid(node.y).within(low, high):
        return w.on_grid(w.stored(node.x), w.grid(node.y))
    x = w.plain(node.x)
    if low > -np.inf:
        x = w.apply("MAXIMUM", x, low)
    return w.apply("MINIMUM", x, high) if high < np.inf else x


@translates("HardSigmoid")
def hard_sigmoid(node: Node, w: Writer) -> Value:
    """clip(αx, -β, 1 - β) + β"""
    alpha, beta = node.attr("alpha"), node.attr("beta")
    if not 0 <= beta <= 1:
        line = w.apply("ADD", w.apply("MUL", w.plain(node.x), alpha), beta)
        return w.apply("MINIMUM", w.apply("MAXIMUM", line, 0), 1)
    clipped = w.apply("MUL", w.quantized(node.x), quantized_constant(alpha), to=Grid.covering(-beta, 1 - beta))
    return w.apply("ADD", clipped, quantized_constant(beta), to=Grid.covering(0, 1))


@translates(*_SATURATING)
def saturating(node: Node, w: Writer) -> Value:
    op, grid = _SATURATING[node.op]
    if suits(grid, w.stored(node.x), node.y, w):
        return w.apply(op, w.stored(node.x), to=grid)
    return w.apply(op, w.plain(node.x))


@translates("LeakyRelu")
def leaky_relu(node: Node, w: Writer) -> Value:
    return w.apply("LEAKY_RELU", w.quantized(node.x), to=w.grid(node.y), alpha=node.attr("alpha"))


@translates("Elu")
def elu(node: Node, w: Writer) -> Value:
    """TFLite's has no α: max(x, 0) + α elu(min(x, 0))."""
    x, alpha = w.plain(node.x), node.attr("alpha")
    if alpha == 1:
        return w.apply("ELU", x)
    return w.apply("ADD", w.apply("MAXIMUM", x, 0), w.apply("MUL", w.apply("ELU", w.apply("MINIMUM", x, 0)), alpha))


@translates("Erf")
def erf(node: Node, w: Writer) -> Value:
    """tanh(x (a + b x²)) is within 4e-4 of it, a twentieth of one step of 8 bits."""
    x, a = w.plain(node.x), 2 / np.sqrt(np.pi)
    slope = w.apply("ADD", w.apply("MUL", w.apply("SQUARE", x), a * 2 * 0.044715), a)
    return w.apply("TANH", w.apply("MUL", x, slope))


@translates("Softplus")
def softplus(node: Node, w: Writer) -> Value:
    """max(x, 0) - log(sigmoid(|x|)), which cannot overflow."""
    x = w.plain(node.x)
    return w.apply("SUB", w.apply("MAXIMUM", x, 0), w.apply("LOG", w.apply("LOGISTIC", w.apply("ABS", x))))


@translates("Softsign")
def softsign(node: Node, w: Writer) -> Value:
    x = w.plain(node.x)
    return w.apply("DIV", x, w.apply("ADD", w.apply("ABS", x), 1))


@translates("Ceil")
def ceil(node: Node, w: Writer) -> Value:
    return w.apply("NEG", w.apply("FLOOR", w.apply("NEG", w.plain(node.x))))


@translates("Sign")
def sign(node: Node, w: Writer) -> Value:
    return _sign(w.plain(node.x), w)


def _sign(x: Value, w: Writer, at_zero: int = 0) -> Value:
    minus, zero, plus = (constant(np.array(number, x.buffer.dtype)) for number in (-1, at_zero, 1))
    unless_negative = w.apply("SELECT_V2", w.apply("GREATER", x, 0, to="bool"), plus, zero)
    return w.apply("SELECT_V2", w.apply("LESS", x, 0, to="bool"), minus, unless_negative)


@translates(*_COMPARISONS)
def compare(node: Node, w: Writer) -> Value:
    return w.apply(_COMPARISONS[node.op], *map(w.plain, node.inputs), to="bool")


@translates(*_PLAIN)
def plain(node: Node, w: Writer) -> Value:
    return w.apply(_PLAIN[node.op], *map(w.plain, node.inputs))


@translates("Cast")
def cast(node: Node, w: Writer) -> Value:
    before, after = node.x.dtype.kind, node.y.dtype.kind
    if before == after or (before, after) == ("u", "f"):
        return w.stored(node.x)  # raw pixels are already a quantized float tensor
    if after == "u":
        return w.on_grid(w.apply("FLOOR", converted(w.plain(node.x), "float32", w)), PIXELS)
    return converted(w.plain(node.x), stored_type(node.y.dtype), w)


def converted(x: Value, dtype: str, w: Writer) -> Value:
    if x.buffer.dtype == dtype:
        return x
    if x.buffer.constant is not None:
        return Value(constant(x.buffer.constant.astype(dtype)).buffer, x.order)
    if dtype == "bool":
        return w.apply("NOT_EQUAL", x, 0, to="bool")
    if x.buffer.dtype == "bool":
        return w.apply("SELECT_V2", x, constant(np.array(1, dtype)), 0)
    return w.apply("CAST", x, to=dtype)
