"""The range and mean that each tensor has on the user's samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.evaluate import missing_nodes, stream
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.verify.activations import Activations


@dataclass(frozen=True)
class Statistics:
    """Of the finite values: one number each, or one for each slice along an axis."""

    minimum: Array
    maximum: Array
    total: Array
    count: Array

    @property
    def mean(self) -> Array:
        return np.asarray(self.total / np.maximum(self.count, 1))

    @property
    def peak(self) -> Array:
        """The largest magnitude."""
        return np.asarray(np.maximum(np.maximum(self.maximum, -self.minimum), 0))

    @classmethod
    def of(cls, values: Array, axis: int | None) -> "Statistics":
        others = tuple(other for other in range(values.ndim) if axis is None or other != axis % values.ndim)
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        finite = np.isfinite(values)
        counted = True if finite.all() else finite
        return cls(
            values.min(others, where=counted, initial=np.inf),
            values.max(others, where=counted, initial=-np.inf),
            values.sum(others, np.float64, where=counted),
            np.asarray(np.count_nonzero(finite, others)),
        )

    def __or__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.total + other.total,
            self.count + other.count,
        )


class ActivationStatistics:
    """Reads the `held` activations where they hold every sample. Otherwise all samples stream through the graph."""

    def __init__(self, graph: Graph, samples: Sequence[Sample], held: Sequence[Activations]) -> None:
        self._graph, self._samples, self._held = graph, samples, held
        self._known: dict[Tensor, dict[int | None, Statistics]] = {}

    def of(self, tensor: Tensor, axis: int | None = None) -> Statistics:
        if tensor.constant:
            return Statistics.of(tensor.values, axis)
        if axis not in self._known.get(tensor, ()):
            if len(self._held) == len(self._samples):
                self._record([(tensor, values.of(tensor)) for values in self._held], axis)
            else:
                self._survey(tensor, axis)
        return self._known[tensor][axis]

    def inherit(self, old: Tensor, new: Tensor) -> None:
        """A replacement has the values of what it replaces."""
        if old in self._known:
            self._known.setdefault(new, self._known.pop(old))

    def _survey(self, tensor: Tensor, axis: int | None) -> None:
        """One pass over the samples serves every tensor, as whoever asks about one goes on to ask about others."""
        graph = self._graph
        ends = [y for y in (tensor, *graph.outputs) if not y.constant]
        done = {y for y, found in self._known.items() if axis in found}
        for sample in self._samples:
            given = Activations(graph, sample)
            nodes = [node for node in missing_nodes(ends, given) if not node.y.constant]
            for y, value in chain(list(given.items()), stream(nodes, given.of)):
                if y not in done and (y.static or y is tensor):
                    self._record([(y, value)], axis)

    def _record(self, values: Sequence[tuple[Tensor, Value]], axis: int | None) -> None:
        for tensor, value in values:
            if tensor.dtype.kind in "biuf" and (axis is None or -value.ndim <= axis < value.ndim):
                known, found = self._known.setdefault(tensor, {}), Statistics.of(value, axis)
                known[axis] = known[axis] | found if axis in known else found
