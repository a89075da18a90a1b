"""Offers nodes to rules, and commits only those rewrites that pass their check."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from graphfix.errors import Declined, InputError
from graphfix.files.inputs import Sample
from graphfix.ir.graph import Graph
from graphfix.ir.guard import EditedInPlace
from graphfix.ir.infer import infer, signature
from graphfix.ir.node import Body, Node
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.acceptance import Acceptance
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.equalization import Equalization
from graphfix.rewrite.journal import Edit, Journal
from graphfix.rewrite.opset import UPGRADE
from graphfix.rewrite.policy import Policy, first_legal
from graphfix.rewrite.ports import narrower_type, retype_port
from graphfix.rewrite.proposal import Proposal, proposals
from graphfix.rewrite.rule import Pass, Rule
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations
from graphfix.verify.bodies import body_samples
from graphfix.verify.rewrites import Mismatch
from graphfix.verify.sensitivity import HAZARDS, Sensitivity
from graphfix.verify.statistics import ActivationStatistics

_REACH, _BREADTH = 4, 16


class Rewriter:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        progress: Callable[[str], None] = lambda _: None,
        policy: Policy = first_legal,
    ) -> None:
        self.graph, self.target = graph, target
        self.samples: Sequence[Activations] | None = None
        """What rewrites are checked on. While it is None, they go unchecked."""
        self.checks_optional = True
        """To learn only which blockers will remain, the rewrites that the target does not need can go unchecked."""
        self._given: Sequence[Sample] = ()
        """All of the user's samples."""
        self._statistics: ActivationStatistics | None = None
        self.equalization = Equalization()
        self.vetoed: Collection[Edit] = ()
        self.budget = math.inf
        """How many edits may be made. With fewer and fewer, the one that spoils the whole can be found."""
        self.journal = Journal()
        self.acceptance = Acceptance(target)
        self._progress, self._policy = progress, policy
        self._is_body = False
        self._new_sensitivity: Callable[[], Sensitivity] = Sensitivity
        self.edit_count = 0
        self._answers: dict[tuple[Node, str], tuple[int, bool]] = {}
        self._failed: set[tuple[Node, Rule]] = set()

    def check_on(self, samples: Sequence[Sample], held: Iterable[int], are_real: bool) -> ActivationStatistics:
        """From now on, rewrites are checked on the `held` samples. Returns the statistics of all.

        Rules read those, and ports must fit the samples, only if they are the user's own.
        """
        self.samples = [Activations(self.graph, samples[index]) for index in held]
        statistics = ActivationStatistics(self.graph, samples, self.samples)
        if are_real:
            self._given, self._statistics = samples, statistics
        return statistics

    @contextmanager
    def inside(self, node: Node, body: Body) -> Iterator["Rewriter"]:
        """A rewriter for the body, which keeps account together with this one."""
        inner = Rewriter(self.graph.subgraph(body), self.target, self._progress, self._policy)
        inner.journal, inner.vetoed, inner.budget = self.journal, self.vetoed, self.budget
        inner.acceptance.remarks, inner._is_body = self.acceptance.remarks, True
        inner.checks_optional = self.checks_optional
        if self.samples is not None:
            inner.samples = body_samples(node, body, inner.graph, self.samples)
        # A body's results go on to the node's outputs, and in a loop, back to the body's inputs.
        onward, sensitivity = [*node.outputs, *body.inputs], self._new_sensitivity()
        hazards = [hazard for hazard in HAZARDS if sensitivity.meets(hazard, onward)]
        inner._new_sensitivity = lambda: Sensitivity(dict.fromkeys(hazards, inner.graph.outputs))
        yield inner
        body.nodes, body.outputs = inner.graph.nodes, inner.graph.outputs

    def forget_refusals(self) -> None:
        """A limit may look further than an edit's neighbours are touched."""
        self._answers.clear()

    def sweep(self, step: Pass, since: int = 0) -> None:
        """Offers each node touched `since` that edit to the pass, producers first, and then each node that it emits."""
        if since > self.edit_count:
            return
        started, edits = time.perf_counter(), self.edit_count
        self._progress(step.name)
        graph, visited = self.graph, []
        self.acceptance.sensitivity = self._new_sensitivity()
        if step.port_type and not self._is_body:
            self._retype_ports(step)
        pending = graph.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.removed:
                continue
            if node.stale:
                infer(node)
                node.touched = self.edit_count + 1
            emitted = self._offer(node, step) if node.touched >= since else None
            if emitted is None:
                visited.append(node)
            else:
                pending += reversed(emitted)
        if self.edit_count != edits:
            graph.nodes = visited
            graph.sort()
        self.journal.step(step.name).seconds += time.perf_counter() - started

    def _retype_ports(self, step: Pass) -> None:
        for port in dict.fromkeys((*self.graph.inputs, *self.graph.outputs)):
            edit = Edit(step.name, "port_type", port.name)
            if not self._may_make(edit) or (dtype := narrower_type(port, step, self.target, self._given)) is None:
                continue
            self.journal.retyped(edit, port.dtype, dtype)
            cast = retype_port(self.graph, port, dtype, self.samples or ())
            self.edit_count += 1
            self._touch_around(cast.tensors)
            self.graph.remove_unused([cast])  # after an input that nothing reads

    def _may_make(self, edit: Edit) -> bool:
        """No file can be written without the changes of opset."""
        return edit.pass_name == UPGRADE.name or (len(self.journal.edits) < self.budget and edit not in self.vetoed)

    def _offer(self, node: Node, step: Pass) -> list[Node] | None:
        for rule in step.rules_for(node.qualified_op):
            if not rule.any_opset and (not node.readable or (rule.always and node.kept)):
                continue
            if node.bodies and not (rule.ops or rule.any_opset):  # a rule for all operators does not expect them
                continue
            if not (rule.always or self._is_refused(node, rule.fixes)) or not (rule.open_shapes or node.static):
                continue
            if (node, rule) in self._failed or not self._may_make(Edit(step.name, rule.name, node.origin)):
                continue
            if (emitted := self._attempt(rule, node, step)) is not None:
                return emitted
        return None

    def _is_refused(self, node: Node, kind: str) -> bool:
        """Remembered until an edit comes near, as every pass asks."""
        asked_at, answer = self._answers.get((node, kind), (-1, False))
        if asked_at < node.touched:
            if node.bodies and not kind:  # what is refused inside is rewritten there
                answer = self.target.own_refusal(node) is not None
            else:
                answer = self.target.refuses(node, kind)
            self._answers[node, kind] = self.edit_count, answer
        return answer

    def _attempt(self, rule: Rule, node: Node, step: Pass) -> list[Node] | None:
        """Returns the new nodes, if one of the rule's forms was accepted."""
        try:
            op = Builder(self.graph, node, self.target, self._statistics, self.equalization)
            with closing(proposals(rule, node, op)) as offered:
                accepted = self._first_accepted(self._policy(offered, self.target) if rule.yields else offered, step)
        except (InputError, OSError, MemoryError):
            raise
        except Exception as cause:  # a rule may be anyone's, and its faults must not end the run
            self._set_back(rule, node, step, cause)
            return None
        if accepted is None:
            return None
        proposal, error = accepted
        self._commit(proposal, step, error)
        return proposal.region.after

    def _first_accepted(self, ranked: Iterable[Proposal], step: Pass) -> tuple[Proposal, float] | None:
        for proposal in ranked:
            node = proposal.region.node
            try:
                with proposal.attached():
                    self.acceptance.check_progress(proposal)
                    # A node that is not valid ONNX has no meaning to compare with.
                    if self.samples is None or node.invalid or (proposal.rule.always and not self.checks_optional):
                        return proposal, 0.0
                    return proposal, self.acceptance.verify(proposal, self.samples)
            except (Declined, Mismatch) as cause:
                self._set_back(proposal.rule, node, step, cause)
        return None

    def _set_back(self, rule: Rule, node: Node, step: Pass, cause: Exception) -> None:
        if not isinstance(cause, Declined):
            self._failed.add((node, rule))
            reason = str(cause) if isinstance(cause, Mismatch | EditedInPlace) else f"it raised {cause!r}"
            self.journal.undo(step.name, rule.name, node, reason)
        elif str(cause) and not rule.always:
            self.journal.setbacks.setdefault(node, f"{rule.name} declined: {cause}")

    def _commit(self, proposal: Proposal, step: Pass, error: float) -> None:
        rule, region, node = proposal.rule, proposal.region, proposal.region.node
        for new in region.after:
            new.attach()
        near = [*region.replacements.values(), *region.roots, *(new.y for new in region.after)]
        self.journal.rewrite(step.name, rule, region, error)
        if step.name != UPGRADE.name:
            self.journal.edits.append(Edit(step.name, rule.name, node.origin))
        lineage = (*node.lineage, (rule.name, None if rule.always else signature(node)))
        for new in region.after:
            new.lineage, new.role, new.kept = lineage, node.role, new.kept or node.kept
        for old, replacement in region.replacements.items():
            if replacement.producer in region.after and not replacement.is_output:
                replacement.name = old.name  # so that the user still finds their tensors
            self.graph.redirect(old, replacement)
            if self._statistics:
                self._statistics.inherit(old, replacement)
        heir = region.replacements.get(node.y, node.y).producer
        if heir in region.after and heir.op == node.op:
            heir.name, heir.source = node.name, node.source
        removed = self.graph.remove_unused([node])
        self.journal.removed(step.name, removed, fixing=step.name != UPGRADE.name)
        for activations in self.samples or ():
            for y in (y for gone in removed for y in gone.outputs):
                del activations[y]
        self.edit_count += 1
        self._touch_around(near)

    def _touch_around(self, tensors: list[Tensor]) -> None:
        for node in (x.producer for x in tensors if x.producer):
            node.touched = self.edit_count
        for _ in range(_REACH):
            readers = [node for x in tensors for node in x.consumers[:_BREADTH] if node.touched != self.edit_count]
            for node in readers:
                node.touched = self.edit_count
            tensors = [y for node in readers[:_BREADTH] for y in node.outputs]
