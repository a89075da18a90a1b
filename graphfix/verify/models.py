"""Compares a whole model with the original, end to end."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample, declared_shape
from graphfix.files.model import Model
from graphfix.ir.importer import import_chain
from graphfix.ir.runtime import Value
from graphfix.records.differences import OutputError
from graphfix.records.findings import Comparison
from graphfix.verify.lockstep import Lockstep
from graphfix.verify.reference import Reference, answers
from graphfix.verify.tolerance import MODEL, REWRITE, error_between, tolerance_for


def compare_with(reference: Reference, chain: Sequence[Model], every_rewrite_checked: bool) -> Comparison:
    """Where the rewrites were not checked one by one, what a dead output hides is looked for inside the graphs."""
    if reference.obstacle:
        return Comparison(obstacle=reference.obstacle)
    if mismatch := len(chain) == 1 and _port_mismatch(reference, chain[0]):
        return Comparison(obstacle=mismatch)
    notes, first_difference = list(reference.notes), None
    # A model from elsewhere gets the allowance that the original gets. A model of ours must run as it stands.
    graph = None if every_rewrite_checked else import_chain(chain, reference.shapes)
    worst: dict[str, OutputError] = {}
    try:
        for sample, expected in zip(reference.samples, reference.outputs, strict=True):
            errors = _errors(reference, expected, answers(chain, graph, sample)[0])
            if _failing(errors):
                unstable = _is_unstable(reference, sample, expected)
                tolerance = tolerance_for(reference.dtypes, REWRITE if unstable else MODEL)
                lockstep = Lockstep(reference.model, chain, reference.shapes, sample, tolerance)
                lockstep.realign(everywhere=unstable)
                errors = _errors(reference, expected, lockstep.outputs())
                if failing := _failing(errors):
                    first_difference = first_difference or lockstep.first_difference(failing)
                else:
                    notes.append(_UNSTABLE if unstable else _NEAR_TIES)
            worst |= {e.name: e for e in errors if e.name not in worst or e.error > worst[e.name].error}
        if dead := reference.dead_outputs:
            notes.append(_DEAD.format(", ".join(map(repr, dead))))
            if not _failing(list(worst.values())) and not every_rewrite_checked:
                tolerance = tolerance_for(reference.dtypes, MODEL)
                lockstep = Lockstep(reference.model, chain, reference.shapes, reference.samples[0], tolerance)
                first_difference = lockstep.hidden_difference(dead)
    except Unrunnable as cause:
        return Comparison(obstacle=f"onnxruntime cannot run the second model. {cause}")
    return Comparison(list(worst.values()), first_difference, notes=list(dict.fromkeys(notes)))


_NEAR_TIES = (
    "A near-tie fell the other way in a step that rounds, saturates, ranks or selects. "
    "The tensors before such steps agree, and given the same ones, so do the outputs."
)
_UNSTABLE = (
    "The original's own outputs move by about the tolerance when its inputs change in their last bit. "
    "So the two were compared stretch by stretch, from one shared tensor to the next."
)
_DEAD = (
    "Output {} is constant, empty or NaN on the sample inputs, so the check rests on the tensors inside. "
    "Give real inputs with --inputs for a stronger one."
)


def _errors(reference: Reference, expected: Mapping[str, Value], actual: Mapping[str, Value]) -> Sequence[OutputError]:
    tolerance = tolerance_for(reference.dtypes, MODEL)
    return [OutputError(name, error_between(value, actual.get(name)), tolerance) for name, value in expected.items()]


def _failing(errors: Sequence[OutputError]) -> list[str]:
    return [output.name for output in errors if output.error > output.tolerance]


def _is_unstable(reference: Reference, sample: Sample, expected: Mapping[str, Value]) -> bool:
    """Whether the original magnifies rounding so much, and so smoothly, that no end-to-end comparison can pass."""
    nudged = {name: np.nextafter(value, np.inf) if value.dtype.kind == "f" else value for name, value in sample.items()}
    try:
        moved = _errors(reference, expected, answers([reference.model], None, nudged)[0])
    except Unrunnable:
        return False
    return any(output.tolerance / 4 < output.error < math.inf for output in moved)


def _port_mismatch(reference: Reference, second: Model) -> str:
    first = reference.model
    for role, ours, theirs in (
        ("inputs", first.inputs, second.inputs),
        ("outputs", first.skeleton.graph.output, second.skeleton.graph.output),
    ):
        names, others = (sorted({port.name for port in ports}) for ports in (ours, theirs))
        if names != others:
            return f"the first has {role} {names}, and the second has {others}."
    for port in second.inputs:
        shape, declared = list(reference.shapes[port.name]), declared_shape(port)
        same_rank = declared is None or len(declared) == len(shape)
        if not same_rank or any(size not in (None, fed) for size, fed in zip(declared or (), shape, strict=False)):
            return f"the first takes {port.name!r} with shape {shape}, and the second with {declared}."
    return ""
