"""Measures rounding noise, by running nodes again with each rounding moved in its last bits."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.families import MOVEMENT_OPS
from graphfix.files.weights import Array
from graphfix.ir.evaluate import ancestors, stream
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_node
from graphfix.ir.tensor import Tensor
from graphfix.verify.sensitivity import is_step
from graphfix.verify.stress import PERIOD, repeated

# How far one rounding is moved: four places in float32 and float64, and one in the half-width types.
_NUDGE = {"float64": 2.0**-50, "float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SMALLEST_HALF = 2.0**-14
_EXTREME_OPS = {"Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK"}
_CHOOSING_OPS = MOVEMENT_OPS | _EXTREME_OPS | {"Abs", "Neg"}
_ONE_ROUNDING: dict[str, np.ufunc] = {
    "Add": np.add,
    "Cast": np.positive,
    "Div": np.divide,
    "Mul": np.multiply,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}
# onnxruntime computes these through a term near 1, so their small results are no more precise than 1 is.
_NEAR_ONE_OPS = {
    "Celu",
    "Elu",
    "GRU",
    "LSTM",
    "LogSoftmax",
    "ParametricSoftplus",
    "RNN",
    "ReduceLogSumExp",
    "Selu",
    "Sigmoid",
}
_PRODUCT_OPS = {"Attention", "DFT", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN", "STFT"}
_PRODUCT_OPS |= {"FusedGemm", "FusedMatMul", "GroupQueryAttention", "MatMulNBits", "MultiHeadAttention"}
_NORMALIZING_OPS = {"GroupNormalization", "InstanceNormalization", "LayerNormalization"}
# In this draw, these are computed in float64 instead. Their kernels' variances and sines err as no nudge shows.
_FLOAT64_DRAW = 2
_COARSE_OPS = _NORMALIZING_OPS | {"DFT", "STFT"}


@dataclass
class Noise:
    """Draws values of the `wanted` tensors. Steps keep their results, so that no flipped tie passes for noise."""

    wanted: Sequence[Tensor]
    value_of: Callable[[Tensor], Value]
    """The undisturbed values."""
    is_given: Callable[[Tensor], bool]
    """Where to start from."""
    rounded_operands: bool = False
    """Whether operands count as rounded too, as the constants that a rule has computed are."""

    def __call__(self, seed: int) -> list[Value]:
        starts = count(seed * 7919, 104729)

        def run(node: Node, operands: Sequence[Value | None]) -> list[Value]:
            try:
                if seed == _FLOAT64_DRAW and node.op in _COARSE_OPS:
                    results = _in_float64(node, operands)
                else:
                    results = self._rounded_anew(node, operands, next(starts))
            except Unrunnable:
                return [self.value_of(y) for y in node.outputs if y.name]
            named = zip([y for y in node.outputs if y.name], results, strict=True)
            return [result if self._is_noisy(y) else self.value_of(y) for y, result in named]

        wanted: Container[Tensor] = set(self.wanted)
        with np.errstate(all="ignore"):
            drawn = {y: value for y, value in stream(self._nodes, self.value_of, run) if y in wanted}
        return [drawn[y] if y in drawn else self.value_of(y) for y in self.wanted]

    @cached_property
    def _nodes(self) -> list[Node]:
        return ancestors(filter(self._is_noisy, self.wanted), lambda node: filter(self._is_noisy, node.inputs))

    def _is_noisy(self, tensor: Tensor) -> bool:
        node = tensor.producer
        if node is None or tensor.constant or tensor.dtype.kind in "biuO" or self.is_given(tensor):
            return False
        return not is_step(node)

    def _rounded_anew(self, node: Node, operands: Sequence[Value | None], start: int) -> list[Value]:
        if node.op in _CHOOSING_OPS and node.attr("reduction", "none") == "none":
            return run_node(node, operands)
        if node.op in _ONE_ROUNDING:
            if self.rounded_operands:
                operands = [_nudged(value, start + 31 * index) for index, value in enumerate(operands, 1)]
            [result] = run_node(node, operands)
            if not _is_float(result) or not all(isinstance(x, np.ndarray) and x.dtype.kind != "O" for x in operands):
                return [result]
            wide = _ONE_ROUNDING[node.op](*(np.asarray(x) for x in operands), dtype=np.float64, casting="unsafe")
            was_exact = wide == result if result.dtype != np.float64 else False
            return [np.where(was_exact, result, _nudged(result, start))]

        # What rounds on the way cannot be reached. A sum of n terms errs about as if each had moved √n times as far.
        growth = math.sqrt(_terms(node, operands))
        moved = [
            _nudged(value, start + 31 * index, growth) if _is_data(node, index - 1) else value
            for index, value in enumerate(operands, 1)
        ]
        results = run_node(node, moved)
        return [_nudged(y, start, max(growth / 8, 1), _hidden_term(node, operands, y)) for y in results]


def _hidden_term(node: Node, operands: Sequence[Value], y: Value) -> Array | float:
    """The size of a term that cancels inside onnxruntime's kernel, and leaves its rounding in the result."""
    x: Value = next(iter(operands), None)
    if node.op in _NORMALIZING_OPS and y.shape == x.shape and y.size:  # the mean, as the result's scale has it
        leading = (
            x.shape[: node.axis] if node.op == "LayerNormalization" else (len(x), node.attr("num_groups", x.shape[1]))
        )
        rows = x.reshape(math.prod(leading), -1).astype(np.float64)
        mean = np.abs(rows.mean(1)) / np.sqrt(rows.var(1) + node.attr("epsilon")) * np.abs(operands[1]).max()
        return np.repeat(mean, rows.shape[1]).reshape(x.shape)
    if node.op == "MeanVarianceNormalization":  # its variance is a difference of squares
        axes, wide = tuple(node.attr("axes")), x.astype(np.float64)
        return np.asarray((np.abs(y) + 1) * np.square(wide).mean(axes, keepdims=True) / wide.var(axes, keepdims=True))
    if node.op in ("Gelu", "QuickGelu"):
        return np.asarray(np.abs(x))
    if node.op in ("BiasGelu", "FastGelu"):
        return np.asarray(sum(np.abs(term) for term in operands if term is not None))
    if node.op == "LRN":  # a running sum goes over the channels
        return np.asarray(
            np.abs(y) * np.square(x, dtype=np.float64).max(1, keepdims=True) * node.attr("alpha") / node.attr("bias")
        )
    return 1.0 if node.op in _NEAR_ONE_OPS else 0.0


