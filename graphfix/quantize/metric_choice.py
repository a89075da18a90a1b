"""Tells from an output's float values and shape alone which metric fits it."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix.files.weights import Array
from graphfix.quantize import metrics
from graphfix.quantize.metrics import DETECTED, Metric
from graphfix.quantize.output_parts import BOX, LONG_VECTOR

_LARGEST_LOGIT = 100
_FEWEST_STEPS, _LONGEST_SEQUENCE = 8, 64
_FEWEST_ANCHORS = 300
_SMALLEST_MAP = 16


def metric_for(values: Sequence[Array]) -> Metric:
    """`values` are finite floats: one output, or one part of it, on several samples."""
    low, high = min(value.min() for value in values), max(value.max() for value in values)
    shape = values[0].shape
    if not shape or low == high or any(value.shape != shape for value in values):
        return Metric()
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if low >= 0 and high <= 1 + 1e-3:
        for axis in reversed(long_axes):
            if all(np.allclose(value.sum(axis), 1, atol=1e-2) for value in values):
                return _for_classes(values, axis, probabilities=True)
        return _for_scores(values)
    if len(long_axes) not in (1, 2):
        return Metric()
    are_boxes = len(long_axes) == 2 and shape[-1] == BOX
    if low < 0 and high < _LARGEST_LOGIT and not are_boxes and _one_stands_out(values, long_axes[-1]):
        return _for_classes(values, long_axes[-1], probabilities=False)
    # An offset that all values share, as a landmark's coordinates do, would keep any cosine high.
    centred = abs(values[0].mean(dtype=np.float64)) < values[0].std(dtype=np.float64)
    return metrics.Cosine() if len(shape) <= 3 and shape[-1] >= LONG_VECTOR and centred else Metric()


def metric_at_detections(rows: Array) -> Metric:
    """For a part that goes with a detector's scores. It has a row for each place where an object might be."""
    if rows.shape[1] != BOX:
        return metrics.Detections() if rows.min() >= 0 and rows.max() <= 1 else Metric()
    if np.mean(rows[:, 2:] > rows[:, :2]) > 0.99 and np.mean(rows < 0) < 0.1:
        return metrics.Boxes(corners=True)
    return metrics.Boxes(corners=False) if np.mean(rows > 0) > 0.99 else Metric()


def _for_classes(values: Sequence[Array], axis: int, probabilities: bool) -> Metric:
    chosen = np.stack([value.argmax(axis) for value in values])
    commonest = int(np.bincount(chosen.ravel()).argmax())
    lengths = [length for length in chosen.shape[1:] if length > 1]
    if len(lengths) >= 2 and min(lengths[-2:]) >= _SMALLEST_MAP:
        return metrics.Regions(axis, commonest)
    if probabilities and np.median([value.max(axis) for value in values]) < min(0.2, 2 / values[0].shape[axis]):
        return Metric()  # it chooses no class, as with random weights
    background = np.mean(chosen == commonest)
    if probabilities and math.prod(lengths) >= _FEWEST_ANCHORS and background >= 0.9:
        return metrics.ForegroundDetections(axis, commonest)
    if len(lengths) == 1 and lengths[0] >= _FEWEST_STEPS and axis == values[0].ndim - 1:
        symbols = np.mean([len(metrics.ctc_reading(value, commonest)) for value in values])
        if background >= 0.25 and symbols <= _LONGEST_SEQUENCE:
            return metrics.Sequences(commonest, probabilities)
    return metrics.TopClass(axis, probabilities)


def _for_scores(values: Sequence[Array]) -> Metric:
    size = len(values) * values[0].size
    raised, sure = (sum(np.count_nonzero(value >= level) for value in values) for level in (DETECTED, 0.9))
    unsure = sum(np.count_nonzero((value > 0.1) & (value < 0.9)) for value in values)
    is_map = values[0].ndim >= 2 and min(values[0].shape[-2:]) >= _SMALLEST_MAP
    if is_map and sure > raised / 2 and unsure < size / 5:
        return metrics.Mask()
    if raised < size / 10 or unsure < size / 5:
        return metrics.Detections()
    return Metric()


def _one_stands_out(values: Sequence[Array], axis: int) -> bool:
    """Logits have a clear winner that depends on the input. An embedding has none, or always the same."""
    rows = np.concatenate([np.moveaxis(value, axis, -1).reshape(-1, value.shape[axis])[:64] for value in values])
    classes = rows.shape[1]
    if len(rows) >= 4 and len(set(rows.argmax(1))) == 1:
        return False
    if classes < LONG_VECTOR:
        second, first = np.sort(rows)[:, -2:].T
        return bool(np.median(first - second) >= 1)
    above, below = rows.max(1) - rows.mean(1), rows.mean(1) - rows.min(1)
    by_chance = math.sqrt(2 * math.log(classes)) * rows.std(1)
    return bool(np.mean((above > by_chance) & (above > 1.3 * below) & (above > 2)) >= 0.5)
