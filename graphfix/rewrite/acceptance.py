"""Decides whether a proposed form may enter the graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphfix.errors import Declined
from graphfix.ir.infer import signature
from graphfix.rewrite.pipeline import installed_rules
from graphfix.rewrite.proposal import Proposal
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations
from graphfix.verify.rewrites import Imprecise, Mismatch, RewriteCheck
from graphfix.verify.sensitivity import CANCELLATION, MAGNIFIER, RANKING, STEP, Sensitivity, has_learnt_weights
from graphfix.verify.tolerance import SLACK

MOST_REPEATS = 12
_BEFORE_A_STEP = "it rounds differently, and a threshold, a rounding or an integer Cast follows"


class Acceptance:
    """Raises Declined for a form that is of no use or not safe here, and Mismatch for one that is wrong."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._installed = installed_rules()
        self.sensitivity = Sensitivity()
        self.last_resort = False
        """Whether exact ways have run out, so that a refused node may now round differently before a step."""
        self.postponed = False
        """Whether a form is waiting for that."""
        self.remarks: dict[str, dict[str, None]] = {}
        """For each kind of shortfall that the user must hear of, the nodes at which it happened."""

    def check_progress(self, proposal: Proposal) -> None:
        """Declines what would undo other rules' work, or go round in a circle."""
        rule, region, refuses = proposal.rule, proposal.region, self._target.refuses
        node = region.node
        if sum(name == rule.name for name, _ in node.lineage) >= MOST_REPEATS:
            self._remark(f"{rule.name} was stopped after rewriting its own result {MOST_REPEATS} times", proposal)
            raise Declined("it reaches no fixpoint")
        if rule.any_opset or rule.fixes == "sharing":
            return
        if rule.always:
            if rule in self._installed and any(map(refuses, region.after)) and not any(map(refuses, region.before)):
                raise Declined("")
            return
        earlier = {signature(node), *(form for _, form in node.lineage)}
        if any(signature(new) in earlier and refuses(new) for new in region.after):
            raise Declined("it leads back to a refused form")

    def verify(self, proposal: Proposal, samples: Sequence[Activations]) -> float:
        """Returns the largest error."""
        rule, region = proposal.rule, proposal.region
        # The user must hear why a rule of their own was left out. A built-in one merely does not apply.
        unsafe = Declined if rule in self._installed else Mismatch
        needed = not rule.always or any(map(self._target.refuses, region.before))
        meets = partial(self.sensitivity.meets, tensors=region.replacements)
        slack = SLACK if needed else SLACK / 10
        check = RewriteCheck(
            region,
            slack=0 if meets(MAGNIFIER) else slack,
            strict=meets(CANCELLATION),
            gives_up_float64=self._gives_up_float64(proposal),
            trusts_finite=rule in self._installed,
            samples_only=rule.samples_only,
        )
        try:
            check.run(samples)
        except Imprecise as cause:
            raise unsafe(str(cause)) from None

        # Behind learnt weights, ties and cancellation are chance, which the old nodes run as much as the new.
        is_plain = not needed and not check.identical and not any(map(has_learnt_weights, region.before))
        if is_plain and rule in self._installed and (meets(RANKING) or meets(CANCELLATION)):
            raise Declined("it rounds differently, and a ranking or a difference follows")
        if not check.identical and meets(STEP):
            if not needed:
                raise unsafe(_BEFORE_A_STEP)
            if not self.last_resort:
                self.postponed = True
                raise Declined("")
            self._remark(
                f"{self._target.name} leaves no exact form, so a value on a step's boundary may fall otherwise",
                proposal,
            )
        if rule.assumes:
            self._remark(rule.assumes, proposal)
        if not check.stressed and not rule.samples_only:
            self._remark("No stress value could be tried, so a rewrite was checked on the samples alone", proposal)
        return check.error

    def _gives_up_float64(self, proposal: Proposal) -> bool:
        """Whether a built-in rule moves the work to float32, as the target has nothing wider."""
        if proposal.rule not in self._installed or self._target.takes(np.float64):
            return False
        doubles = [node for node in proposal.region.after if any(x.dtype == np.float64 for x in node.tensors)]
        return bool(doubles) and all(node.op == "Cast" for node in doubles)

    def _remark(self, text: str, proposal: Proposal) -> None:
        self.remarks.setdefault(text, {})[proposal.region.node.origin] = None
