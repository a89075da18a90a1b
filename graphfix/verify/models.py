"""Compares a whole model with the original, end to end."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from graphfix.errors import Unrunnable
from graphfix.files.inputs import declared_shape
from graphfix.files.model import Model
from graphfix.ir.runtime import differ_only_in_ones
from graphfix.ir.seeds import seeded
from graphfix.ir.validity import checker_complaint
from graphfix.records.differences import OutputError
from graphfix.records.findings import Comparison
from graphfix.verify.liveness import Liveness
from graphfix.verify.lockstep import Lockstep
from graphfix.verify.reference import Outputs, Reference, Subject
from graphfix.verify.stand_ins import other_custom_operator
from graphfix.verify.stress_samples import stress_samples
from graphfix.verify.tolerance import MODEL, Gap

# Where noise moves an output by more than this share, it would drown a real difference too.
_DROWNING = 2e-2

_NEAR_TIES = (
    "A near-tie fell the other way in a step that rounds, ranks or selects. "
    "The values before it are within rounding of each other, and given the same ones, the outputs agree."
)
_UNSTABLE = (
    "The original's own outputs move by several percent when its roundings change in their last bits. "
    "So the check rests on the stretches between the tensors inside."
)
_UNDER_STRESS = "They agree on ordinary values, and differ on {}. To compare on your own data alone, give --inputs."
_DEAD = (
    "Output {} is constant, empty or NaN on the sample inputs, so the check rests on the tensors inside. "
    "Give several real inputs with --inputs for a stronger one."
)


def compare_with(
    reference: Reference,
    chain: Sequence[Model],
    every_rewrite_checked: bool,
    indices: Iterable[int] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Comparison:
    """Goes through the samples, or those at these indices, and stops at the first on which the two differ.

    Where the rewrites were not checked one by one, what a dead or noisy output hides is looked for inside the graphs.
    """
    if reference.obstacle:
        return Comparison(obstacle=reference.obstacle)
    if mismatch := len(chain) == 1 and _port_mismatch(reference, chain[0]):
        return Comparison(obstacle=mismatch)
    if custom := other_custom_operator(reference.model, chain, reference.stand_ins):
        return Comparison(first_difference=custom, notes=reference.notes)
    if every_rewrite_checked and (complaint := " ".join(filter(None, map(checker_complaint, chain)))):
        return Comparison(obstacle=f"the result is not valid ONNX. {complaint}")

    # A model from elsewhere gets the allowance that the original gets. A model of ours must run as it stands.
    second = Subject(seeded(chain, like=reference.model), reference.shapes, as_it_stands=every_rewrite_checked)
    noise_limit = math.inf if every_rewrite_checked else _DROWNING
    worst: dict[str, float] = {}
    notes: dict[str, None] = {}
    liveness, difference, failing_sample = Liveness(reference.model), None, None
    index = 0
    try:
        for index in range(len(reference.samples)) if indices is None else indices:
            progress(f"verifying the result on sample {index + 1} of {len(reference.samples)}")
            sample = reference.samples[index]
            expected = reference.outputs(index, sample)
            liveness.add(expected)
            lockstep = Lockstep(reference.original, second, sample, noise_limit)
            gaps, note = _gaps(lockstep, expected, second.run(sample))
            worst |= {name: max(gap.error, worst.get(name, 0)) for name, gap in gaps.items()}
            if failing := _open(gaps):
                difference, failing_sample = lockstep.first_difference(failing), index
                break
            notes[note] = None
        if failing_sample is None and liveness.dead:
            notes[_DEAD.format(", ".join(map(repr, liveness.dead)))] = None
            if not every_rewrite_checked:
                lockstep = Lockstep(reference.original, second, reference.samples[0], noise_limit)
                difference = next(filter(None, map(lockstep.hidden_difference, liveness.dead)), None)
        may_stress = reference.is_seeded and not every_rewrite_checked and failing_sample is None and not difference
        if may_stress and (found := _under_stress(reference, second)):
            return found
    except Unrunnable as cause:
        return Comparison(obstacle=f"onnxruntime cannot run the second model. {cause}", sample=index)
    outputs = [OutputError(name, error, MODEL) for name, error in worst.items()]
    return Comparison(outputs, difference, notes=[*reference.notes, *filter(None, notes)], sample=failing_sample)


def _under_stress(reference: Reference, second: Subject) -> Comparison | None:
    """How the two differ on the first stress values on which they do."""
    first = reference.original
    for label, sample in stress_samples(first.graph, second.graph, reference.samples[0]):
        try:
            expected = first.run(sample)
        except Unrunnable:  # the original has no answer there
            continue
        lockstep = Lockstep(first, second, sample, far=True)
        gaps, _ = _gaps(lockstep, expected, second.run(sample))
        if failing := _open(gaps):
            outputs = [OutputError(name, gap.error, MODEL) for name, gap in gaps.items()]
            return Comparison(outputs, lockstep.first_difference(failing), notes=[_UNDER_STRESS.format(label)])
    return None


def _gaps(lockstep: Lockstep, expected: Outputs, actual: Outputs) -> tuple[dict[str, Gap], str]:
    """Each output's gap, and a note if the outputs alone could not close them."""
    gaps = lockstep.gaps(expected, actual)
    if not _open(gaps):
        return gaps, _UNSTABLE if any(gap.share > _DROWNING for gap in gaps.values()) else ""
    closest = gaps
    if realigned := lockstep.realigned_at_ties():
        closest = realigned.gaps(expected, realigned.outputs())
        if not _open(closest):
            return closest, _NEAR_TIES
    if all(gap.is_rounding for gap in closest.values()):  # only the limit on noise keeps them open
        realigned = lockstep.realigned_everywhere()
        closest = realigned.gaps(expected, realigned.outputs())
        if not _open(closest):
            return closest, _UNSTABLE
    return gaps, ""


def _open(gaps: Mapping[str, Gap]) -> list[str]:
    return [name for name, gap in gaps.items() if not gap.closed]


def _port_mismatch(reference: Reference, second: Model) -> str:
    first = reference.model
    for role, ours, theirs in (
        ("inputs", first.inputs, second.inputs),
        ("outputs", first.skeleton.graph.output, second.skeleton.graph.output),
    ):
        names, others = (sorted({port.name for port in ports}) for ports in (ours, theirs))
        # An input that was empty or unread may be gone.
        if not set(names).issuperset(others) or (role == "outputs" and names != others):
            return f"the first has {role} {names}, and the second has {others}."
    for port in second.inputs:
        shape, declared = list(reference.shapes[port.name]), declared_shape(port)
        if declared is not None and differ_only_in_ones(shape, declared):
            continue
        same_rank = declared is None or len(declared) == len(shape)
        if not same_rank or any(size not in (None, fed) for size, fed in zip(declared or (), shape, strict=False)):
            return f"the first takes {port.name!r} with shape {shape}, and the second with {declared}."
    return ""
