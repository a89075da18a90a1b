"""Changes the type or the shape of a graph's ports, behind a Cast or a Reshape that rules then remove."""

from collections.abc import Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.model import element_type_of
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.tensor import Constant, Tensor, Variable
from graphfix.rewrite.rule import Pass
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations


def narrower_type(port: Tensor, step: Pass, target: Target, given: Sequence[Sample]) -> np.dtype | None:
    """The type that the pass chooses for the port, unless one of the user's samples would not survive it."""
    assert step.port_type
    dtype = None if port.is_input and port.is_output else step.port_type(port, target)
    if dtype is None or (port.is_input and not all(_survives(sample[port.name], dtype) for sample in given)):
        return None
    return dtype


def retype_port(graph: Graph, old: Tensor, dtype: np.dtype, samples: Sequence[Activations]) -> Node:
    """Returns the Cast."""
    new = Variable(old.name, dtype, old.shape if old.ranked else None)
    _replace_port(graph, old, new, samples, suffix=old.dtype.name)
    x, y = (new, old) if new.is_input else (old, new)
    cast = Node("Cast", graph.fresh_name(f"{new.name}/Cast"), {"to": element_type_of(y.dtype)}, [x], [y], WORKING_OPSET)
    graph.nodes.append(cast)
    graph.sort()
    return cast


def lacking_first_axis(inputs: Sequence[Tensor], target: Target) -> list[Tensor]:
    """The inputs that the target takes only with an axis of size 1 in front."""
    first_axes = {x.shape[:1] for x in inputs}
    if target.shared_batch and (len(first_axes) > 1 or () in first_axes):
        return [x for x in inputs if x.shape[:1] != (1,)]
    return [x for x in inputs if not x.rank and _is_refused_as_input(x, target)]


def add_first_axis(graph: Graph, old: Tensor, samples: Sequence[Activations]) -> None:
    new = Variable(old.name, old.dtype, (1, *old.shape))
    _replace_port(graph, old, new, samples, suffix="restored")
    reshape_node(graph, new, old)
    graph.sort()


def reshape_node(graph: Graph, x: Tensor, y: Tensor) -> Node:
    """Adds the node that makes y of x. The graph must be sorted afterwards."""
    name = graph.fresh_name(f"{x.name}/Reshape")
    shape = Constant(graph.fresh_name(f"{name}/shape"), np.array(y.shape, np.int64))
    node = Node("Reshape", name, {"allowzero": 1} if 0 in y.shape else {}, [x, shape], [y], WORKING_OPSET)
    graph.nodes.append(node)
    return node


def read_as_constant(graph: Graph, port: Tensor, values: np.ndarray) -> None:
    """The input stays, and nothing reads it."""
    graph.redirect(port, Constant(graph.fresh_name(f"{port.name}/constant"), values))


def _replace_port(graph: Graph, old: Tensor, new: Tensor, samples: Sequence[Activations], suffix: str) -> None:
    new.is_input, new.is_output = old.is_input, old.is_output
    old.is_input = old.is_output = False
    old.name = graph.fresh_name(f"{old.name}/{suffix}")
    graph.inputs = [new if port is old else port for port in graph.inputs]
    graph.outputs = [new if port is old else port for port in graph.outputs]
    if new.is_input:
        for sample in samples:
            sample[new] = sample[old].astype(new.dtype).reshape(new.shape)
            del sample[old]


def _is_refused_as_input(x: Tensor, target: Target) -> bool:
    """Whether a limit on one of its readers holds only because x is an input."""
    refused = [reader for reader in x.consumers if target.refuses(reader, "form")]
    x.is_input = False
    try:
        return not all(target.refuses(reader, "form") for reader in refused)
    finally:
        x.is_input = True


def _survives(values: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(over="ignore"):
        narrowed = values.astype(dtype)
    if dtype.kind == "f":
        return np.array_equal(np.isfinite(narrowed), np.isfinite(values))
    return np.array_equal(narrowed, values)
