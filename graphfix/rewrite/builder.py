"""What a rule builds its replacement with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from graphfix import limits
from graphfix.errors import Declined, Unrunnable
from graphfix.files.load import array_of, literal
from graphfix.files.model import element_type_of, opsets_of, standard
from graphfix.files.weights import Weight
from graphfix.ir.functions import definition_of
from graphfix.ir.graph import Graph
from graphfix.ir.guard import read_only
from graphfix.ir.infer import infer
from graphfix.ir.node import Node
from graphfix.ir.reader import captured_names
from graphfix.ir.schemas import WORKING_OPSET, Schema, plain_value, schema_of
from graphfix.ir.tensor import Constant, Tensor, Variable, absent
from graphfix.rewrite.equalization import Equalization
from graphfix.targets.profile import Target
from graphfix.verify.statistics import ActivationStatistics, Statistics

Operand: TypeAlias = Tensor | ArrayLike | None
_INT32 = np.dtype(np.int32)
_INT64 = np.dtype(np.int64)


class Builder:
    """Emits nodes: `op.Add(x, 1)` for any ONNX operator, and lower-case helpers that skip no-ops.

    Numbers and lists become constants of the type that the operator needs. Work on constants is done at once.
    """

    def __init__(
        self,
        graph: Graph,
        node: Node,
        target: Target,
        statistics: ActivationStatistics | None = None,
        equalization: Equalization | None = None,
    ) -> None:
        self.target = target
        self.equalization = equalization or Equalization()
        self.emitted: list[Node] = []
        self._graph, self._origin, self._statistics = graph, node.origin, statistics

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.emit(op, inputs, attrs)[0]

    def emit(
        self,
        op: str,
        inputs: Sequence[Operand],
        attrs: Mapping[str, Any] | None = None,
        outputs: int | Sequence[bool] = 1,
        opset: int = WORKING_OPSET,
    ) -> list[Tensor]:
        """One node. `outputs` is their number, or says for each whether it is wanted."""
        schema = schema_of(op, opset)
        if schema is None:
            raise ValueError(f"opset {opset} has no operator {op}")
        given = {name: _plain(value) for name, value in (attrs or {}).items() if value is not None}
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        node = self._add(op, given, self._tensors(inputs, schema), wanted, opset)
        if node.invalid:
            raise ValueError(f"it builds an invalid {op}: {node.invalid}")
        return self.folded(node) or list(node.outputs)

    def like(self, node: Node, inputs: Sequence[Operand], **attrs: Any) -> list[Tensor]:
        """The same operator on other inputs, with these attributes changed. None removes one."""
        return self.emit(node.op, inputs, node.attrs | attrs, [bool(y.name) for y in node.outputs], node.opset)

    def folded(self, node: Node) -> list[Tensor] | None:
        """The node's outputs as stored constants, unless they depend on the data or would inflate the file."""
        if not node.foldable:
            return None
        return [self.constant(y.values) if y.name else y for y in node.outputs]

    def inline(self, body: onnx.GraphProto, scope: Mapping[str, Tensor], opset: int) -> list[Tensor]:
        """Emits a body's nodes, with its inputs and captured names bound by `scope`, and returns its outputs."""
        tensors = {"": absent(), **scope} | {t.name: self.constant(array_of(t)) for t in body.initializer}
        for entry in body.node:
            values = literal(entry)
            if values is not None:
                tensors[entry.output[0]] = self.constant(values)
                continue
            captured, domain = captured_names(entry), standard(entry.domain)
            inputs = [tensors[name] for name in (*entry.input, *captured)]
            attrs = {attribute.name: plain_value(attribute) for attribute in entry.attribute}
            version = opsets_of(self._graph.shell)[domain] if domain else opset
            node = self._add(entry.op_type, attrs, inputs, list(map(bool, entry.output)), version, domain, captured)
            tensors.update(zip(entry.output, self.folded(node) or node.outputs, strict=True))
        return [tensors.get(port.name, tensors[""]) for port in body.output]

    def function_body(self, node: Node) -> list[Tensor]:
        """Emits the operator's definition in terms of others, as the ONNX specification gives it."""
        body, opset = definition_of(node)
        scope = dict(
            zip([port.name for port in body.input], [*node.inputs, *[absent()] * len(body.input)], strict=False)
        )
        return self.inline(body, scope, opset)[: len(node.outputs)]

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        return self._store(np.array(values, dtype, order="C"))  # a copy, as the array or its file may change later

    def copy(self, constant: Tensor) -> Tensor:
        """Another constant with the same values."""
        return self._store(constant.weight if isinstance(constant, Constant) else constant.values)

    def pass_on(self, x: Tensor) -> Tensor:
        """A node that does nothing. Some toolchains lose an Identity between two ports, but none loses a Reshape."""
        return self.Reshape(x, list(x.shape), allowzero=1 if 0 in x.shape else None) if x.static else self.Identity(x)

    @read_only(False)
    def keep(self, y: Tensor) -> Tensor:
        """Keeps the node that was just emitted for y from being simplified away."""
        if y.producer in self.emitted:
            y.producer.kept = True
        return y

    def statistics(self, x: Tensor, axis: int | None = None) -> Statistics:
        """The least, greatest and mean value of a tensor on the user's samples: of all, or of each slice along an axis.

        Without samples, this declines the rule.
        """
        if self._statistics is None:
            raise Declined("it needs real inputs, which --inputs gives")
        try:
            return self._statistics.of(x, axis)
        except Unrunnable as cause:
            raise Declined(str(cause)) from None

    def scalar(self, number: float, like: Tensor) -> Tensor:
        return self.constant(number, like.dtype)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return x if x.dtype == dtype else self.Cast(x, to=element_type_of(np.dtype(dtype)))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        if earlier := x.made_by("Reshape"):
            return self.reshape(earlier.x, shape)
        if isinstance(x, Constant):
            return self._store(x.weight.reshape(tuple(shape)))
        return self.Reshape(x, list(shape), allowzero=1 if 0 in shape else None)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        moved = [axis for axis in perm if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, [x.shape[axis] for axis in perm])
        return self.Transpose(x, perm=perm)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=axis % parts[0].rank)

    def slice(self, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
        """The positions in `ranges`, for each axis named there."""
        cuts = {axis % x.rank: r for axis, r in ranges.items() if r != range(x.shape[axis])}
        if not cuts:
            return x
        axes = sorted(cuts)
        starts, ends, steps = zip(*(_bounds(cuts[axis], x.shape[axis]) for axis in axes), strict=True)
        return self.Slice(x, starts, ends, axes, steps)

    @read_only(False)
    def _store(self, weight: Weight) -> Tensor:
        return Constant(self._graph.fresh_name(f"{self._origin}/constant"), weight)

    @read_only(False)
    def _add(
        self,
        op: str,
        attrs: dict[str, Any],
        inputs: Sequence[Tensor],
        wanted: Sequence[bool],
        opset: int,
        domain: str = "",
        captured: tuple[str, ...] = (),
    ) -> Node:
        if len(self.emitted) >= limits.EMITTED_NODES:
            raise Declined(f"it would take more than {limits.EMITTED_NODES} nodes")
        name = self._graph.fresh_name(f"{self._origin}/{op}")
        outputs = [Variable(self._graph.fresh_name(f"{name}_output")) if want else absent() for want in wanted]
        node = Node(op, name, attrs, inputs, outputs, opset, domain)
        node.origin, node.captured = self._origin, captured
        self.emitted.append(node)
        infer(node)
        return node

    def _tensors(self, operands: Sequence[Operand], schema: Schema) -> list[Tensor]:
        dtypes = {schema.input(i).group: x.dtype for i, x in enumerate(operands) if isinstance(x, Tensor) and x.name}
        tensors = []
        for index, operand in enumerate(operands):
            if operand is None or isinstance(operand, Tensor):
                tensors.append(absent() if operand is None else operand)
                continue
            parameter, values = schema.input(index), np.asarray(operand)
            if parameter.group not in dtypes:
                dtypes[parameter.group] = self._dtype_for(values, parameter.dtypes)
            tensors.append(self.constant(values, dtypes[parameter.group]))
        while tensors and not tensors[-1].name:
            tensors.pop()
        return tensors

    def _dtype_for(self, values: np.ndarray, allowed: frozenset[np.dtype[Any]]) -> np.dtype[Any]:
        if len(allowed) == 1:
            return next(iter(allowed))
        if values.dtype == _INT64 and _INT32 in allowed and not self.target.takes(_INT64):
            return _INT32 if np.array_equal(values.astype(_INT32), values) else _INT64
        return np.dtype(np.float32) if values.dtype == np.float64 else values.dtype


def _bounds(positions: range, size: int) -> tuple[int, int, int]:
    if len(positions) <= 1:
        start = positions[0] if positions else 0
        return start, start + len(positions), 1
    if positions.step > 0:
        return positions[0], min(positions[-1] + positions.step, size), positions.step
    # To Slice, -1 means the last position, so running to the front is spelt as going past it.
    return positions[0], positions[-1] - 1 if positions[-1] else -size - 1, positions.step


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, bool) else value
