"""What the rules that lead back to float have in common."""

from collections.abc import Callable

import numpy as np
from onnx import defs

from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Rule, RuleFunction, rule

MICROSOFT = "com.microsoft"


def in_either_domain(*ops: str) -> Callable[[RuleFunction], Rule]:
    names = [f"{MICROSOFT}.{op}" for op in ops]
    return rule(*names, *filter(defs.has, ops), always=True, open_shapes=True, any_opset=True)


def dequantized(op: Builder, q: Tensor, scale: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """`axis` is that of the channels, if each has a scale of its own."""
    if not q.constant:
        return op.DequantizeLinear(q, scale, zero, axis=axis if scale.size > 1 else None)
    shape = [-1 if other == axis % q.rank else 1 for other in range(q.rank)]
    offset = 0 if zero is None else zero.values.reshape(shape)
    return op.constant((q.values.astype(np.float32) - offset) * scale.values.reshape(shape), scale.dtype)