def _is_data(node: Node, index: int) -> bool:
    """Not a parameter, such as a scale or an exponent, whose last bit can change the result outright."""
    if node.op == "BatchNormalization":
        return True
    return not node.inputs[index].constant and (index == 0 or node.op not in ("Pow", "Resize", "Range"))


def _terms(node: Node, operands: Sequence[Value | None]) -> int:
    """About how many values are summed into each result."""
    shapes = [np.shape(value) if isinstance(value, np.ndarray) else () for value in operands]
    if node.op in ("Conv", "ConvTranspose", "FusedConv"):
        return max(math.prod(shapes[1][1:]), 1)
    if node.op == "MatMul":
        return max(shapes[0][-1], 1)
    if node.op in _PRODUCT_OPS or node.op == "CumSum":
        return max((1, *shapes[0]))
    return max(math.prod(shapes[0]) // node.y.size, 1) if shapes and node.y.static and node.y.size else 1


def _nudged(value: Value, start: int, growth: float = 1, hidden: Array | float = 0) -> Value:
    """Each element moved up or down by a few places of itself, and of the hidden term that it was made from."""
    if not _is_float(value):
        return value
    wide = np.float64 if value.itemsize > 4 else np.float32
    # Sums of half-width numbers are accumulated in float32.
    share = max(_NUDGE[value.dtype.name], _NUDGE[np.dtype(wide).name] * growth)
    if value.dtype == np.float16:
        hidden = hidden + _SMALLEST_HALF
    steps = repeated(_directions(), start, value.shape) * wide(share)
    if not np.any(hidden):
        steps += 1
        return np.asarray(value * steps, value.dtype)
    return np.asarray(value * (1 + steps) + hidden * np.where(value < 0, -steps, steps), value.dtype)


def _in_float64(node: Node, operands: Sequence[Value | None]) -> list[Value]:
    results = run_node(node, [np.asarray(value, np.float64) if _is_float(value) else value for value in operands])
    return [result.astype(y.dtype) for result, y in zip(results, [y for y in node.outputs if y.name], strict=True)]


def _is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in _NUDGE


@cache
def _directions() -> Array:
    """Of either sign, and never so near zero that a nudge would be rounded away."""
    random = np.random.default_rng(1)
    return np.asarray(random.uniform(0.5, 1, PERIOD) * random.choice([-1, 1], PERIOD), np.float32)
