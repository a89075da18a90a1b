"""Keeps the graph read-only while a rule runs, since a change made in place would escape the check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from onnx_graphsurgeon.util.misc import SynchronizedList

_read_only = ContextVar("read_only", default=False)
_MUTATORS = """
    __delitem__ __iadd__ __imul__ __ior__ __setitem__ append clear extend insert pop popitem remove reverse setdefault
    sort update
"""
_ADVICE = "in place, which no rule may. Build the new form with `op`, and return it"

Class = TypeVar("Class", bound=type)


class EditedInPlace(Exception):
    """A rule tried to change the graph itself."""


@contextmanager
def read_only(locked: bool = True) -> Iterator[None]:
    token = _read_only.set(locked)
    try:
        yield
    finally:
        _read_only.reset(token)


def guarded_setattr(owner: Any, name: str, value: Any) -> None:
    if _read_only.get():
        raise EditedInPlace(f"it tried to change the {name} of a node or tensor {_ADVICE}")
    object.__setattr__(owner, name, value)


def _guarded(what: str) -> Callable[[Class], Class]:
    def guard(method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            if _read_only.get():
                raise EditedInPlace(f"it tried to change {what} {_ADVICE}")
            return method(*arguments, **keywords)

        return guarded

    def decorate(cls: Class) -> Class:
        for name in _MUTATORS.split():
            if hasattr(cls, name):
                setattr(cls, name, guard(getattr(cls, name)))
        return cls

    return decorate


@_guarded("the graph's wiring")
class Links(SynchronizedList):
    """The tensors at one side of a node, or the nodes at one side of a tensor."""

    def __init__(self, owner: Any, other_side: str) -> None:
        self.parent_obj, self.field_name = owner, other_side


@_guarded("a node's attributes")
class Attributes(dict[str, Any]):
    pass


@_guarded("a node's attributes")
class AttributeList(list[Any]):
    pass
