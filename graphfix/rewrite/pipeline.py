"""Which passes run, and in what order."""

import os
import runpy
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from graphfix.errors import InputError, unknown
from graphfix.plugins import offered
from graphfix.rewrite.rule import Pass, Rule, first_line
from graphfix.targets.loader import TargetLike, load_target

PassLike: TypeAlias = str | Pass | Rule
RulesLike: TypeAlias = Pass | Rule | str | os.PathLike[str]
"""A path stands for the rules in that Python file."""


def list_passes(target: TargetLike | None = None) -> list[Pass]:
    """The passes that run for a target, in order. Without a target, all that are installed."""
    installed = [_as_pass(entry) for entry in offered("graphfix.passes")]
    if not installed:
        raise InputError("graphfix finds its passes only when it is installed. In its folder, run: pip install -e .")
    if target is None:
        return installed
    target = load_target(target)
    optimize = [_named(name, installed) for name in target.optimize]
    installed = [step for step in installed if target.quantizes or not step.for_8_bits]
    return [step for step in installed if not step.optional or step in optimize]


def installed_rules() -> set[Rule]:
    return {rule for step in list_passes() for rule in step.rules}


def own_rules(extra: RulesLike | Iterable[RulesLike]) -> list[Pass | Rule | Path]:
    """What the user gave as `rules`, as a list in which each file is a Path."""
    entries = extra if isinstance(extra, Iterable) and not isinstance(extra, str) else [extra]
    return [Path(entry).expanduser() if isinstance(entry, str | os.PathLike) else entry for entry in entries]


def choose(
    target: TargetLike, chosen: Iterable[PassLike] | None, skip: Iterable[str], extra: RulesLike | Iterable[RulesLike]
) -> list[Pass]:
    """The user's own rules come first, so that they win over built-in ones for the same node."""
    own = [_from_file(entry) if isinstance(entry, Path) else _as_pass(entry) for entry in own_rules(extra)]
    installed = list_passes()
    steps = list_passes(target)
    if chosen is not None:
        steps = [
            _named(entry, [*own, *installed]) if isinstance(entry, str) else _as_pass(entry)
            for entry in _listed(chosen)
        ]
    skipped = [_named(name, [*own, *steps, *installed]) for name in _listed(skip)]
    return [step for step in dict.fromkeys((*own, *steps)) if step not in skipped]


def _listed(entries: Iterable[PassLike]) -> list[PassLike]:
    if isinstance(entries, str):
        return [name.strip() for name in entries.split(",") if name.strip()]
    return list(entries)


def _named(name: PassLike, known: Sequence[Pass]) -> Pass:
    for step in known:
        if step.name == name:
            return step
    raise unknown("pass", str(name), {step.name for step in known})


def _from_file(path: Path) -> Pass:
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:  # the user's code can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    rules = [value for value in defined.values() if isinstance(value, Rule)]
    if not rules:
        raise InputError(f'{path} defines no rule. Make a function a rule with @rule("Operator").')
    return Pass(path.stem, rules, first_line(defined["__doc__"]))


def _as_pass(entry: object) -> Pass:
    if isinstance(entry, Rule):
        return Pass(entry.name, [entry], entry.summary)
    if not isinstance(entry, Pass):
        raise InputError(f'{entry!r} is neither a pass nor a rule. Make a function a rule with @rule("Operator").')
    return entry
