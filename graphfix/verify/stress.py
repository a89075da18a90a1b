"""Seeded values that the samples may never show, but that other inputs will."""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np

from graphfix.families import BROADCASTING_OPS, UNARY_OPS
from graphfix.files.weights import Array
from graphfix.ir.node import Node

PERIOD = 65521  # a prime, so that a repeated pattern lines up with no axis
BOUNDING_OPS = {"Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "ThresholdedRelu"}
_MOST_LANDMARKS = 16
_FURTHEST = 1e30
# Multiples of a landmark: on it, beside it, and well past it.
_AROUND = np.array([1, 1, 1, 1 - 2**-10, 1 + 2**-10, 0.5, 2, 3, 17])


def repeated(pattern: Array, start: int, shape: tuple[int, ...]) -> Array:
    """The pattern from `start` on, over and over."""
    size, start = math.prod(shape), start % len(pattern)
    if start + size <= len(pattern):
        return pattern[start : start + size].reshape(shape)
    return np.tile(pattern, (start + size) // len(pattern) + 1)[start : start + size].reshape(shape)


def ordinary(shape: tuple[int, ...], seed: int, infinite: bool = False) -> Array:
    """Both signs, zeros, ties and some far from zero. An odd seed gives the negation of the even one before it.

    `infinite` mixes in Inf and NaN, which a rewrite that only moves data must carry and must not spread.
    """
    values = repeated(_pool(infinite), seed // 2 * 7919, shape)
    return np.asarray(-values) if seed % 2 else values


def pixels(shape: tuple[int, ...], seed: int) -> Array:
    return repeated(_whole_numbers(0, 255), seed * 7919, shape)


def whole_numbers(shape: tuple[int, ...], seed: int) -> Array:
    return repeated(_whole_numbers(-9, 9), seed * 7919, shape)


def mask(shape: tuple[int, ...], seed: int) -> Array:
    """Zeros and ones, in long runs that fill a window and then at random."""
    values = repeated(_whole_numbers(0, 1), seed * 7919, shape).flatten()
    values[: len(values) // 2] = 1
    values[len(values) // 2 : len(values) * 3 // 4] = 0
    return values.reshape(shape)


def tiny(shape: tuple[int, ...], seed: int) -> Array:
    return np.asarray(ordinary(shape, 2 * seed + 40) * 1e-4)


def large(shape: tuple[int, ...], seed: int) -> Array:
    return np.asarray(ordinary(shape, 2 * seed + 60) * 2e4)


def off_centre(shape: tuple[int, ...], seed: int) -> Array:
    """A large mean with a small spread."""
    return np.asarray(ordinary(shape, 2 * seed + 80) + 1000)


def far_below_zero(shape: tuple[int, ...], seed: int) -> Array:
    return np.asarray(ordinary(shape, 2 * seed + 90) - 5000)


def masked_scores(shape: tuple[int, ...], seed: int) -> Array:
    return np.asarray(ordinary(shape, 2 * seed + 100) - (1 - mask(shape, seed)) * 1e9)


def zeros(shape: tuple[int, ...], _: int) -> Array:
    return np.zeros(shape, np.float32)


def around(landmarks: Array, shape: tuple[int, ...], seed: int) -> Array:
    """On, beside and past each of these sizes, with either sign."""
    values = np.outer(landmarks, [*_AROUND, *-_AROUND]).ravel()
    order = np.random.default_rng(seed).permutation(len(values) * 7 + 1) % len(values)
    return repeated(values[order], 0, shape)


def landmarks_of(nodes: Iterable[Node]) -> Array:
    """The sizes at which these nodes' constants come into play: bounds, offsets, and what a scale brings to 1."""
    found: list[float] = []
    for node in nodes:
        if node.op not in UNARY_OPS and node.op not in BROADCASTING_OPS:
            continue
        sizes = [abs(value) for value in node.attrs.values() if isinstance(value, float)]
        for x in node.inputs:
            if x.constant and x.size and x.dtype.kind in "iuf":
                values = x.values.astype(np.float64) if x.size == 1 else x.values
                sizes += [abs(float(value)) for value in (values.min(), values.max(), values.flat[0])]
        sizes = [size for size in sizes if 0 < size < math.inf]
        found += sizes
        if node.op in ("Mul", "Div"):
            found += [1 / size for size in sizes]
    ordered = np.unique(np.clip(found, 1 / _FURTHEST, _FURTHEST))
    if len(ordered) <= _MOST_LANDMARKS:
        return ordered
    return np.take(ordered, np.linspace(0, len(ordered) - 1, _MOST_LANDMARKS).astype(int))


@cache
def _pool(infinite: bool) -> Array:
    random = np.random.default_rng(0)
    values, kind = 2 * random.standard_normal(PERIOD, np.float32), random.random(PERIOD, np.float32)
    values[kind < 0.1] = 0
    ties, far = (kind > 0.1) & (kind < 0.25), kind > 0.9
    values[ties] = np.round(values[ties] * 2) / 2
    values[far] *= 8
    if infinite:
        values[(kind > 0.3) & (kind < 0.35)] = np.inf
        values[(kind > 0.35) & (kind < 0.4)] = np.nan
    values.flags.writeable = False
    return values


@cache
def _whole_numbers(low: int, high: int) -> Array:
    values = np.random.default_rng(high).integers(low, high + 1, PERIOD).astype(np.float32)
    values.flags.writeable = False
    return values
