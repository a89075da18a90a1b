"""Makes rules for onnxruntime's own operators, whose many optional inputs are best read by name."""

import inspect
from collections.abc import Callable
from functools import wraps

from graphfix import Builder, Node, Outcome, Rule, Tensor, rule

from .stable import widened


def contrib_rule(*ops: str) -> Callable[[Callable[..., Outcome]], Rule]:
    """The function gets the node, the builder and each input, with None for one that is left out.

    Half precision comes as float32 and is rounded to once at the end, as in onnxruntime's kernels.
    """

    def make(function: Callable[..., Outcome]) -> Rule:
        count = len(inspect.signature(function).parameters) - 2

        @wraps(function)
        def lower(node: Node, op: Builder) -> Outcome:
            if not node.static:
                return "its shapes are not fixed"
            for index, x in enumerate(node.inputs[count:], count + 1):
                if x.name:
                    return f"no standard form is known that has its input {index}, {x.name!r}"
            given = [node.input(index) for index in range(count)]
            outcome = function(node, op, *(None if x is None else widened(op, x) for x in given))
            if outcome is None or isinstance(outcome, str):
                return outcome
            results = [outcome] if isinstance(outcome, Tensor) else outcome
            pairs = zip(node.outputs, results, strict=False)
            return [op.cast(new, old.dtype) if new is not None and old.uses else None for old, new in pairs]

        return rule(*ops, open_shapes=True, any_opset=True)(lower)

    return make


def microsoft(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def plus(op: Builder, x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else op.Add(x, term)
