"""Decides whether two results are the same but for rounding.

A value may be off by a small share of itself, and by a few times the rounding noise that this very value carries.
Its neighbours earn it nothing, so a mask or a large box beside it cannot hide an error.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphfix.files.weights import Array
from graphfix.ir.runtime import Value

EXACT = 0.0
STRICT = 1e-6
REWRITE = 1e-4
MODEL = 1e-3

SLACK = 1e-4
"""The most that the new nodes' own rounding may add, as a share of a gap's unit."""

_NOISE_MULTIPLE = 4
_UNDERFLOW = 1e-35
_SAMPLED = 1024
# An element's nudges may cancel in one draw, and in a large tensor, some do in several.
_MOST_ROUNDS = 16
# After a few rounds, more will not help if many elements are still far beyond their noise.
_FEW_ROUNDS, _MANY, _FAR_BEYOND = 4, 64, 100

Draw: TypeAlias = Callable[[int], Sequence[Value]]
"""For a seed, the compared values as they come out when every operation rounds another way."""


class Gap:
    """The distance between two values of a tensor. Its suspects are the elements that the tolerance does not cover."""

    slack = 0.0
    """The most that the new nodes' noise excuses, beyond a small share of the value."""
    noise_limit = math.inf
    """The most that the old nodes' noise excuses, as a share of the value and a typical one."""
    unit = 1.0
    """The size of the tensor's larger values, or 1 if that is less. No mask can raise it."""
    _typical = 1.0
    _covered = 0.0
    """The largest error among the other elements."""
    # These have an entry for each suspect.
    _places: Array = np.empty(0, np.intp)
    _want = _have = _size = _distance = _old_noise = _new_noise = np.empty(0)

    def __init__(self, expected: Value, actual: Value, tolerance: float, finite_only: bool = False) -> None:
        """With `finite_only`, elements where the expected value has overflowed do not count."""
        self.tolerance = tolerance
        (self._layout, want), (layout, have) = _flattened(expected), _flattened(actual)
        self.identical = self._layout == layout and _identical(want, have)
        self.incomparable = not self.identical and (self._layout != layout or want.dtype.kind in "biuOUS")
        if not self.identical and not self.incomparable:
            self._find_suspects(_widened(want), _widened(have), finite_only)
            self.identical = not self._covered and not len(self._places)

    @np.errstate(all="ignore")
    def _find_suspects(self, want: Array, have: Array, finite_only: bool) -> None:
        self._typical, large = _median_and_ninth_decile(want)
        self.unit = min(large, 1)
        distance, size = np.abs(want - have), np.abs(want)
        places = np.flatnonzero(~(distance - self.tolerance * size <= 0))
        distance[places] = 0
        self._covered = float(np.fmax.reduce(distance / (size + self._typical), initial=0))
        if not len(places):
            return
        want, have = want[places].astype(np.float64), have[places].astype(np.float64)
        differ = (want != have) & ~(np.isnan(want) & np.isnan(have))
        if finite_only:
            differ &= np.isfinite(want)
        self._places, self._want, self._have = places[differ], want[differ], have[differ]
        self._size = np.nan_to_num(np.abs(self._want), posinf=0)
        self._distance = np.nan_to_num(np.abs(self._want - self._have), nan=np.inf, posinf=np.inf)
        self._old_noise, self._new_noise = np.zeros((2, len(self._places)))

    @property
    def closed(self) -> bool:
        return not self.incomparable and not (len(self._places) and self._failing.any())

    @property
    def error(self) -> float:
        """The largest error that noise does not explain. It is past the tolerance just if the gap is not closed."""
        if self.incomparable:
            return math.inf
        if not len(self._places):
            return self._covered
        excess, failing = np.maximum(self._distance - self._allowance, 0), self._failing
        with np.errstate(all="ignore"):
            if failing.any():
                return float((excess[failing] / self._size[failing]).max())
            return max(self._covered, float((excess / (self._size + self._typical)).max(initial=0)))

    @property
    def share(self) -> float:
        """The largest distance as a share of the value and a typical one, whatever its cause."""
        if self.incomparable:
            return math.inf
        return max(self._covered, float((self._distance / (self._size + self._typical)).max(initial=0)))

    @property
    def open_places(self) -> Array:
        """The flat indices of the elements that are too far off."""
        return np.extract(self._failing, self._places)

    @property
    def is_rounding(self) -> bool:
        """Whether both sides' noise would cover it, with no limit on either."""
        return not self.incomparable and not self._beyond(1)

    @property
    def is_hopeless(self) -> bool:
        return self._beyond(_FAR_BEYOND) > max(_MANY, len(self._places) / 100)

    def _beyond(self, multiple: float) -> int:
        noise = multiple * (self._old_noise + self._new_noise)
        return int(np.count_nonzero(self._distance > self._fixed_allowance + noise))

    @property
    def needs_only_slack(self) -> bool:
        return bool((self._distance <= self._fixed_allowance + self._slack).all())

    def add_noise(self, drawn: Value, old: bool) -> None:
        layout, values = _flattened(drawn)
        if layout != self._layout or not len(self._places):
            return
        noise, centre = (self._old_noise, self._want) if old else (self._new_noise, self._have)
        with np.errstate(all="ignore"):
            moved = np.nan_to_num(np.abs(values[self._places].astype(np.float64) - centre), posinf=0)
        np.maximum(noise, _NOISE_MULTIPLE * moved, out=noise)

    @property
    def _slack(self) -> Array:
        return np.asarray(self.slack + REWRITE * self._size)

    @property
    def _fixed_allowance(self) -> Array:
        return np.asarray(self.tolerance * self._size + (_UNDERFLOW if self.tolerance else 0))

    @property
    def _allowance(self) -> Array:
        old = np.minimum(self._old_noise, self.noise_limit * (self._size + self._typical))
        return np.asarray(old + np.minimum(self._new_noise, self._slack) + (_UNDERFLOW if self.tolerance else 0))

    @property
    def _failing(self) -> Array:
        return np.asarray(self._distance > self._allowance + self.tolerance * self._size)


