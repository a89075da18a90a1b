"""Reads the bodies of If, Loop and Scan as nodes like any others, and finds the types at their borders."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import onnx

from graphfix.errors import Declined, InputError
from graphfix.files.model import copy_without
from graphfix.ir.evaluate import ancestors
from graphfix.ir.node import Body, Node
from graphfix.ir.reader import free_names, read_nodes
from graphfix.ir.tensor import OPEN, Constant, Tensor, Variable
from graphfix.ir.types import Type, read_type, take_declared_types, type_of

Infer: TypeAlias = Callable[[Node], None]
_COUNTER_AND_CONDITION = (np.dtype(np.int64), np.dtype(bool))


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes, and those inside their bodies."""
    for node in nodes:
        yield node
        for body in node.bodies:
            yield from nested(body.nodes)


def inner_tensors(node: Node, x: Tensor) -> list[Tensor]:
    """The tensors in the node's bodies that may take their values from its input `x`."""
    names = [name for name, outer in node.scope.items() if outer is x]
    found = [body.captured[name] for body in node.bodies for name in names if name in body.captured]
    if x in node.operands:
        found += [inner for body in node.bodies for inner in body.inputs]
    return found


def read_bodies(node: Node, infer: Infer) -> tuple[Body, ...]:
    """The node's bodies, for the types that its inputs have now. `infer` types each of their nodes."""
    bodies = []
    for name, attribute in node.attrs.items():
        if not isinstance(attribute, onnx.AttributeProto) or attribute.type != onnx.AttributeProto.GRAPH:
            continue
        _check_ports(node, attribute.g)
        types = _input_types(node, attribute.g)
        # A Loop's state may change its shape from step to step, so its type is widened until it holds for them all.
        while True:
            body = _read(node, name, attribute.g, types, infer)
            widened = _after_a_step(node, body, types)
            if widened == types:
                break
            types = widened
        bodies.append(body)
    return tuple(bodies)


def knows_more(node: Node) -> bool:
    """Whether more is known of the node's inputs than when its bodies were read. Reading anew drops their rewrites."""
    scope = node.scope
    captured = [(old, scope[name]) for body in node.bodies for name, old in body.captured.items()]
    if any(new.constant and not old.constant for old, new in captured):
        return True
    pairs = [*zip(node.bodies[0].given, node.operands, strict=True), *captured]
    return any(type_of(new).adds_to(type_of(old)) for old, new in pairs)


def output_types(node: Node) -> list[Type] | None:
    """ONNX's own inference trusts a body's declared shapes, which may be stale, and gives a Loop's state none."""
    if node.op == "If" and len(node.bodies) == 2:
        if taken := _taken_branch(node):
            return _result_types(taken)
        first, second = map(_result_types, node.bodies)
        return [a.union(b) for a, b in zip(first, second, strict=True)]
    if node.op == "Loop" and node.bodies:
        body = node.bodies[0]
        results, states = _result_types(body)[1:], [type_of(x) for x in body.inputs[2:]]
        finals = [result.union(state) for result, state in zip(results, states, strict=False)]
        return finals + [_stacked(result, 0, OPEN) for result in results[len(states) :]]
    if is_scan(node) and node.bodies:
        results, states = _result_types(node.bodies[0]), len(node.operands) - node.attr("num_scan_inputs")
        source, axis = scanned_inputs(node)[0]
        steps = source.shape[axis] if source.ranked else OPEN
        axes = node.attr("scan_output_axes", [0] * (len(results) - states))
        return results[:states] + [_stacked(y, axis, steps) for y, axis in zip(results[states:], axes, strict=True)]
    return None


def cannot_run(body: Body) -> bool:
    """Whether every way through the body meets a node that does not fit the shapes of its inputs."""
    for node in body.nodes:
        if node.invalid and _has_valid_types(node):
            return True
        if node.op == "If" and node.bodies:
            taken = _taken_branch(node)
            reachable = [taken] if taken else node.bodies
            if all(map(cannot_run, reachable)):
                return True
    return False


def _has_valid_types(node: Node) -> bool:
    """A wrong type is the exporter's slip, which a pass may repair."""
    schema = node.schema
    if schema is None or not schema.inputs:
        return False
    return all(x.dtype in schema.input(index).dtypes for index, x in enumerate(node.operands) if x.name)


def _taken_branch(node: Node) -> Body | None:
    with suppress(Declined):
        name = "then_branch" if node.x.values.all() else "else_branch"
        return next((body for body in node.bodies if body.name == name), None)
    return None


def scanned_inputs(scan: Node) -> list[tuple[Tensor, int]]:
    """Each tensor that the Scan goes along, with the axis."""
    count = scan.attr("num_scan_inputs")
    return list(zip(scan.operands[-count:], scan.attr("scan_input_axes", [0] * count), strict=False))


