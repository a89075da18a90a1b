"""Checks one rewrite: the nodes that it replaces against those that replace them, on the same values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.families import MOVEMENT_OPS
from graphfix.ir.evaluate import ancestors, execute, value_in
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import Constant, Tensor
from graphfix.verify.activations import Activations
from graphfix.verify.stress import stress_values
from graphfix.verify.tolerance import EXACT, REWRITE, error_between, tolerance_for

_REACH = 16
_FEW_VALUES = 256


class Mismatch(Exception):
    """A rewrite computes something else, or could not be shown to compute the same."""


@dataclass
class Region:
    node: Node
    after: list[Node]
    replacements: Mapping[Tensor, Tensor]

    @cached_property
    def reads(self) -> list[Tensor]:
        """The existing tensors that the replacement is made from."""
        made = {y for node in self.after for y in node.outputs}
        read = [*(x for node in self.after for x in node.inputs), *self.replacements.values()]
        return [x for x in dict.fromkeys(read) if x.name and x not in made and not isinstance(x, Constant)]

    @cached_property
    def before(self) -> list[Node]:
        """The node, and those that tie its inputs to what the replacement reads.

        Nothing else is let in, since a producer may give only positive or dead values and so hide an error.
        """
        inputs, reads = {x for x in self.node.inputs if not x.constant}, {x for x in self.reads if not x.constant}
        tying = _between(inputs - reads, reads) or _between(reads - inputs, inputs)
        if not reads:  # the result is a constant, which the node's producers must account for
            tying = {x.producer for x in inputs if x.producer}
        tying.add(self.node)
        return ancestors(
            [*(x for x in self.reads if x.producer in tying), self.node.y], lambda node: _made_by(node, tying)
        )

    @cached_property
    def roots(self) -> list[Tensor]:
        made = {y for node in self.before for y in node.outputs}
        read = [*(x for node in self.before for x in node.inputs), *self.reads]
        return [x for x in dict.fromkeys(read) if x.name and x not in made]

    @cached_property
    def tolerance(self) -> float:
        tensors = [tensor for node in (*self.before, *self.after) for tensor in node.tensors]
        floats = {tensor.dtype for tensor in tensors if tensor.dtype.kind == "f"}
        if len(floats) <= 1 and all(
            n.op in MOVEMENT_OPS and n.attr("reduction", "none") == "none" for n in self.before
        ):
            return EXACT
        return tolerance_for((tensor.dtype for tensor in tensors), REWRITE)

    def verify(self, samples: Sequence[Activations]) -> float:
        """The largest error. Raises Mismatch if it is past the tolerance."""
        errors, obstacle = [], ""
        fixed = {x: x.values for x in self.roots if isinstance(x, Constant)}
        real: dict[Tensor, Value] = {}
        for activations in samples:
            try:
                real = {x: activations.of(x) for x in self.roots if x not in fixed}
                error, values = self._compare(fixed | real, "the sample input")
            except Unrunnable as cause:
                obstacle = str(cause)
                continue
            errors.append(error)
            activations.update({y: values[y] for node in self.after for y in node.outputs if y.name})
        for stressed in self._stressed(real):
            try:
                errors.append(self._compare(fixed | stressed, "stress values")[0])
            except Unrunnable as cause:  # an index out of range, say: the original has no answer there
                obstacle = str(cause)
        if not errors:
            raise Mismatch(f"it could not be checked, as onnxruntime cannot run the original: {obstacle}")
        return max(errors)

    def _compare(self, values: dict[Tensor, Value], label: str) -> tuple[float, dict[Tensor, Value]]:
        execute(self.before, values)
        try:
            execute(self.after, values)
        except Unrunnable as cause:
            raise Mismatch(f"onnxruntime cannot run its result on {label}: {cause}") from None
        exact = self.tolerance == EXACT
        error = max(error_between(values[old], value_in(values, new), exact) for old, new in self.replacements.items())
        if not error <= self.tolerance:
            amount = f"by {error:.2g}, and the tolerance is {self.tolerance:g}" if math.isfinite(error) else "outright"
            raise Mismatch(f"on {label}, its result differs {amount}")
        return error, values

    def _stressed(self, real: Mapping[Tensor, Value]) -> Iterator[dict[Tensor, Value]]:
        static = all(node.static for node in self.before)
        # Where shapes are open, integers may be sizes, and those must stay as they are.
        kinds = "fbiu" if static else "fb"
        free = [x for x in self.roots if not x.constant and x.dtype.kind in kinds and (x in real or x.static)]
        kept = [x for x in self.roots if x not in free and not isinstance(x, Constant)]
        if not free or self.node.y.constant or not all(x.constant or (x in real and not x.container) for x in kept):
            return
        fewest = min(np.size(real[x]) if x in real else x.size for x in free)
        for draw in range(4 if fewest < _FEW_VALUES else 1):
            values = {x: x.values if x.constant else real[x] for x in kept}
            for index, x in enumerate(free):
                seed = 2 * (index + draw // 2 * len(free)) + draw % 2
                values[x] = stress_values(x, real.get(x), seed, infinite=self.tolerance == EXACT)
            yield values


def _made_by(node: Node, producers: set[Node]) -> list[Tensor]:
    return [x for x in node.inputs if x.producer in producers]


def _between(ends: set[Tensor], starts: set[Tensor]) -> set[Node]:
    """The nodes on the shortest stretch of graph that leads from `starts` to each of `ends`."""
    found: set[Node] = set()
    for end in ends if starts else ():
        seen: set[Node] = set()
        layer, unmet = [end], set(starts)
        for _ in range(_REACH):
            nodes = {x.producer for x in layer if x.producer and x not in starts and not x.constant} - seen
            if not nodes or (not unmet and len(nodes) > 2):
                break
            seen |= nodes
            layer = [x for node in nodes for x in node.inputs]
            unmet -= set(layer)
        for node in ancestors([end], lambda node: [x for x in _made_by(node, seen) if x not in starts]):  # noqa: B023
            if node in seen and any(x in starts or x.producer in found for x in node.inputs):
                found.add(node)
    return found
