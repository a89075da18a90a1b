"""How far apart two results are, measured so that large values cannot hide errors in small ones."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.runtime import Value

EXACT = 0.0
REWRITE = 1e-4
MODEL = 1e-3
HALF_PRECISION = 2e-2

_FEWEST_IN_A_SLICE = 8
_SAMPLED = 4096
_ROUNDINGS = 4
# As shares of a tensor's mean: what cancellation leaves of a zero, and what cannot be told from such remains.
_ROUNDING = _ROUNDINGS * float(np.finfo(np.float32).eps)
_NOISE = 4 * _ROUNDING


def tolerance_for(dtypes: Iterable[np.dtype[Any]], usual: float) -> float:
    return HALF_PRECISION if any(dtype.name in ("float16", "bfloat16") for dtype in set(dtypes)) else usual


def error_between(expected: Value, actual: Value, exact: bool = False) -> float:
    """The largest error, relative to each value and the size of its neighbours. Infinite if no tolerance would do."""
    if isinstance(expected, list | dict) or expected is None:
        return _between_containers(expected, actual, exact)
    if not isinstance(actual, np.ndarray) or expected.shape != actual.shape:
        return math.inf
    if _identical(expected, actual):
        return 0.0
    if expected.dtype.kind in "biuOUS":
        return math.inf
    error = float(_errors(expected, actual, 0 if exact else _ROUNDING).max())
    return math.inf if math.isnan(error) else max(error, 0.0)


def share_beyond(expected: Array, actual: Array, tolerance: float, precision: str) -> float:
    """The share of the values whose error is past the tolerance, where `actual` was computed in that float type."""
    errors = _errors(expected, actual, _ROUNDINGS * float(np.finfo(precision).eps))
    return float((errors > tolerance).mean()) if expected.size else 0.0


def _identical(expected: Array, actual: Array) -> bool:
    """By their bits where the types allow, which settles NaN in the same sweep."""
    if expected.dtype == actual.dtype and expected.dtype.kind == "f":
        expected, actual = (array.view(f"u{array.itemsize}") for array in (expected, actual))
    return np.array_equal(expected, actual)


def _errors(expected: Array, actual: Array, rounding: float) -> Array:
    want, have = (array.astype(np.promote_types(array.dtype, np.float32), copy=False) for array in (expected, actual))
    with np.errstate(all="ignore"):
        gap = np.abs(want - have)
        if not np.isfinite(gap.max()):
            same = (want == have) | (np.isnan(want) & np.isnan(have))
            gap = np.where(same, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
            want = np.where(np.isfinite(want), want, 0)
        if not gap.any():
            return np.asarray(gap)
        size = np.abs(want)
        mean = float(size.mean(dtype=np.float64))
        return np.asarray((gap - rounding * mean) / (size + _local_scale(size, mean)))


def _between_containers(expected: Any, actual: Any, exact: bool) -> float:
    if type(expected) is not type(actual) or len(expected or ()) != len(actual or ()):
        return math.inf
    if isinstance(expected, dict):
        want, have = (np.array([entries.get(key) for key in expected]) for entries in (expected, actual))
        return error_between(want, have)
    return max((error_between(a, b, exact) for a, b in zip(expected or (), actual or (), strict=True)), default=0.0)


def _local_scale(size: Array, mean: float) -> Array | float:
    """For each element, the mean size of the smallest row, column or channel through it."""
    if not mean:
        return 1e-3
    scale: Any = mean
    axes = [axis for axis, length in enumerate(size.shape) if length > 1]
    for axis in axes:
        if size.size // size.shape[axis] < _FEWEST_IN_A_SLICE:
            scale = np.minimum(scale, _small_value(size, mean))
            continue
        others = tuple(other for other in range(size.ndim) if other != axis)
        means = size.mean(others, keepdims=True, dtype=np.float64 if mean > 1e20 else None)
        if means.min() < mean / 100:
            # A slice that a Relu has nearly emptied holds the remains of large values, not small ones.
            emptied = np.count_nonzero(size > _NOISE * mean, others, keepdims=True) * 2 < size.size // size.shape[axis]
            means = np.where(emptied, np.maximum(means, mean / 100), means)
        scale = np.minimum(scale, means)
    return scale  # type: ignore[no-any-return]


def _small_value(size: Array, mean: float) -> float:
    present = size[size > _NOISE * mean]
    if len(present) > _SAMPLED:
        present = present[np.random.default_rng(0).integers(len(present), size=_SAMPLED)]
    return float(np.sort(present)[len(present) // 10]) if len(present) else mean
