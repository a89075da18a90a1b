"""Disjoint sets."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)


class Unions(Generic[Member]):
    def __init__(self) -> None:
        self._groups: dict[Member, list[Member]] = {}

    def group_of(self, member: Member) -> list[Member]:
        """The same list for all its members."""
        return self._groups.setdefault(member, [member])

    def join(self, *members: Member) -> None:
        for member in members[1:]:
            small, large = sorted((self.group_of(member), self.group_of(members[0])), key=len)
            if small is not large:
                large += small
                self._groups |= dict.fromkeys(small, large)
