"""Tells which outputs are dead on the samples, so that a wrong result could not show in them."""

from collections.abc import Mapping

import numpy as np

from graphfix.files.model import Model
from graphfix.ir.runtime import Value


class Liveness:
    """An output is live if it differs from sample to sample. With one sample, its elements must differ."""

    def __init__(self, model: Model) -> None:
        self._names = [port.name for port in model.skeleton.graph.output]
        self._first: Mapping[str, Value] = {}
        self._live: set[str] = set()
        self._samples = 0

    @property
    def dead(self) -> list[str]:
        if self._samples == 1:
            return [name for name in self._names if not is_non_constant(self._first[name])]
        return [name for name in self._names if name not in self._live]

    def add(self, outputs: Mapping[str, Value]) -> None:
        self._first = self._first or outputs
        self._samples += 1
        for name in set(self._names) - self._live:
            value, first = outputs[name], self._first[name]
            if not _is_numeric(value) or (_has_numbers(value) and not np.array_equal(value, first, equal_nan=True)):
                self._live.add(name)


def is_non_constant(value: Value) -> bool:
    """Whether a tensor is more than empty, NaN or one value throughout."""
    return not _is_numeric(value) or (_has_numbers(value) and bool((value != value.flat[0]).any()))


def _is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _has_numbers(value: Value) -> bool:
    return bool(value.size and np.isnan(value).mean() <= 0.25)
