"""Changes the element type of a graph's inputs and outputs, behind a Cast that rules then remove."""

from collections.abc import Sequence

import numpy as np

from graphfix.files.model import element_type_of
from graphfix.ir.graph import Graph
from graphfix.ir.node import Node
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.ir.tensor import Variable
from graphfix.rewrite.journal import Journal
from graphfix.rewrite.rule import Pass
from graphfix.targets.profile import Target
from graphfix.verify.activations import Activations


def retype_ports(
    graph: Graph, target: Target, step: Pass, samples: Sequence[Activations], journal: Journal
) -> list[Node]:
    """Returns the Casts."""
    assert step.port_type
    casts = []
    for old in dict.fromkeys((*graph.inputs, *graph.outputs)):
        dtype = None if old.is_input and old.is_output else step.port_type(old, target)
        if dtype is None or (old.is_input and not all(_survives(sample[old], dtype) for sample in samples)):
            continue
        new = Variable(old.name, dtype, old.shape if old.ranked else None)
        new.is_input, new.is_output, old.is_input, old.is_output = old.is_input, old.is_output, False, False
        old.name = graph.fresh_name(f"{old.name}/{old.dtype}")
        graph.inputs = [new if port is old else port for port in graph.inputs]
        graph.outputs = [new if port is old else port for port in graph.outputs]
        x, y = (new, old) if new.is_input else (old, new)
        name = graph.fresh_name(f"{new.name}/Cast")
        casts.append(Node("Cast", name, {"to": element_type_of(y.dtype)}, [x], [y], WORKING_OPSET))
        for sample in samples if new.is_input else ():
            sample[new] = sample[old].astype(dtype)
            del sample[old]
        journal.retyped(step.name, new, old.dtype)
    if casts:
        graph.nodes += casts
        graph.sort()
    return casts


def _survives(values: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(over="ignore"):
        narrowed = values.astype(dtype)
    if dtype.kind == "f":
        return np.array_equal(np.isfinite(narrowed), np.isfinite(values))
    return np.array_equal(narrowed, values)