def explain(gaps: Sequence[Gap], old: Draw, new: Draw) -> bool:
    """Measures the noise of the old and the new nodes until it closes the gaps, or clearly will not."""
    if any(gap.incomparable for gap in gaps):
        return False
    sides = [(old, True), (new, False)]
    if all(gap.needs_only_slack for gap in gaps):
        sides.reverse()  # the new nodes are mostly the fewer
    for seed in range(_MOST_ROUNDS):
        if seed >= _FEW_ROUNDS and any(gap.is_hopeless for gap in gaps):
            break
        for draw, is_old in sides if seed else sides[:1]:
            if all(gap.closed for gap in gaps):
                return True
            for gap, drawn in zip(gaps, draw(seed), strict=True):
                gap.add_noise(drawn, is_old)
    return all(gap.closed for gap in gaps)


def _flattened(value: Any) -> tuple[Any, Array]:
    """How a tensor, sequence or map is laid out, and all its elements."""
    if isinstance(value, dict):
        return sorted(value), np.array([value[key] for key in sorted(value)])
    if isinstance(value, list):
        parts = [_flattened(item) for item in value]
        return [layout for layout, _ in parts], np.concatenate([items for _, items in parts] or [np.empty(0)])
    return (None, np.empty(0)) if value is None else (value.shape, value.ravel())


def _identical(expected: Array, actual: Array) -> bool:
    """By their bits where the types allow, which settles NaN in the same sweep."""
    if expected.dtype == actual.dtype and expected.dtype.kind == "f":
        expected, actual = (array.view(f"u{array.itemsize}") for array in (expected, actual))
    return np.array_equal(expected, actual)


def _widened(values: Array) -> Array:
    return values.astype(np.float64 if values.itemsize > 4 else np.float32, copy=False)


def _median_and_ninth_decile(values: Array) -> tuple[float, float]:
    """Of the sizes of the finite values that are not zero."""
    stride = len(values) // _SAMPLED | 1
    sizes = np.abs(values[::stride])
    sizes = np.sort(sizes[(sizes > 0) & (sizes < np.inf)])
    if not len(sizes):
        return 1, 1
    return float(sizes[len(sizes) // 2]), float(sizes[len(sizes) * 9 // 10])