def is_scan(node: Node) -> bool:
    """Opset 8's Scan is another operator, with a batch axis."""
    return node.op == "Scan" and node.opset >= 9


def _check_ports(node: Node, proto: onnx.GraphProto) -> None:
    given, taken = len(node.operands), len(node.outputs)
    if node.op == "If":
        fits = given == 1 and not proto.input and len(proto.output) == taken
    elif node.op == "Loop":
        fits = len(proto.input) == max(given, 2) and len(proto.output) == taken + 1 and taken >= given - 2
    elif is_scan(node):
        count = node.attr("num_scan_inputs", 0)
        stacked = taken - (given - count)
        fits = len(proto.input) == given and len(proto.output) == taken and 0 < count <= given and stacked >= 0
        fits = fits and all(not x.ranked or -x.rank <= axis < x.rank for x, axis in scanned_inputs(node))
        fits = fits and len(node.attr("scan_output_axes", [0] * stacked)) == stacked
        fits = fits and len(scanned_inputs(node)) == count
    else:
        fits = True
    if not fits:
        raise InputError(f"The inputs and outputs of {node.op} {node.origin!r} do not fit its body. Export it again.")


def _input_types(node: Node, proto: onnx.GraphProto) -> list[Type]:
    declared = [read_type(port.type) for port in proto.input]
    if node.op == "Loop":
        # onnxruntime makes the counter and the condition scalars or vectors, as the body declares them.
        pairs = zip(_COUNTER_AND_CONDITION, declared, strict=False)
        return [Type(dtype, (1,) if port.shape else ()) for dtype, port in pairs] + [*map(type_of, node.operands[2:])]
    if is_scan(node):
        items = [_item(type_of(x), axis) for x, axis in scanned_inputs(node)]
        return [*map(type_of, node.operands[: -len(items)]), *items]
    return [port.opened() for port in declared]


def _after_a_step(node: Node, body: Body, types: Sequence[Type]) -> list[Type]:
    if node.op != "Loop":
        return list(types)
    states = zip(types[2:], _result_types(body)[1:], strict=False)
    return [*types[:2], *(state.union(result) for state, result in states)]


def _read(node: Node, name: str, proto: onnx.GraphProto, types: Sequence[Type], infer: Infer) -> Body:
    inputs = [_input(port.name, kind) for port, kind in zip(proto.input, types, strict=True)]
    scope = node.scope
    captured = {outer: _stand_in(outer, scope[outer]) for outer in free_names(proto)}
    tensors = captured | {x.name: x for x in inputs}
    nodes, outputs = read_nodes(proto, tensors, {"": node.opset} | dict.fromkeys(node.custom_domains, 1))
    outputs = [_past_identity(y) for y in outputs]
    needed = ancestors(outputs, lambda inner: inner.inputs)
    for unused in set(nodes).difference(needed):
        unused.inputs.clear()
    take_declared_types(proto, tensors, with_shapes=False)
    for inner in needed:
        inner.origin = f"{node.origin}/{name}/{inner.origin.lstrip('/')}"
        infer(inner)
    shell = copy_without(proto, "node", "initializer", "value_info")
    return Body(name, shell, needed, inputs, outputs, captured, [_input(x.name, type_of(x)) for x in node.operands])


def _past_identity(y: Tensor) -> Tensor:
    """The Identity through which a body hands on an input or a constant is only syntax. The exporter puts it back."""
    node = y.producer
    if node and node.op == "Identity" and not node.domain and node.inputs and not node.x.producer:
        y.is_output, node.x.is_output = False, True
        return node.x
    return y


def _input(name: str, kind: Type) -> Tensor:
    x = Variable(name, kind.dtype, kind.shape)
    x.is_input, x.container = True, kind.container
    return x


def _stand_in(name: str, outer: Tensor) -> Tensor:
    """The body's own tensor for an outer one, so that no edge crosses its border."""
    if isinstance(outer, Constant):
        return Constant(name, outer.weight)
    with suppress(Declined):
        return Constant(name, outer.values)
    return _input(name, type_of(outer))


def _result_types(body: Body) -> list[Type]:
    """Where inference cannot get through, the declared element type."""
    return [
        type_of(y) if type_of(y).known else Type().union(read_type(port.type))
        for y, port in zip(body.outputs, body.shell.output, strict=True)
    ]


def _item(whole: Type, axis: int) -> Type:
    if whole.shape is None:
        return whole
    shape = list(whole.shape)
    del shape[axis]
    return Type(whole.dtype, tuple(shape))


def _stacked(item: Type, axis: int, count: int) -> Type:
    if item.shape is None:
        return item
    shape = list(item.shape)
    shape.insert(axis % (len(shape) + 1), count)
    return Type(item.dtype, tuple(shape))
