"""The 256 values that a tensor can take in 8 bits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graphfix.files.weights import Array

LEVELS = 255
_NARROWEST = 1e-30


@dataclass(frozen=True)
class Grid:
    """Whole multiples of `step`, from `lowest` to `highest` times. Zero is always among them."""

    step: Array
    lowest: Array
    highest: Array

    @classmethod
    def covering(cls, minimum: ArrayLike, maximum: ArrayLike, symmetric: bool = False) -> "Grid":
        """Arrays of bounds give a grid for each channel."""
        low, high = np.minimum(minimum, 0, dtype=np.float64), np.maximum(maximum, 0, dtype=np.float64)
        if symmetric:
            step = np.maximum(np.maximum(high, -low), _NARROWEST) / (LEVELS // 2)
            lowest = np.full_like(step, -(LEVELS // 2) - 1)
        else:
            step = np.maximum(high - low, _NARROWEST) / LEVELS
            lowest = np.rint(low / step)
        return cls(*(np.asarray(part, np.float32) for part in (step, lowest, lowest + LEVELS)))

    def stretched(self, factor: float) -> "Grid":
        return Grid(self.step * np.float32(factor), self.lowest, self.highest)

    def round(self, values: Array) -> Array:
        levels = np.asarray(values / self.step, np.float32)
        np.rint(levels, out=levels)
        np.clip(levels, self.lowest, self.highest, out=levels)
        levels *= self.step
        return levels.astype(values.dtype, copy=False)
