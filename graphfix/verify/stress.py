"""Seeded values that real activations may never show: both signs, zeros, ties, and some far from zero."""

from functools import cache

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.bounds import bounds
from graphfix.ir.tensor import Tensor

_PERIOD = 65521  # a prime, so that the pattern lines up with no axis


def stress_values(tensor: Tensor, real: Array | None, seed: int, infinite: bool) -> Array:
    """`infinite` mixes in Inf and NaN, which a rewrite that only moves data must carry and must not spread."""
    shape = tensor.shape if real is None else real.shape
    size, start = int(np.prod(shape)), seed // 2 * 7919 % _PERIOD
    pool = _pool(infinite and tensor.dtype.kind == "f")
    values = pool[start : start + size] if size <= _PERIOD else np.resize(pool[start : start + _PERIOD], size)
    values = (-values if seed % 2 else values).reshape(shape)
    if tensor.dtype.kind == "b":
        return np.asarray(values > 0)
    if tensor.dtype.kind in "iu":
        # Integers are mostly indices, so they stay about as large as the real ones.
        reach = max(int(np.abs(real).max()), 3) if real is not None and real.size else 3
        low, high = bounds(tensor)
        low, high = max(low, -reach, -(1 << 30)), min(high, reach, 1 << 30)
        if low > high:
            low = high = bounds(tensor)[0]
        return np.asarray((values * 1009).astype(np.int64) % int(high - low + 1) + int(low)).astype(tensor.dtype)
    return np.asarray(values, tensor.dtype)


@cache
def _pool(infinite: bool) -> Array:
    random = np.random.default_rng(0)
    values, kind = 2 * random.standard_normal(_PERIOD, np.float32), random.random(_PERIOD, np.float32)
    values[kind < 0.1] = 0
    ties, far = (kind > 0.1) & (kind < 0.25), kind > 0.9
    values[ties] = np.round(values[ties] * 2) / 2
    values[far] *= 8
    if infinite:
        values[(kind > 0.3) & (kind < 0.35)] = np.inf
        values[(kind > 0.35) & (kind < 0.4)] = np.nan
    pool = np.concatenate([values, values])
    pool.flags.writeable = False
    return pool
