"""Unrolls LSTM, GRU and RNN over time."""

from collections.abc import Callable, Iterator
from functools import partial

from graphfix import Builder, Declined, Node, Outcome, Tensor, bounds, limits, rule

from ..helpers.movement import expand

_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_PARAMETERS = {
    "Sigmoid": (),
    "Tanh": (),
    "Relu": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


@rule("LSTM", "GRU", "RNN")
def unroll_over_time(node: Node, op: Builder) -> Outcome:
    """rnn(x)[t] is cell(x[t], rnn(x)[t - 1]), written out for each step."""
    batch_first = bool(node.attr("layout"))
    x = op.transpose(node.x, [1, 0, 2]) if batch_first else node.x
    steps, batch, _ = x.shape
    if not x.size:
        return "its input is empty"
    if steps > limits.UNROLLED_STEPS:
        return f"it has {steps} steps, and at most {limits.UNROLLED_STEPS} are unrolled"
    activations = _activations(node, op)
    directions = node.inputs[1].shape[0]
    runs = [
        _Direction(node, op, index, [next(activations) for _ in _ACTIVATIONS[node.op]]).run(x)
        for index in range(directions)
    ]
    sequence, *states = (op.concat(parts, 0) for parts in zip(*runs, strict=True))
    width = sequence.shape[-1]
    sequence = op.transpose(
        op.reshape(sequence, [directions, steps, batch, width]), [2, 1, 0, 3] if batch_first else [1, 0, 2, 3]
    )
    states = [op.reshape(state, [directions, batch, width]) for state in states]
    if batch_first:
        states = [op.transpose(state, [1, 0, 2]) for state in states]
    return [sequence, *states][: len(node.outputs)]


class _Direction:
    def __init__(self, node: Node, op: Builder, index: int, activations: list[Callable[[Tensor], Tensor]]) -> None:
        self.node, self.op, self.index, self.activations = node, op, index, activations
        self.width = node.inputs[2].shape[2]
        rows = node.inputs[1].shape[1]
        self.recurrence = self._own(2, [rows, self.width])
        biases = self._own(3, [2 * rows])
        self.input_bias, self.state_bias = (op.slice(biases, {0: range(start, start + rows)}) for start in (0, rows))
        self.peepholes = self._gates(self._own(7, [1, 3 * self.width])) if node.input(7) else None

    def run(self, x: Tensor) -> list[Tensor]:
        """The outputs of all steps, one below the other, and the last states."""
        node, op = self.node, self.op
        steps, batch, features = x.shape
        weights = self._own(1, [node.inputs[1].shape[1], features])
        drive = op.Gemm(op.reshape(x, [steps * batch, features]), weights, self.input_bias, transB=1)
        state_slots = (5, 6) if node.op == "LSTM" else (5,)
        states = [self._own(slot, [batch, self.width], bool(node.attr("layout"))) for slot in state_slots]
        cells: dict[str, Callable[..., list[Tensor]]] = {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._rnn}
        lengths, outputs = node.input(4), {}
        backward = self.index == 1 or node.attr("direction") == "reverse"
        times = reversed(range(steps)) if backward else range(steps)
        for time in times:
            advanced = cells[node.op](op.slice(drive, {0: range(time * batch, (time + 1) * batch)}), *states)
            outputs[time] = advanced[0]
            if lengths is not None and not lengths.is_all(steps):
                running = op.Greater(op.reshape(lengths, [batch, 1]), time)
                outputs[time] = op.Where(running, advanced[0], 0)
                advanced = [op.Where(running, new, old) for new, old in zip(advanced, states, strict=True)]
            states = advanced
        if lengths is not None and bounds(lengths)[0] < 1:  # as in onnxruntime, an empty sequence ends in zeros
            started = op.Greater(op.reshape(lengths, [batch, 1]), 0)
            states = [op.Where(started, state, 0) for state in states]
        return [op.concat([outputs[time] for time in range(steps)], 0), *states]

    def _rnn(self, drive: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activations[0](self.op.Add(drive, self._feedback(hidden)))]

    def _lstm(self, drive: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        op, (gate, squash_input, squash_cell) = self.op, self.activations
        admit, emit, keep, candidate = self._gates(op.Add(drive, self._feedback(hidden)))
        if self.peepholes:
            admit, keep = op.Add(admit, op.Mul(cell, self.peepholes[0])), op.Add(keep, op.Mul(cell, self.peepholes[2]))
        admit = gate(admit)
        keep = op.Sub(1, admit) if self.node.attr("input_forget") else gate(keep)
        cell = op.Add(op.Mul(keep, cell), op.Mul(admit, squash_input(candidate)))
        emit = op.Add(emit, op.Mul(cell, self.peepholes[1])) if self.peepholes else emit
        return [op.Mul(gate(emit), squash_cell(cell)), cell]

    def _gru(self, drive: Tensor, hidden: Tensor) -> list[Tensor]:
        op, (gate, squash) = self.op, self.activations
        driven, fed = self._gates(drive), self._gates(self._feedback(hidden))
        keep, reset = (gate(op.Add(driven[index], fed[index])) for index in (0, 1))
        if self.node.attr("linear_before_reset"):
            recalled = op.Mul(reset, fed[2])
        else:
            recalled = self._gates(self._feedback(op.Mul(reset, hidden)))[2]
        return [op.Add(op.Mul(op.Sub(1, keep), squash(op.Add(driven[2], recalled))), op.Mul(keep, hidden))]

    def _feedback(self, hidden: Tensor) -> Tensor:
        return self.op.Gemm(hidden, self.recurrence, self.state_bias, transB=1)

    def _gates(self, x: Tensor) -> list[Tensor]:
        return [self.op.slice(x, {1: range(start, start + self.width)}) for start in range(0, x.shape[1], self.width)]

    def _own(self, slot: int, shape: list[int], batch_first: bool = False) -> Tensor:
        """This direction's share of an input, which is zero if left out."""
        tensor = self.node.input(slot)
        if tensor is None:
            return expand(self.op, self.op.scalar(0, like=self.node.x), shape)
        axis = 1 if batch_first else 0
        return self.op.reshape(self.op.slice(tensor, {axis: range(self.index, self.index + 1)}), shape)


def _activations(node: Node, op: Builder) -> Iterator[Callable[[Tensor], Tensor]]:
    given = {"alpha": iter(node.attr("activation_alpha", [])), "beta": iter(node.attr("activation_beta", []))}
    names, limit = node.attr("activations", _ACTIVATIONS[node.op] * 2), node.attr("clip")
    for index, name in enumerate(names):
        if name not in _PARAMETERS:
            raise Declined(f"its activation {name} is not an ONNX operator")
        attrs = {key: next(given[key], None) for key in _PARAMETERS[name]}
        clipped = limit and not (node.op == "LSTM" and index % 3 == 2)
        yield partial(_activate, op, name, attrs, limit if clipped else None)


def _activate(op: Builder, name: str, attrs: dict[str, float | None], limit: float | None, x: Tensor) -> Tensor:
    return op.emit(name, [op.Clip(x, -limit, limit) if limit else x], attrs)[0]
