"""Fits a graph's inputs to what the target's toolchain expects of them. This is no pass, and always happens."""

from collections.abc import Sequence

import numpy as np

from graphfix.records.rewrites import PortChange
from graphfix.rewrite.fixpoint import run_to_fixpoint
from graphfix.rewrite.ports import add_first_axis, lacking_first_axis, read_as_constant
from graphfix.rewrite.rewriter import Rewriter
from graphfix.rewrite.rule import Pass

STEP_NAME = "ports"


def rewrite_and_fit(rewriter: Rewriter, passes: Sequence[Pass]) -> None:
    """Only the passes show which inputs are still read, and they then have to tidy up after a new axis."""
    graph, target, journal = rewriter.graph, rewriter.target, rewriter.journal
    for port in graph.inputs:
        if target.static_shapes and not port.size and not port.is_output:
            read_as_constant(graph, port, np.empty(port.shape, port.dtype))
    run_to_fixpoint(rewriter, passes)

    for port in list(graph.inputs):
        if not port.uses and not target.unused_inputs:
            graph.inputs.remove(port)
            journal.fixed_by.setdefault(port.name, STEP_NAME)
            journal.ports = [change for change in journal.ports if change.name != port.name]
            journal.ports.append(PortChange(port.name, port.dtype.name, "gone"))

    lacking = [port for port in lacking_first_axis(graph.inputs, target) if not port.is_output]
    for port in lacking:
        for name in (port.name, *(reader.origin for reader in port.consumers)):
            journal.fixed_by.setdefault(name, STEP_NAME)
        journal.ports.append(PortChange(port.name, str(list(port.shape)), str([1, *port.shape])))
        add_first_axis(graph, port, rewriter.samples or ())
    if lacking:
        run_to_fixpoint(rewriter, passes)
