"""The 256 values that a quantized tensor can take."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphfix.files.weights import Array

STEPS = 255
_FINEST = 1e-18  # a bias's scale is the product of two, and must be a normal float32


@dataclass(frozen=True)
class Grid:
    """A stored integer q means (q - zero_point) * scale."""

    scale: float
    zero_point: int
    dtype: str = "uint8"

    @classmethod
    def covering(cls, low: float, high: float) -> Self:
        """As Acuity's default quantizer chooses it: zero is always on the grid."""
        low, high = min(low, 0), max(high, 0)
        scale = max((high - low or 1) / STEPS, _FINEST)
        return cls(float(np.float32(scale)), round(-low / scale))

    @property
    def signed(self) -> Self:
        return replace(self, zero_point=self.zero_point - 128, dtype="int8")

    def within(self, low: float, high: float) -> bool:
        """Whether its ends are inside these bounds, but for the rounding of the zero point."""
        slack = 0.501 * self.scale
        first, last = -self.zero_point * self.scale, (STEPS - self.zero_point) * self.scale
        return first >= low - slack and last <= high + slack

    def quantize(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        levels = np.rint(values.astype(np.float64) / self.scale) + self.zero_point
        return np.asarray(np.clip(levels, limits.min, limits.max)).astype(self.dtype)
