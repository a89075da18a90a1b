"""Damages what a rule emits, in the ways in which its author might have slipped."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor
from graphfix.ir.evaluate import ancestors
from graphfix.rewrite import proposal

KINDS = ("a constant off by 1%", "operands swapped", "an axis or index off by one", "a node dropped")


class Damage(NamedTuple):
    kind: str
    choice: int
    """Which of the places that are open to this kind."""


class Form(NamedTuple):
    """A node with other inputs and attributes. Without inputs, it is dropped."""

    inputs: list
    attrs: dict


@contextmanager
def damaging(rule: str, damage: Damage) -> Iterator[list[str]]:
    """While this holds, the rule's forms are damaged. The list gets the nodes at which that happened."""
    done, sound_outcomes = [], proposal._outcomes

    def outcomes(offering, node: Node, op: Builder) -> Iterator[Outcome]:
        for outcome in sound_outcomes(offering, node, op):
            damaged = None
            if offering.name == rule and outcome is not None and not isinstance(outcome, str):
                damaged = _damaged([outcome] if isinstance(outcome, Tensor) else list(outcome), op, damage)
            if damaged:
                done.append(node.origin)
            yield damaged or outcome

    with mock.patch.object(proposal, "_outcomes", outcomes):
        yield done


def _damaged(results: list[Tensor | None], op: Builder, damage: Damage) -> list[Tensor | None] | None:
    emitted = set(op.emitted)
    ends = [y for y in results if y is not None and y.producer in emitted]
    nodes = ancestors(ends, lambda node: [x for x in node.inputs if x.producer in emitted])
    if not nodes:
        return _damaged_tensor(results, op, damage)
    places = [(node, form) for node in nodes if not node.captured for form in _slips(node, damage.kind)]
    if damage.choice >= len(places):
        return None
    order = np.random.default_rng(zlib.crc32(" ".join(node.op for node in nodes).encode())).permutation(len(places))
    victim, form = places[order[damage.choice]]
    copies: dict[Tensor, Tensor] = {}
    for node in nodes:
        inputs, attrs = form if node is victim else (node.inputs, node.attrs)
        if node is victim and not inputs:
            copies[node.y] = copies.get(node.x, node.x)
        elif node is victim or any(x in copies for x in node.inputs):
            inputs = [copies.get(x, x) if isinstance(x, Tensor) else op.constant(x) for x in inputs]
            built = op.emit(node.op, inputs, attrs, [bool(y.name) for y in node.outputs], node.opset)
            copies.update(zip(node.outputs, built, strict=True))
    return [copies.get(y, y) for y in results]


def _damaged_tensor(results: list[Tensor | None], op: Builder, damage: Damage) -> list[Tensor | None] | None:
    """A rule that emits no node can still give the wrong constant, or skip one node too many."""
    y = results[0]
    if y is None or damage.choice:
        return None
    if y.constant and (wrong := next(_wrong_values(y, damage.kind), None)) is not None:
        return [op.constant(wrong), *results[1:]]
    if damage.kind == "a node dropped" and y.producer and next(_slips(y.producer, damage.kind), None):
        return [y.producer.x, *results[1:]]
    return None


def _slips(node: Node, kind: str) -> Iterator[Form]:
    inputs, attrs = list(node.inputs), dict(node.attrs)
    for index, x in enumerate(inputs):
        if x.constant:
            for wrong in _wrong_values(x, kind):
                yield Form([*inputs[:index], wrong, *inputs[index + 1 :]], attrs)
    for name, value in attrs.items():
        if kind == "a constant off by 1%" and isinstance(value, float) and value:
            yield Form(inputs, attrs | {name: value * 1.01})
        if kind == "an axis or index off by one":
            for wrong in _off_by_one(name, value):
                yield Form(inputs, attrs | {name: wrong})
    if kind == "an axis or index off by one" and node.op == "Slice" and inputs[1].constant and inputs[2].constant:
        for shift in (1, -1):  # of the same length, so that its shape does not give it away
            yield Form([inputs[0], inputs[1].values + shift, inputs[2].values + shift, *inputs[3:]], attrs)
    if kind == "operands swapped" and len(inputs) > 1 and inputs[-1] is not inputs[-2]:
        first = 1 if node.op == "Where" else 0
        if inputs[first].dtype == inputs[first + 1].dtype:
            yield Form([*inputs[:first], inputs[first + 1], inputs[first], *inputs[first + 2 :]], attrs)
    if kind == "a node dropped" and inputs and len(node.outputs) == 1:
        alike = (node.x.shape, node.x.dtype) == (node.y.shape, node.y.dtype)
        if alike:
            yield Form([], {})


def _wrong_values(x: Tensor, kind: str) -> Iterator[np.ndarray]:
    values = x.values
    if kind == "a constant off by 1%" and x.dtype.kind == "f" and values.any():
        with np.errstate(over="ignore"):
            yield np.asarray(values * 1.01, x.dtype)
    if kind == "an axis or index off by one" and x.dtype.kind in "iu" and x.size:
        wrong = values.copy()
        wrong.flat[-1] += -1 if wrong.flat[-1] > 0 else 1
        yield wrong


def _off_by_one(name: str, value: object) -> Iterator[object]:
    if name == "axis":
        yield value - 1 if value > 0 else value + 1
    elif name == "perm" and len(value) > 1:
        yield [*value[:-2], value[-1], value[-2]]
    elif name == "pads" and any(value):  # the same size, with the window shifted
        most = int(np.argmax(value))
        shifted = list(value)
        shifted[most] -= 1
        shifted[(most + len(value) // 2) % len(value)] += 1
        yield shifted
