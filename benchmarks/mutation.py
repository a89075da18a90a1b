"""Measures the check by damaging what each built-in rule emits: python -m benchmarks.mutation

The models are those on which the rules fire in tests/. Plain onnxruntime, on many inputs, says which mutants really
differ from the original. Such a mutant is caught unless a run calls a result verified that differs on those inputs.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.mutants import KINDS, Damage, damaging
from graphfix import jobs
from graphfix.jobs import running
from graphfix.jobs.drafting import Draft, draft
from graphfix.rewrite.acceptance import Acceptance
from graphfix.rewrite.pipeline import installed_rules

CASES_OF_A_RULE = 2
MUTANTS_OF_A_KIND = 2
INPUTS = 40


class Case(NamedTuple):
    rule: str
    request: jobs.Request


class Mutant(NamedTuple):
    rule: str
    damage: Damage
    runs: bool = False
    """One that is not valid ONNX, or has another shape, is undone before any number is compared."""
    differs: bool = False
    caught: bool = False


def mutants_of(case: Case) -> Iterator[Mutant]:
    request = replace(case.request, output=None, binary=None, toolchains=(), split=False, cuts=())
    sound = _unchecked(request)
    trials = _trials(request, sound)
    if not trials:
        return
    for kind in KINDS:
        for choice in range(MUTANTS_OF_A_KIND):
            damage = Damage(kind, choice)
            with damaging(case.rule, damage) as done:
                damaged = _unchecked(request, sound)
                is_malformed = len(damaged.undone) > len(sound.undone)
                differs = _differs(damaged.parts["npu"].whole(), trials) if done and not is_malformed else None
                result = jobs.run(request) if differs else None
            if differs is not None:
                escaped = result is not None and result.verified and _differs(result.model, trials)
                yield Mutant(case.rule, damage, True, differs, differs and not escaped)
            elif done or is_malformed:
                yield Mutant(case.rule, damage)


def _unchecked(request: jobs.Request, earlier: Draft | None = None) -> Draft:
    with mock.patch.object(Acceptance, "verify", return_value=0.0):
        return draft(request, earlier and earlier.reference)


def _trials(request: jobs.Request, sound: Draft) -> list[tuple[dict, list]]:
    """Inputs with the original's outputs, less those on which the sound rewrite itself looks different."""
    original, rewritten = _session(request.original.whole()), _session(sound.parts["npu"].whole())
    random, trials = np.random.default_rng(1), []
    for number in range(INPUTS if original and rewritten else 0):
        feeds = {name: _drawn(like, number, random) for name, like in sound.reference.samples[0].items()}
        expected = _outputs(original, feeds)
        if expected is not None and _agree(expected, _outputs(rewritten, feeds)):
            trials.append((feeds, expected))
    return trials


def _drawn(like: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
    if like.dtype.kind == "b":
        return np.asarray(random.random(like.shape) < random.random())
    if like.dtype.kind in "iu":
        reach = int(np.abs(like).max(initial=1)) * (1, 1, 1, 8)[number % 4]
        return np.asarray(random.integers(-reach * (number % 2), reach + 1, like.shape)).astype(like.dtype)
    values = np.asarray(random.standard_normal(like.shape) * (0.1, 1, 3, 10, 100)[number % 5])
    return np.asarray((values, np.abs(values), np.round(values), values)[number // 5 % 4], like.dtype)


def _differs(model: onnx.ModelProto, trials: list[tuple[dict, list]]) -> bool | None:
    session = _session(model)
    return session and not all(_agree(expected, _outputs(session, feeds)) for feeds, expected in trials)


def _agree(expected: list, actual: list | None) -> bool:
    if actual is None:
        return False
    for want, have in zip(map(np.asarray, expected), map(np.asarray, actual), strict=True):
        if want.shape != have.shape:
            return False
        finite, share = np.isfinite(want), {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3}.get(want.dtype.name, 0)
        want, have = want[finite].astype(float), have[finite].astype(float)
        if want.size and not np.allclose(have, want, share, share / 10 * max(np.median(np.abs(want)), 1)):
            return False
    return True


def _session(model: onnx.ModelProto) -> ort.InferenceSession | None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    except Exception:  # onnxruntime's errors share no base class
        return None


def _outputs(session: ort.InferenceSession, feeds: dict) -> list | None:
    types = {port.name: port.type.removeprefix("tensor(").removesuffix(")") for port in session.get_inputs()}
    dtypes = {name: {"float": "float32", "double": "float64"}.get(kind, kind) for name, kind in types.items()}
    try:
        return session.run(None, {name: feeds[name].astype(dtype) for name, dtype in dtypes.items()})
    except Exception:
        return None


def cases_in_tests() -> list[list[Case]]:
    """For each rule, the small models of the test suite on which it fires."""
    import pytest

    built_in, found = {rule.name for rule in installed_rules()}, defaultdict(list)

    def noting(request: jobs.Request) -> Draft:
        drafted = draft(request)
        if not drafted.undone and not drafted.reference.stand_ins:
            for name in built_in.intersection(edit.rule for edit in drafted.edits):
                found[name].append((len(drafted.edits), request))
        return drafted

    with mock.patch.object(running, "draft", noting):
        pytest.main(["-q", "-p", "no:cacheprovider", str(Path(__file__).parent.parent / "tests" / "passes")])
    cases, random = [], np.random.default_rng(0)
    for name, fired in sorted(found.items()):
        simplest = sorted(fired, key=lambda entry: entry[0])[:30]
        cases.append([Case(name, simplest[index][1]) for index in random.permutation(len(simplest))])
    return cases


def tally(mutants: Iterable[Mutant]) -> tuple[int, list[Mutant]]:
    """How many really differ, and those of them that escape."""
    differing = [mutant for mutant in mutants if mutant.differs]
    return len(differing), [mutant for mutant in differing if not mutant.caught]


def main() -> None:
    mutants = []
    for cases in cases_in_tests():
        found = (list(mutants_of(case)) for case in cases)
        for group in islice(filter(None, found), CASES_OF_A_RULE):
            mutants += group
    differing, escaped = tally(mutants)
    for mutant in escaped:
        print("escaped:", mutant.rule, mutant.damage)
    print("differ, by damage:", dict(Counter(mutant.damage.kind for mutant in mutants if mutant.differs)))
    print("no mutant of:", *sorted({rule.name for rule in installed_rules()} - {mutant.rule for mutant in mutants}))
    print(f"{len(mutants)} mutants of {len({mutant.rule for mutant in mutants})} rules.")
    print(f"{sum(mutant.runs for mutant in mutants)} of them run, and {differing} of those really differ.")
    print(f"{differing - len(escaped)} of those are caught: {1 - len(escaped) / differing:.2%}.")
    sys.exit(len(escaped) > differing / 100)


if __name__ == "__main__":
    main()
