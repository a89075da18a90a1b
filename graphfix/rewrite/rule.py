"""Rules, and the passes that group them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx

from graphfix.errors import unknown
from graphfix.ir.contrib import kernels
from graphfix.ir.node import Node
from graphfix.ir.tensor import Tensor
from graphfix.rewrite.builder import Builder
from graphfix.targets.profile import Target

Outcome: TypeAlias = Tensor | Sequence[Tensor | None] | str | None
"""What replaces a node's outputs. None, or a reason, declines."""
RuleFunction: TypeAlias = Callable[[Node, Builder], Outcome | Iterator[Outcome]]
"""A generator offers several forms, the best first."""


@dataclass(frozen=True)
class Rule:
    function: RuleFunction
    ops: frozenset[str]
    always: bool = False
    fixes: str = ""
    open_shapes: bool = False
    any_opset: bool = False
    assumes: str = ""
    samples_only: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return first_line(self.function.__doc__)

    @cached_property
    def yields(self) -> bool:
        """Whether it may offer several forms."""
        return inspect.isgeneratorfunction(self.function)

    def __call__(self, node: Node, op: Builder) -> Outcome:
        """The rule's first form, for another rule to build on."""
        outcome = self.function(node, op)
        return next(outcome, None) if isinstance(outcome, Iterator) else outcome


def rule(
    *ops: str,
    always: bool = False,
    fixes: str = "",
    open_shapes: bool = False,
    any_opset: bool = False,
    assumes: str = "",
    samples_only: bool = False,
) -> Callable[[RuleFunction], Rule]:
    """Makes a function the rule for these operators, or for all if none is named.

    A rule runs on nodes that the target refuses, or with `fixes`, on those that it refuses for that kind of reason.
    With `always` it runs on any node, but in an installed pass it may not turn legal nodes into refused ones. It sees
    only valid nodes of the working opset with fixed shapes, unless `any_opset` or `open_shapes` lets the others in.
    An operator of another domain is named with it, as in "com.microsoft.Gelu", and reaches no other rule.
    `assumes` is a condition on the data, which the run tells the user of. If stress values would break it, the rule is
    checked on the `samples_only`.
    """
    for op in ops:
        if not isinstance(op, str):
            raise TypeError('Name the operators that the rule is for, as in @rule("Relu").')
        if "." not in op and not onnx.defs.has(op) and ("", op) not in kernels():
            standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
            raise unknown("operator", op, standard | {f"{domain}.{name}" for domain, name in kernels() if domain})
    if samples_only and not assumes:
        raise TypeError("A rule that is checked on the samples only must say what it assumes.")
    if not all(map(onnx.defs.has, ops)):  # only ONNX's own operators are brought to the working opset
        any_opset = True
    return lambda function: Rule(function, frozenset(ops), always, fixes, open_shapes, any_opset, assumes, samples_only)


@dataclass(frozen=True, eq=False)
class Pass:
    """Rules that run together, and have one line in the report."""

    name: str
    rules: Sequence[Rule]
    summary: str = ""
    optional: bool = False
    """Whether it runs only where the target's profile lists it under `optimize`."""
    port_type: Callable[[Tensor, Target], np.dtype[Any] | None] | None = None
    """Chooses another element type for one of the graph's inputs or outputs."""
    for_8_bits: bool = False
    """Whether it runs after all others, on a target that quantizes, and only with real inputs."""
    rescues: bool = False
    """Whether it costs so many cycles that it runs only on a model that 8 bits still ruin."""
    plan: Literal["", "scales", "tails"] = ""
    """What is worked out before it runs, for its rules to read in `op.equalization`."""
    _by_op: dict[str, list[Rule]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, *modules: ModuleType, name: str = "", **options: Any) -> "Pass":
        """The rules of these modules, in the order in which they are written, named after the first module."""
        rules = [value for module in modules for value in vars(module).values() if isinstance(value, Rule)]
        name = name or modules[0].__name__.rpartition(".")[2]
        return cls(name, list(dict.fromkeys(rules)), first_line(modules[0].__doc__), **options)

    @property
    def any_opset(self) -> bool:
        return all(rule.any_opset for rule in self.rules)

    def rules_for(self, op: str) -> Sequence[Rule]:
        if op not in self._by_op:
            self._by_op[op] = [rule for rule in self.rules if op in rule.ops or not (rule.ops or "." in op)]
        return self._by_op[op]


def first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]
