"""Nodes, as rules see them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from graphfix import limits
from graphfix.families import RANDOM_OPS
from graphfix.files.model import bodies, nested_nodes, standard
from graphfix.ir.guard import AttributeList, Attributes, Links, guarded_setattr
from graphfix.ir.schemas import WORKING_OPSET, Schema, make_attribute, schema_of
from graphfix.ir.tensor import Tensor


class Node(gs.Node):
    """One operator. Rules read nodes and never change them."""

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Tensor]  # type: ignore[assignment]
    outputs: list[Tensor]  # type: ignore[assignment]

    captured: tuple[str, ...] = ()
    """The names by which the node's bodies know its last inputs."""
    bodies: tuple[Body, ...] = ()
    """What rules rewrite and the file gets. The attributes keep the bodies as they came, which compute the same."""
    source: onnx.NodeProto | None = None
    """Its form in the user's file, for the doc string and metadata."""
    lineage: tuple[tuple[str, Hashable], ...] = ()
    """The rules that led here, each with the signature of the node that it replaced."""
    role = "npu"
    """Which part of a split model it belongs to."""
    kept = False
    """Whether a rule spelt it so on purpose. Rules that merely simplify then leave it alone."""
    invalid = ""
    stale = True
    touched = 0
    """The number of the last edit near it."""
    removed = False
    attached = True

    # graphsurgeon compares whole nodes, and does so each time one is unlinked.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = guarded_setattr

    def __init__(
        self,
        op: str,
        name: str,
        attrs: dict[str, Any],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        opset: int,
        domain: str = "",
    ) -> None:
        super().__init__(op, name, domain=domain)
        self.attrs = Attributes({k: AttributeList(v) if isinstance(v, list) else v for k, v in attrs.items()})
        self.inputs, self.outputs = Links(self, "outputs"), Links(self, "inputs")
        self.inputs.extend(inputs)
        self.outputs.extend(outputs)
        self.opset = opset
        self.origin = name
        """The name of the user's node that this one comes from."""

    @property
    def schema(self) -> Schema | None:
        return schema_of(self.op, self.opset, self.domain)

    @property
    def qualified_op(self) -> str:
        """The operator with its domain, as in com.microsoft.Gelu. A standard one has none."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def readable(self) -> bool:
        """Whether this is a standard operator in the form that rules are written against."""
        return not self.domain and not self.invalid and self.opset >= WORKING_OPSET and self.schema is not None

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (*self.inputs, *self.outputs) if tensor.name]

    @property
    def static(self) -> bool:
        return not [tensor for tensor in (*self.inputs, *self.outputs) if not tensor.static and tensor.name]

    @property
    def operands(self) -> list[Tensor]:
        """The inputs, less those that only the bodies use."""
        return self.inputs[: len(self.inputs) - len(self.captured)]

    @property
    def x(self) -> Tensor:
        """The first input."""
        return self.inputs[0]

    @property
    def y(self) -> Tensor:
        """The first output."""
        return self.outputs[0]

    @property
    def readers(self) -> list[Node]:
        return [reader for y in self.outputs for reader in y.consumers]

    @property
    def scope(self) -> dict[str, Tensor]:
        """The outer tensors that the bodies read, under the names that they use."""
        return dict(zip(self.captured, self.inputs[len(self.operands) :], strict=True))

    @property
    def foldable(self) -> bool:
        """Whether the outputs are constant, and storing them would not inflate the file."""
        if not any(y.constant for y in self.outputs):
            return False
        size = sum(y.size for y in self.outputs)
        return size <= limits.FOLDED_ELEMENTS or size <= sum(
            x.size for x in set(self.inputs) if not x.producer and x.constant
        )

    def attach(self, attached: bool = True) -> None:
        """Sets whether its inputs count it among their readers. A form that is only on offer must not show there."""
        if attached != self.attached:
            self.attached = attached
            for x in self.inputs:
                (list.append if attached else list.remove)(x.outputs, self)

    def input(self, index: int) -> Tensor | None:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index].name else None

    def ints(self, index: int, default: Iterable[int] = ()) -> list[int]:
        """The values of a constant input."""
        tensor = self.input(index)
        return list(default) if tensor is None else [int(value) for value in tensor.values.ravel().tolist()]

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute's value, else the specification's default, else `default`."""
        value = self.attrs.get(name)
        if value is None and self.schema:
            value = self.schema.defaults.get(name)
        if isinstance(value, onnx.AttributeProto):
            return helper.get_attribute_value(copy(value))
        return default if value is None else value

    @property
    def axis(self) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        axis = int(self.attr("axis"))
        return axis + self.x.rank if axis < 0 else axis

    @cached_property
    def form(self) -> Hashable:
        """Equal for nodes that apply the same function to their inputs."""
        attrs = sorted((name, _hashable(value)) for name, value in self.attrs.items())
        return self.op, self.domain, tuple(attrs), tuple(bool(y.name) for y in self.outputs), self.captured

    @cached_property
    def inner_nodes(self) -> list[onnx.NodeProto]:
        graphs = [value for value in self.attrs.values() if isinstance(value, onnx.AttributeProto)]
        if not graphs:
            return []
        return [node for body in bodies(onnx.NodeProto(attribute=graphs)) for node in nested_nodes(body.node)]

    @property
    def custom_domains(self) -> set[str]:
        return {self.domain, *(standard(node.domain) for node in self.inner_nodes)} - {""}

    @property
    def random(self) -> bool:
        training = self.input(2) if self.op == "Dropout" else None
        if training is not None:
            return not training.is_all(False)
        return self.op in RANDOM_OPS or any(node.op_type in (*RANDOM_OPS, "Dropout") for node in self.inner_nodes)

    def proto(self, inputs: Iterable[str], outputs: Iterable[str]) -> onnx.NodeProto:
        attributes = [make_attribute(name, value, self.schema) for name, value in self.attrs.items()]
        proto = onnx.NodeProto(op_type=self.op, input=inputs, output=outputs, attribute=attributes)
        if self.domain:
            proto.domain = self.domain
        return proto

    def detached(self) -> tuple[onnx.NodeProto, list[str]]:
        """The node under neutral names, to infer or run it alone, and the name given to each input."""
        names = [f"<in{index}>" if x.name else "" for index, x in enumerate(self.operands)]
        outputs = [f"<out{index}>" if y.name else "" for index, y in enumerate(self.outputs)]
        return self.proto(names, outputs), [*names, *self.captured]


@dataclass(eq=False)
class Body:
    """A branch of an If, or a step of a Loop or Scan."""

    name: str
    """The attribute that holds it."""
    shell: onnx.GraphProto
    """Its name and declared ports."""
    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    captured: dict[str, Tensor]
    """For each name in the outer node's scope that it reads, the tensor that stands in for it here."""
    given: list[Tensor]
    """What the outer node's operands were when it was read."""


def _hashable(value: Any) -> Hashable:
    if isinstance(value, onnx.AttributeProto):
        return value.SerializeToString()
    return tuple(value) if isinstance(value, list) else value
