"""Keeps account of what the rewriter does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphfix.ir.bodies import nested
from graphfix.ir.node import Node
from graphfix.ir.sketch import sketch
from graphfix.records.rewrites import PortChange, Rewrite, Step, Undone
from graphfix.rewrite.rule import Rule
from graphfix.verify.region import Region


class Edit(NamedTuple):
    """A rule's work at one of the user's nodes, or the change of a port's type."""

    pass_name: str
    rule: str
    node: str


class Journal:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.rewrites: dict[object, Rewrite] = {}
        self.edits: list[Edit] = []
        self.notes: list[str] = []
        self.undone: list[Undone] = []
        self.ports: list[PortChange] = []
        self.setbacks: dict[Node, str] = {}
        """Why the first rule that was tried on a refused node did not replace it."""
        self.fixed_by: dict[str, str] = {}
        """For each of the user's nodes that is gone, the pass that took it."""

    def step(self, name: str) -> Step:
        return self.steps.setdefault(name, Step(name))

    def rewrite(self, pass_name: str, rule: Rule, region: Region, error: float) -> None:
        form = pass_name, rule.name, *(tuple(node.op for node in nodes) for nodes in (region.before, region.after))
        if form not in self.rewrites:
            before = sketch(region.before, focus=[region.node])
            after = sketch(region.after, list(region.replacements.values()))
            self.rewrites[form] = Rewrite(pass_name, rule.name, rule.summary, before, after)
        self.rewrites[form].nodes.append(region.node.origin)
        step = self.step(pass_name)
        step.rewrites += 1
        step.rules[rule.name] = step.rules.get(rule.name, 0) + 1
        if error > step.largest_error or not step.tolerance:
            step.largest_error, step.tolerance = error, region.tolerance

    def nodes_of(self, rule: Rule) -> list[str]:
        return [node for rewrite in self.rewrites.values() if rewrite.rule == rule.name for node in rewrite.nodes]

    def removed(self, pass_name: str, nodes: Sequence[Node], fixing: bool = True) -> None:
        self.step(pass_name).nodes_changed += len(nodes)
        if fixing:
            for node in nested(nodes):
                self.fixed_by.setdefault(node.origin, pass_name)

    def undo(self, pass_name: str, rule: str, node: Node, reason: str) -> None:
        self.undone.append(Undone(pass_name, rule, node.origin, reason))
        self.setbacks[node] = f"{rule} was undone: {reason}"

    def retyped(self, edit: Edit, before: np.dtype, after: np.dtype) -> None:
        self.edits.append(edit)
        self.fixed_by.setdefault(edit.node, edit.pass_name)
        self.ports.append(PortChange(edit.node, before.name, after.name))
