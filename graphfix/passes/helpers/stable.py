"""Builds formulas that neither cancel nor overflow, also on a chip that computes in half precision."""

from collections.abc import Sequence

import numpy as np

from graphfix import Builder, Tensor

_NEAR_ZERO = 0.01


def log1p(op: Builder, x: Tensor) -> Tensor:
    """log(1 + x) is log(1 + s) + log((1 + x) / (1 + s)), where s is x clipped to near zero.

    There, log(1 + s) is s / sqrt(1 + s) to 5e-6 of itself, and the second term is exactly 0. No Where is needed.
    """
    small = op.Clip(x, -_NEAR_ZERO, _NEAR_ZERO)
    base = op.Add(small, 1)
    return op.Add(op.Div(small, op.Sqrt(base)), op.Log(op.Div(op.Add(x, 1), base)))


def widened(op: Builder, x: Tensor) -> Tensor:
    """Half precision as float32, since its squares and partial sums overflow, and a long formula loses its digits."""
    return op.cast(x, np.float32) if x.dtype.name in ("bfloat16", "float16") else x


def over_peak(op: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A float16 tensor divided by its largest magnitude along these axes, and that divisor."""
    half = np.finfo(np.float16)
    peak = op.Clip(op.ReduceMax(op.Abs(x), axes), half.tiny, half.max)
    return op.Div(x, peak), peak
