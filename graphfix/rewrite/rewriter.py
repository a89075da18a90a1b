"""Offers nodes to rules, and commits only those rewrites that pass their check."""

import time
from collections.abc import Callable, Sequence

from graphfix.errors import Declined, InputError
from graphfix.ir.graph import Graph
from graphfix.ir.infer import infer, signature
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.journal import Journal
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.pipeline import installed_rules
from graphfix.rewrite.ports import retype_ports
from graphfix.rewrite.proposal import check_progress, region_of
from graphfix.rewrite.rule import Pass, Rule
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations
from graphfix.verify.region import Mismatch, Region

_MOST_RESTARTS = 500
_REACH, _BREADTH = 4, 16


class Rewriter:
    def __init__(self, graph: Graph, target: Target, progress: Callable[[str], None] = lambda _: None) -> None:
        self.graph, self.target = graph, target
        self.samples: Sequence[Activations] | None = None
        """What rewrites are checked on. While it is None, they go unchecked, as in a dry run."""
        self.journal = Journal()
        self._progress = progress
        self._installed = installed_rules()
        self._edits = 0
        self._answers: dict[tuple[Node, str], tuple[int, bool]] = {}
        self._undone: set[tuple[Node, Rule]] = set()

    def repair(self, passes: Sequence[Pass]) -> list[str]:
        """Repairs nodes that are not valid ONNX, so that there is an original to run. Returns their names."""
        for step in passes:
            repairs = [rule for rule in step.rules if rule.fixes == "invalid"]
            if repairs and any(node.invalid for node in self.graph.nodes):
                self.sweep(Pass(step.name, repairs))
        return list(dict.fromkeys(node.origin for node in self.graph.nodes if node.lineage))

    def run_to_fixpoint(self, passes: Sequence[Pass]) -> None:
        """Runs each pass once all earlier ones are out of work, until none finds any."""
        self.journal.removed("dead nodes", self.graph.remove_unused(self.graph.nodes))
        self.graph.sort()
        # Passes that read any opset go first, as the nodes that they remove need no upgrade.
        early = [step for step in passes if step.any_opset]
        passes = [*early, UPGRADE, *(step for step in passes if step not in early)]
        # After its first sweep, a pass looks only near the edits since. A whole round confirms the end.
        restarts = 0
        while restarts < _MOST_RESTARTS:
            index, start, swept_at = 0, self._edits, dict.fromkeys(passes, 0)
            self._answers.clear()
            while index < len(passes):
                step, edits = passes[index], self._edits
                self.sweep(step, swept_at[step])
                swept_at[step] = edits + 1
                again = self._edits != edits and restarts < _MOST_RESTARTS
                index, restarts = 0 if again else index + 1, restarts + again
            if self._edits == start:
                return

    def sweep(self, step: Pass, since: int = 0) -> None:
        """Offers each node touched `since` that edit to the pass, producers first, and then each node that it emits."""
        if since > self._edits:
            return
        started, edits = time.perf_counter(), self._edits
        self._progress(step.name)
        graph, visited = self.graph, []
        if step.port_type:
            for cast in retype_ports(graph, self.target, step, self.samples or (), self.journal):
                self._edits += 1
                self._touch_around(cast.tensors)
        pending = graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.removed:
                continue
            if node.stale:
                infer(node)
                node.touched = self._edits + 1
            emitted = self._offer(node, step) if node.touched >= since else None
            if emitted is None:
                visited.append(node)
            else:
                pending += reversed(emitted)
        if self._edits != edits:
            graph.nodes = visited
            graph.sort()
        self.journal.step(step.name).seconds += time.perf_counter() - started

    def _offer(self, node: Node, step: Pass) -> list[Node] | None:
        for rule in () if node.domain else step.rules_for(node.op):
            if not rule.any_opset and (not node.readable or (rule.always and node.kept)):
                continue
            if not (rule.always or self._is_refused(node, rule.fixes)) or not (rule.open_shapes or node.static):
                continue
            if (node, rule) not in self._undone and (emitted := self._attempt(rule, node, step)) is not None:
                return emitted
        return None

    def _is_refused(self, node: Node, kind: str) -> bool:
        """Remembered until an edit comes near, as every pass asks."""
        asked_at, answer = self._answers.get((node, kind), (-1, False))
        if asked_at < node.touched:
            answer = self.target.refuses(node, kind)
            self._answers[node, kind] = self._edits, answer
        return answer

    def _attempt(self, rule: Rule, node: Node, step: Pass) -> list[Node] | None:
        op = Builder(self.graph, node, self.target)
        try:
            outcome = rule(node, op)
            if outcome is None and not op.emitted:
                return None
            region = region_of(node, op, outcome)
            check_progress(rule, region, self.target, rule not in self._installed)
            # A node that is not valid ONNX has no meaning to compare with.
            error = 0.0 if self.samples is None or node.invalid else region.verify(self.samples)
        except (InputError, OSError, MemoryError):
            raise
        except Exception as cause:  # a rule may be anyone's, and its faults must not end the run
            for unused in op.emitted:
                unused.inputs.clear()
            if not isinstance(cause, Declined):
                self._undone.add((node, rule))
                self.journal.undo(
                    step.name, rule.name, node, str(cause) if isinstance(cause, Mismatch) else f"it raised {cause!r}"
                )
            elif str(cause) and not rule.always:
                self.journal.setbacks.setdefault(node, f"{rule.name} declined: {cause}")
            return None
        self._commit(rule, region, step, error)
        return region.after

    def _commit(self, rule: Rule, region: Region, step: Pass, error: float) -> None:
        node = region.node
        near = [*region.replacements.values(), *region.roots, *(new.y for new in region.after)]
        self.journal.rewrite(step.name, rule, region, error)
        lineage = (*node.lineage, (rule.name, None if rule.always else signature(node)))
        for new in region.after:
            new.lineage, new.role, new.kept = lineage, node.role, new.kept or node.kept
        for old, replacement in region.replacements.items():
            if replacement.producer in region.after and not replacement.is_output:
                replacement.name = old.name  # so that the user still finds their tensors
            self.graph.redirect(old, replacement)
        heir = region.replacements.get(node.y, node.y).producer
        if heir in region.after and heir.op == node.op:
            heir.name, heir.source = node.name, node.source
        removed = self.graph.remove_unused([node])
        self.journal.removed(step.name, removed, fixing=step.name != UPGRADE.name)
        for activations in self.samples or ():
            for y in (y for gone in removed for y in gone.outputs):
                del activations[y]
        self._edits += 1
        self._touch_around(near)

    def _touch_around(self, tensors: list[Tensor]) -> None:
        for node in (x.producer for x in tensors if x.producer):
            node.touched = self._edits
        for _ in range(_REACH):
            readers = [node for x in tensors for node in x.consumers[:_BREADTH] if node.touched != self._edits]
            for node in readers:
                node.touched = self._edits
            tensors = [y for node in readers[:_BREADTH] for y in node.outputs]
