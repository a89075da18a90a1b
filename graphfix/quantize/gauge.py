"""Judges each version of a graph against the float outputs of the first."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.samples import Samples
from graphfix.ir.graph import Graph
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Tensor
from graphfix.quantize.calibration import Calibration
from graphfix.quantize.damage import damaging_layers, error_curve
from graphfix.quantize.measures import Yardstick, error_weights
from graphfix.quantize.network import Network
from graphfix.quantize.simulation import Simulation
from graphfix.records.quantization import Estimate, OutputLoss
from graphfix.targets.arithmetic import Arithmetic

SELECTING_OPS = {"Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique"}
"""After these, rows change places or come and go with the least change in a score."""
_STUDIED_SAMPLES = 16
_SAMPLES_FOR_METRICS, _ELEMENTS_FOR_METRICS = 64, 1 << 25

Run = Callable[[Sample], Iterable[tuple[Tensor, Value]]]


class Gauge:
    def __init__(
        self,
        graph: Graph,
        arithmetic: Arithmetic,
        samples: Sequence[Sample],
        user_ops: Mapping[str, str],
        progress: Callable[[str], None],
    ) -> None:
        """`user_ops` has the operator of each of the user's nodes."""
        self._user_ops = user_ops
        self.graph, self.samples, self.progress = graph, samples, progress
        self._arithmetic, network = arithmetic, Network(graph, arithmetic)
        judged = _judged(network)
        self._names = [y.name for y in judged]
        self._levels = {y.name for y in judged if _holds_levels(y)}
        self._expected = Samples()
        for outputs in self.outputs(network.values, range(len(samples)), "running in float"):
            self._expected.append(outputs)
        size = sum(value.size for value in self._expected[0].values())
        step = math.ceil(len(samples) * max(1 / _SAMPLES_FOR_METRICS, size / _ELEMENTS_FOR_METRICS))
        self._yardstick = Yardstick(self._expected[::step])
        studied = [self._expected[index] for index in range(min(len(samples), _STUDIED_SAMPLES))]
        self._weights = {name: error_weights([outputs[name] for outputs in studied]) for name in self._names}

    def calibrate(self) -> Calibration:
        """The graph as it is now."""
        network = Network(self.graph, self._arithmetic)
        made = (y for node in network.nodes for y in node.outputs if y.name in self._weights)
        return Calibration(network, self.samples, {y: self._weights[y.name] for y in made}, self.progress)

    def estimate(self, calibration: Calibration, indices: Sequence[int] | None = None) -> Estimate:
        indices = indices or range(len(self.samples))
        simulation = Simulation(calibration)
        losses = self.losses(simulation.values, indices, "simulating 8 bits")
        return Estimate(
            len(indices), losses, damaging_layers(calibration, self._user_ops), error_curve(calibration, simulation)
        )

    def is_ruined(self, calibration: Calibration) -> bool:
        indices = range(min(len(self.samples), _STUDIED_SAMPLES))
        return any(loss.ruined for loss in self.losses(Simulation(calibration).values, indices, "simulating 8 bits"))

    def losses(self, run: Run, indices: Sequence[int], label: str) -> list[OutputLoss]:
        return self.compare((self._expected[index] for index in indices), self.outputs(run, indices, label))

    def compare(self, expected: Iterable[Sample], got: Iterable[Sample]) -> list[OutputLoss]:
        return self._yardstick.losses(expected, got)

    def outputs(self, run: Run, indices: Sequence[int], label: str) -> Iterator[Sample]:
        for number, index in enumerate(indices, 1):
            self.progress(f"{label}, on sample {number} of {len(indices)}")
            found = {y.name: value for y, value in run(self.samples[index]) if y.name in self._names}
            found |= {name: found[name].astype(np.float32) for name in self._levels}
            yield {name: found[name] for name in self._names}


def snr_db(losses: Sequence[OutputLoss]) -> float:
    """Of all outputs together, each with an equal share of the signal."""
    return float(-10 * np.log10(np.mean([10 ** (-loss.snr_db / 10) for loss in losses]))) if losses else 0.0


def _holds_levels(y: Tensor) -> bool:
    """Whether these bytes stand for floats, as a picture's do, so that one level off is close."""
    maker = y.producer
    is_converted = maker is not None and maker.op in ("Cast", "QuantizeLinear") and maker.x.dtype.kind == "f"
    return is_converted and y.dtype in (np.int8, np.uint8)


def _judged(network: Network) -> list[Tensor]:
    """The outputs, or where rows are selected on the way to them, the floats that the selection starts from."""
    selected: set[Tensor] = set()
    for node in network.nodes:
        ops = {node.op, *(inner.op_type for inner in node.inner_nodes)}
        if ops & SELECTING_OPS or selected.intersection(node.inputs):
            selected.update(node.outputs)
    judged = [y for y in network.graph.outputs if y not in selected]
    if selected:
        entering = [x for node in network.npu.nodes if node.y in selected for x in node.inputs]
        judged += [x for x in (*network.npu.outputs, *entering) if x not in selected and x.dtype.kind == "f"]
    computed = [y for y in dict.fromkeys(judged) if y.producer and not y.constant]
    return [y for y in computed if y.dtype.kind in "biuf" and not y.container]
