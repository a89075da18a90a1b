"""The small expressions with which a profile describes a refused form, such as `axis != x.rank - 1`."""

import ast
import math
from collections.abc import Iterable
from typing import Any

import onnx

from graphfix.errors import Declined, InputError, unknown
from graphfix.ir.bounds import bounds
from graphfix.ir.node import Node
from graphfix.ir.schemas import WORKING_OPSET, schema_of
from graphfix.ir.tensor import Tensor

_FUNCTIONS = {f.__name__: f for f in (abs, all, any, len, max, min, range, sum, zip, math.prod)}
# Under names that no parameter can have, as Clip's are called min and max too.
_CALLED = {f"{name}()": function for name, function in _FUNCTIONS.items()}
_NAMES = {"op", "given", "x", "y", "inputs", "outputs", *_CALLED}
_FIELDS = {
    "cofactors",
    "constant",
    "dtype",
    "is_input",
    "is_output",
    "least",
    "made_by",
    "maker",
    "number",
    "rank",
    "read_by",
    "readers",
    "shape",
    "size",
    "uses",
    "value",
}
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Call),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.GeneratorExp, ast.ListComp, ast.comprehension),
    *(ast.boolop, ast.cmpop, ast.expr_context, ast.Not, ast.USub),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)
_ONES = ("dilations", "strides")


class Condition:
    """Python's syntax for arithmetic and comparisons, over one node's attributes and tensors, and nothing else."""

    def __init__(self, text: str, ops: Iterable[str]) -> None:
        self.text = " ".join(text.split())
        try:
            tree = ast.parse(self.text, mode="eval")
        except (SyntaxError, ValueError, RecursionError) as error:
            raise InputError(f"The condition {self.text!r} is malformed: {getattr(error, 'msg', error)}.") from None
        parts = list(ast.walk(tree))
        bound = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        names = _NAMES | bound | {name for op in ops for name in _parameters(op)}
        for part in parts:
            if isinstance(part, ast.Call) and isinstance(part.func, ast.Name) and part.func.id in _FUNCTIONS:
                part.func.id += "()"
            elif not isinstance(part, _SYNTAX) or isinstance(part, ast.Call):
                raise InputError(f"The condition {self.text!r} may only compare, add and call {', '.join(_FUNCTIONS)}.")
            if isinstance(part, ast.Name) and part.id not in names:
                raise unknown("name", part.id, names)
            if isinstance(part, ast.Attribute) and part.attr not in _FIELDS:
                raise unknown("tensor field", part.attr, _FIELDS)
        self._code = compile(tree, "<profile>", "eval")

    def holds(self, node: Node) -> bool:
        try:
            return bool(eval(self._code, _Facts(node)))
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, Declined) as error:
            if not node.readable or not node.static:  # such a node is judged again once it is in the working form
                return False
            raise InputError(f"The profile's condition {self.text!r} fails on {node.origin!r}: {error}.") from None


class _TensorFacts:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __getattr__(self, field: str) -> Any:
        tensor = self._tensor
        match field:
            case "shape":
                return list(tensor.shape)
            case "dtype":
                return tensor.dtype.name
            case "value":
                return tensor.values.tolist() if tensor.constant else None
            case "least":
                return bounds(tensor)[0]
            case "made_by":
                return tensor.producer.op if tensor.producer else ""
            case "maker":
                return tensor.producer and _Facts(tensor.producer)
            case "read_by":
                return [node.op for node in tensor.consumers]
            case "readers":
                return [_Facts(node) for node in tensor.consumers]
            case "number":
                return tensor.values.item() if tensor.constant and tensor.size == 1 else math.nan
            case "cofactors":
                return [_TensorFacts(factor) for factor in _cofactors(tensor)]
        return getattr(tensor, field)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TensorFacts) and self._tensor is other._tensor


class _Facts(dict[str, Any]):
    """Looks each name up on the node, only when the condition reaches it."""

    def __init__(self, node: Node) -> None:
        super().__init__(_CALLED, __builtins__={})
        self._node = node

    def __missing__(self, name: str) -> Any:
        node = self._node
        if name in ("op", "given"):
            return node.op if name == "op" else list(node.attrs)
        if name in ("x", "y"):
            return _TensorFacts(getattr(node, name))
        if name in ("inputs", "outputs"):
            return [_TensorFacts(tensor) for tensor in getattr(node, name) if tensor.name]
        for index, parameter in enumerate(node.schema.inputs if node.schema else ()):
            if parameter.name == name:
                tensor = node.input(index)
                return None if tensor is None else _TensorFacts(tensor)
        value = node.attr(name)
        if value is None:
            return self._implied(name)
        return node.axis if name == "axis" else value

    def _implied(self, name: str) -> Any:
        """Defaults that the specification gives only in words."""
        node, axes = self._node, self._node.x.rank - 2
        if name == "kernel_shape":
            return list(node.inputs[1].shape[2:])
        if name == "perm":
            return list(reversed(range(node.x.rank)))
        if name in _ONES:
            return [1] * axes
        return [0] * 2 * axes if name == "pads" else None


def _cofactors(tensor: Tensor) -> list[Tensor]:
    """What the tensor is multiplied by, through the products that are its only reader, and through their operands."""
    found = []
    while tensor.uses == 1 and tensor.consumers and tensor.consumers[0].op == "Mul":
        product = tensor.consumers[0]
        for operand in product.inputs:
            if operand is not tensor:
                found.append(operand)
                if operand.uses == 1 and operand.producer and operand.producer.op == "Mul":
                    found += operand.producer.inputs
        tensor = product.y
    return found


def _parameters(op: str) -> list[str]:
    schema = schema_of(op, WORKING_OPSET) or schema_of(op, onnx.defs.onnx_opset_version())
    return [*schema.defaults, *(parameter.name for parameter in schema.inputs)] if schema else []
