"""A tensor's grid, as a TFLite file states it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphfix.files.weights import Array
from graphfix.quantize.grid import LEVELS
from graphfix.quantize.grid import Grid as Simulated

_NARROWEST = 1e-15  # a bias's scale is the product of two, and must be a normal float32


@dataclass(frozen=True)
class Grid:
    """A stored integer q means (q - zero_point) * scale."""

    scale: float
    zero_point: int
    dtype: str = "uint8"

    @classmethod
    def covering(cls, low: float, high: float) -> Self:
        """The one that graphfix simulates, and rounds weights onto. A tensor of zeros gets that of 0 to 1."""
        found = Simulated.covering(low, high if max(high, 0) - min(low, 0) > _NARROWEST else 1)
        return cls(float(found.step), -int(found.lowest))

    @property
    def signed(self) -> Self:
        return replace(self, zero_point=self.zero_point - 128, dtype="int8")

    def within(self, low: float, high: float) -> bool:
        """Whether its ends are inside these bounds, but for the rounding of the zero point."""
        slack = 0.501 * self.scale
        first, last = -self.zero_point * self.scale, (LEVELS - self.zero_point) * self.scale
        return first >= low - slack and last <= high + slack

    def quantize(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        levels = np.rint(values.astype(np.float64) / self.scale) + self.zero_point
        return np.asarray(np.clip(levels, limits.min, limits.max)).astype(self.dtype)
