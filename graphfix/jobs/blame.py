"""When the whole fails although each rewrite passed, finds the rewrite at fault and drafts again without it."""

from bisect import bisect_left
from dataclasses import replace

from graphfix.jobs.drafting import Draft, draft
from graphfix.jobs.request import Request
from graphfix.records.rewrites import Undone
from graphfix.rewrite.journal import Edit
from graphfix.verify.models import compare_with

MOST_DRAFTS = 12
# A rule that spoils the whole at this many nodes is left out everywhere.
_STRIKES = 3


class Blame:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._telling: set[int] = set()
        self._vetoed: dict[Edit, str] = {}

    def redraft(self, failed: Draft, sample: int) -> Draft | None:
        """Another draft, after this one failed on that sample. None if no rewrite is at fault."""
        if sample not in failed.held:
            # If a rewrite fails there, its own check says best why.
            self._telling.add(sample)
            failed = self._draft(failed)
            if not self._fails(failed, sample):
                return failed
        edits = failed.edits
        self._request.progress("looking for the rewrite that spoils the whole")
        # The first `count` edits are the fewest that fail.
        count = bisect_left(range(len(edits)), True, key=lambda n: self._fails(self._draft(failed, n), sample))
        if not count:
            return None
        culprit = edits[count - 1]
        self._vetoed[culprit] = "it passed its own check, but with it the whole model's outputs differ"
        if sum(edit.rule == culprit.rule for edit in self._vetoed) >= _STRIKES:
            for edit in edits:
                if edit.rule == culprit.rule:
                    self._vetoed.setdefault(edit, f"the rule spoilt the whole model at {_STRIKES} other nodes")
        return self._draft(failed)

    def _draft(self, earlier: Draft, budget: float = float("inf")) -> Draft:
        new = draft(self._request, earlier.reference, self._telling, self._vetoed, budget)
        return replace(new, undone=[*new.undone, *(Undone(*edit, reason) for edit, reason in self._vetoed.items())])

    def _fails(self, candidate: Draft, sample: int) -> bool:
        parts = list(candidate.parts.values())
        return not compare_with(candidate.reference, parts, every_rewrite_checked=True, indices=[sample]).equivalent
