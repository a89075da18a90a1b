"""Finds where a model needs values near 0 to be right in all their digits."""

import numpy as np

from graphfix import Node, Tensor

from .reachable import reachable

MAGNIFIED = "it is less exact near 0, and a later node magnifies small values"

_MAGNIFYING_OPS = ("Log", "LpNormalization", "Reciprocal", "ReduceLogSum", "Sqrt")
# In these, small values drown among their neighbours.
_MIXING_OPS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "MatMul", "ReduceMean", "Softmax")
# It turns a rounding of 1 into about 1e-4.
_LARGEST_GAIN = 1024


def small_values_matter(y: Tensor) -> bool:
    """Whether y reaches a logarithm, a root, a divisor or a large gain, before it is mixed with other values."""
    return any(_magnifies(reader, x) for x in reachable(y, _unmixed_results) for reader in x.consumers)


def _unmixed_results(x: Tensor) -> list[Tensor]:
    return [y for reader in x.consumers if reader.op not in _MIXING_OPS for y in reader.outputs]


def _magnifies(node: Node, x: Tensor) -> bool:
    match node.op:
        case "Mul":
            return any(factor.constant and (np.abs(factor.values) > _LARGEST_GAIN).any() for factor in node.inputs)
        case "Div":
            divisor = node.inputs[1]
            return divisor is x or (divisor.constant and bool((np.abs(divisor.values) < 1 / _LARGEST_GAIN).any()))
        case "Pow":
            exponent = node.inputs[1]
            return node.x is x and not (exponent.constant and (exponent.values >= 1).all())
    return node.op in _MAGNIFYING_OPS
