"""Asks a rule for the forms that it offers for a node, before any of them is computed."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from graphfix.errors import Declined
from graphfix.ir.evaluate import ancestors
from graphfix.ir.guard import read_only
from graphfix.ir.node import Node
from graphfix.ir.tensor import UNKNOWN_TYPE, Constant, Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, Rule
from graphfix.targets.profile import Target
from graphfix.verify.region import Region
from graphfix.verify.rewrites import Mismatch


@dataclass(frozen=True)
class Proposal:
    """One form. The graph does not show its nodes, except while they are attached."""

    rule: Rule
    region: Region

    @contextmanager
    def attached(self) -> Iterator[None]:
        _attach(self.region.after)
        try:
            yield
        finally:
            _attach(self.region.after, False)

    def is_legal(self, target: Target) -> bool:
        """Whether the target takes it as it is, with no further rewrite."""
        with self.attached():
            return not any(target.refuses(node) for node in self.region.after if not node.foldable)


def proposals(rule: Rule, node: Node, op: Builder) -> Generator[Proposal, None, None]:
    """Raises Declined, with the rule's first reason, if it has nothing to offer."""
    reasons, offered, built = [], False, 0
    try:
        for outcome in _outcomes(rule, node, op):
            try:
                region = _region_of(node, op, outcome)
            except Declined as reason:
                reasons.append(str(reason))
                continue
            finally:
                _attach(op.emitted[built:], False)
                built = len(op.emitted)
            offered = True
            yield Proposal(rule, region)
    finally:
        _attach(op.emitted[built:], False)
    if not offered and any(reasons):
        raise Declined(next(filter(None, reasons)))


def _outcomes(rule: Rule, node: Node, op: Builder) -> Iterator[Outcome]:
    with read_only():
        outcome = rule.function(node, op)
    if not isinstance(outcome, Iterator):
        if outcome is not None:
            yield outcome
        return
    while True:
        with read_only():
            form = next(outcome, outcome)
        if isinstance(form, Iterator):  # it has run out
            return
        yield form


def _attach(nodes: Sequence[Node], attached: bool = True) -> None:
    for node in nodes:
        node.attach(attached)


def _region_of(node: Node, op: Builder, outcome: Outcome) -> Region:
    """What a rule returned, as a replacement for each output that is used. Nodes that it does not need are dropped."""
    if outcome is None or isinstance(outcome, str):
        raise Declined(outcome or "")
    results = [outcome] if isinstance(outcome, Tensor) else list(outcome)
    results += [None] * (len(node.outputs) - len(results))
    replacements: dict[Tensor, Tensor] = {}
    for old, new in zip(node.outputs, results, strict=True):
        if not old.uses:
            continue
        if new is None:
            raise Declined(f"it cannot give {old.name!r}")
        if not isinstance(new, Tensor):
            raise Mismatch(f"it returned {type(new).__name__}, not a tensor")
        if new.dtype != old.dtype != UNKNOWN_TYPE or (new.static and old.static and new.shape != old.shape):
            raise Mismatch(f"it gives {new.dtype}{list(new.shape)} for {old.dtype}{list(old.shape)}")
        if old.is_output and (new.is_port or isinstance(new, Constant) or new in replacements.values()):
            # The output's name must live on, and this tensor cannot take it.
            if node.op == ("Reshape" if new.static else "Identity") and new is node.x:
                raise Declined("")
            new = op.copy(new) if isinstance(new, Constant) else op.pass_on(new)
        replacements[old] = new
    emitted = set(op.emitted)
    fresh = [new for new in replacements.values() if new.producer in emitted]
    region = Region(node, ancestors(fresh, lambda n: [x for x in n.inputs if x.producer in emitted]), replacements)
    if any(x.producer is node for x in region.reads):
        raise Mismatch("its result reads the node that it replaces")
    return region
