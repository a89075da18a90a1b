"""A target, and the one question that everything asks it: does it take this node?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphfix.errors import Declined
from graphfix.ir.bodies import nested
from graphfix.ir.node import Node
from graphfix.ir.opsets import restate
from graphfix.ir.tensor import UNKNOWN_TYPE, Constant, Tensor
from graphfix.targets.arithmetic import Arithmetic
from graphfix.targets.conditions import Condition
from graphfix.targets.tuning import Tuning


@dataclass(frozen=True)
class Refusal:
    kind: str
    """invalid, operator, shape, form, rank, type, range, opset, body or sharing."""
    reason: str


@dataclass(frozen=True)
class Limit:
    id: str
    ops: tuple[str, ...]
    """Empty for a limit on every operator."""
    when: Condition | None
    why: str
    source: str


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    evidence: str
    opset: int
    ir_version: int
    operators: frozenset[str] | None = None
    types: frozenset[np.dtype[Any]] | None = None
    max_rank: int | None = None
    static_shapes: bool = True
    shared_batch: bool = False
    quantizes: bool = False
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    half_precision: bool = False
    """Whether its floats are float16, where it does not quantize."""
    unused_inputs: bool = True
    """False if the toolchain drops an input that nothing reads."""
    constant_outputs: bool = True
    """False if the toolchain drops an output that is a constant."""
    share_constants: frozenset[str] | None = None
    limits: tuple[Limit, ...] = ()
    optimize: tuple[str, ...] = ()
    """The optional passes that pay on this target."""
    tuning: Tuning = field(kw_only=True)
    toolchains: tuple[str, ...] = ()
    chip: str = ""
    """What the vendor's compiler calls the accelerator."""
    inherits_chip: bool = False
    """Whether the chip is the base profile's. No binary is compiled for such a chip, as it may be another board's."""
    sources: Mapping[str, str] = field(default_factory=dict)
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The profile, and those that it extends. No output may replace them."""
    out_of_range: Mapping[Node, str] = field(default_factory=dict, compare=False)
    """Of the graph at hand, the nodes that half precision gets wrong on the samples, each with the reason."""

    def takes(self, dtype: DTypeLike) -> bool:
        return self.types is None or np.dtype(dtype) in self.types

    def refuses(self, node: Node, kind: str = "") -> bool:
        """Whether the target refuses the node: for any reason, or for one of this kind."""
        if kind:
            return any(_CHECKS[kind](self, node))
        # A replacement shares its constants with the node that it replaces, so sharing counts only when asked about.
        return any(refusal.kind != "sharing" for refusal in self.refusals(node))

    def refusals(self, node: Node) -> Iterator[Refusal]:
        for kind, reasons in _CHECKS.items():
            for reason in reasons(self, node):
                yield Refusal(kind, reason)

    def own_refusal(self, node: Node) -> Refusal | None:
        """The first reason to refuse the node that does not lie in its bodies."""
        return next((refusal for refusal in self.refusals(node) if refusal.kind != "body"), None)

    def _invalid(self, node: Node) -> Iterator[str]:
        if node.invalid:
            yield f"the node is not valid ONNX: {node.invalid}"

    def _operator(self, node: Node) -> Iterator[str]:
        bans = [limit.why for limit in self._limits_by_op.get(node.op, ()) if limit.when is None]
        if node.domain:
            yield f"it is a custom operator, from domain {node.domain}"
        elif bans:
            yield from bans
        elif self.operators is not None and node.op not in self.operators:
            yield f"{self.name} has no {node.op}"

    def _shape(self, node: Node) -> Iterator[str]:
        if self.static_shapes and not node.static:
            yield "a shape here depends on the data"
        elif self.static_shapes and node.op in ("Loop", "Scan") and not all(inner.static for inner in nested([node])):
            yield "a shape in its body depends on the step or on the data"

    def _form(self, node: Node) -> Iterator[str]:
        for limit in (*self._limits_by_op.get(node.op, ()), *self._limits_by_op.get("", ())):
            if limit.when and limit.when.holds(node):
                yield limit.why

    def _rank(self, node: Node) -> Iterator[str]:
        if not self.max_rank:
            return
        for tensor in node.tensors:
            # A port keeps its shape, so the Reshape at the border is all that can be done for it.
            if tensor.rank > self.max_rank and not (tensor.is_port and node.op == "Reshape"):
                yield f"it has a tensor of rank {tensor.rank}, and the limit is {self.max_rank}"
                return

    def _type(self, node: Node) -> Iterator[str]:
        for dtype in dict.fromkeys(tensor.dtype for tensor in self.mistyped(node)):
            yield f"{self.name} does not compute in {dtype}"

    def _range(self, node: Node) -> Iterator[str]:
        if node in self.out_of_range:
            yield self.out_of_range[node]

    def _opset(self, node: Node) -> Iterator[str]:
        try:
            restate(node, self.opset)
        except Declined as reason:
            yield str(reason)

    def _body(self, node: Node) -> Iterator[str]:
        for body in node.bodies:
            for inner in body.nodes:
                if self.refuses(inner):
                    yield f"{self.name} refuses the {inner.op} {inner.origin!r} inside it"

    def _sharing(self, node: Node) -> Iterator[str]:
        if self.share_constants is None or node.op in self.share_constants:
            return
        if node.domain or node.captured or node.y.constant:
            return
        if any(isinstance(x, Constant) and x.uses > 1 for x in node.inputs):
            yield f"{self.name} mishandles a constant that is read twice"

    def mistyped(self, node: Node) -> list[Tensor]:
        """The tensors of a type that the target lacks, less those for which ONNX allows no other."""
        types, schema = self.types, node.schema
        if types is None or schema is None:
            return []
        inputs = [
            x
            for index, x in enumerate(node.operands)
            if x.dtype not in types
            and node.op != "Cast"  # the way out of a type: the fault, if any, is its producer's
            and not (isinstance(x, Constant) and _no_choice(schema.input(index).dtypes, types))
        ]
        outputs = [
            y
            for index, y in enumerate(node.outputs)
            if y.dtype not in types and (len(schema.output(index).dtypes) > 1 or node.op in ("Shape", "Size"))
        ]
        return [tensor for tensor in (*inputs, *outputs) if tensor.dtype != UNKNOWN_TYPE]

    @cached_property
    def _limits_by_op(self) -> dict[str, list[Limit]]:
        table: dict[str, list[Limit]] = {}
        for limit in self.limits:
            for op in limit.ops or ("",):
                table.setdefault(op, []).append(limit)
        return table


def _no_choice(allowed: frozenset[np.dtype[Any]], taken: frozenset[np.dtype[Any]]) -> bool:
    """Such a constant is a parameter that the importer reads, as a Slice's bounds are, and not a tensor."""
    return len(allowed) == 1 or allowed.isdisjoint(taken)


_CHECKS = {
    "invalid": Target._invalid,
    "operator": Target._operator,
    "shape": Target._shape,
    "form": Target._form,
    "rank": Target._rank,
    "type": Target._type,
    "range": Target._range,
    "opset": Target._opset,
    "body": Target._body,
    "sharing": Target._sharing,
}
