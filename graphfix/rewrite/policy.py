"""Decides among the forms that a rule offers."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from graphfix.rewrite.proposal import Proposal
from graphfix.targets.profile import Target

Policy: TypeAlias = Callable[[Iterable[Proposal], Target], Iterable[Proposal]]
"""Puts the forms in order of preference. The first that passes its check is accepted."""


def first_legal(offered: Iterable[Proposal], target: Target) -> Iterator[Proposal]:
    """The rule's own order, with those last that other rules would have to legalise."""
    refused = []
    for proposal in offered:
        if proposal.is_legal(target):
            yield proposal
        else:
            refused.append(proposal)
    yield from refused
