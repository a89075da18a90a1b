"""Changes the element type of a graph's inputs and outputs, behind a Cast that rules then remove."""

from collections.abc import Sequence

import numpy as np

from graphfix.files.inputs import Sample
from graphfix.files.model import element_type_of
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.tensor import Tensor, Variable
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
    new.is_input, new.is_output = old.is_input, old.is_output
    old.is_input = old.is_output = False
    old.name = graph.fresh_name(f"{old.name}/{old.dtype}")
    graph.inputs = [new if port is old else port for port in graph.inputs]
    graph.outputs = [new if port is old else port for port in graph.outputs]
    x, y = (new, old) if new.is_input else (old, new)
    cast = Node("Cast", graph.fresh_name(f"{new.name}/Cast"), {"to": element_type_of(y.dtype)}, [x], [y], WORKING_OPSET)
    graph.nodes.append(cast)
    graph.sort()
    if new.is_input:
        for sample in samples:
            sample[new] = sample[old].astype(dtype)
            del sample[old]
    return cast


def _survives(values: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(over="ignore"):
        narrowed = values.astype(dtype)
    if dtype.kind == "f":
        return np.array_equal(np.isfinite(narrowed), np.isfinite(values))
    return np.array_equal(narrowed, values)
