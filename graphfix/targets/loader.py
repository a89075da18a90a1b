"""Finds and reads target profiles."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, get_type_hints

import numpy as np
import onnx

from graphfix.errors import InputError, unknown
from graphfix.files.model import dtype_of
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.plugins import offered
from graphfix.records.findings import EVIDENCE
from graphfix.targets.arithmetic import Arithmetic
from graphfix.targets.conditions import Condition
from graphfix.targets.profile import Limit, Target
from graphfix.targets.tuning import Tuning

TargetLike: TypeAlias = str | os.PathLike[str] | Target

FORMAT = 1
BUILT_IN = sorted(Path(__file__).parent.glob("*.toml"))
_OLDEST_OPSET = 11
_KEYS = {
    **dict.fromkeys(("format", "opset", "ir_version", "max_rank"), int),
    **dict.fromkeys(("name", "extends", "description", "evidence", "chip"), str),
    **dict.fromkeys(("operators", "types", "forbid", "allow", "optimize", "toolchains", "share_constants"), list),
    **dict.fromkeys(("static_shapes", "shared_batch", "quantizes", "half_precision"), bool),
    **dict.fromkeys(("unused_inputs", "constant_outputs"), bool),
    "arithmetic": dict,
    "tuning": dict,
    "sources": dict,
    "limits": dict,
}
_LIMIT_KEYS = {"ops": list, "when": str, "why": str, "source": str}
_ARITHMETIC_KEYS = {key: bool if kind is bool else list for key, kind in get_type_hints(Arithmetic).items()}
_TUNING_KEYS = get_type_hints(Tuning)
_KINDS = {
    int: "a whole number",
    str: "text in quotes",
    list: "a list of names in quotes",
    bool: "true or false",
    dict: "a table",
}


def profile_paths() -> dict[str, Path]:
    return {Path(path).stem: Path(path) for path in (*offered("graphfix.targets"), *BUILT_IN)}


def list_targets() -> list[Target]:
    """The targets that can be named: the built-in ones, and those of installed packages."""
    return [load_target(name) for name in sorted(profile_paths())]


def load_target(source: TargetLike) -> Target:
    """A target by its name, or from a TOML file."""
    return source if isinstance(source, Target) else _load(_locate(source, Path()), ())


def _locate(source: str | os.PathLike[str], folder: Path) -> Path:
    if not isinstance(source, str) or source.lower().endswith(".toml"):
        return folder / Path(source).expanduser()
    paths = profile_paths()
    if source.lower() not in paths:
        raise unknown("target", source, paths)
    return paths[source.lower()]


def _load(path: Path, extenders: tuple[Path, ...]) -> Target:
    try:
        if path.resolve() in extenders:
            raise InputError("It extends itself.")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise InputError(f"It has format {table['format']}, and this graphfix reads format {FORMAT}. Upgrade it.")
        _check_table(table, _KEYS, "")
        if table.get("format") != FORMAT:
            raise InputError(f"It needs the line: format = {FORMAT}")
        base = None
        if table.get("extends"):
            base = _load(_locate(table["extends"], path.parent), (*extenders, path.resolve()))
        return _target({"name": path.stem} | table, base, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _check_table(table: Any, keys: Mapping[str, type], prefix: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{prefix[:-1]} must be a table.")
    for key, value in table.items():
        if key not in keys:
            raise unknown("key", prefix + key, [prefix + known for known in keys])
        if type(value) is not keys[key] or (isinstance(value, list) and not all(isinstance(v, str) for v in value)):
            raise InputError(f"{prefix}{key} must be {_KINDS[keys[key]]}.")


def _target(table: dict[str, Any], base: Target | None, path: Path) -> Target:
    if base is None:
        if "opset" not in table:
            raise InputError('It needs an opset, such as opset = 13, or a base, such as extends = "vim3".')
        tuning = replace(_default_tuning(), keep_unit_gain="fused" in table.get("optimize", ()))
        base = Target("", "", "documents", 0, 0, tuning=tuning)
    if "opset" in table:
        if not _OLDEST_OPSET <= table["opset"] <= WORKING_OPSET:
            raise InputError(f"opset must be from {_OLDEST_OPSET} to {WORKING_OPSET}.")
        table.setdefault(
            "ir_version", onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", table["opset"])])
        )
    if not 4 <= table.get("ir_version", 4) <= onnx.IR_VERSION:
        raise InputError(f"ir_version must be from 4 to {onnx.IR_VERSION}.")
    if table.get("max_rank", 4) < 4:
        raise InputError("max_rank must be 4 or more.")
    if table.get("evidence", base.evidence) not in EVIDENCE:
        raise unknown("evidence", table["evidence"], EVIDENCE)

    sources = {**base.sources, **table.get("sources", {})}
    allowed, forbidden = _operators(table.get("allow", ())), _operators(table.get("forbid", ()))
    operators = _operators(table["operators"]) if "operators" in table else base.operators
    limits = {limit.id: kept for limit in base.limits if (kept := _without(limit, allowed))}
    limits |= {name: _limit(name, entry, sources) for name, entry in table.get("limits", {}).items()}
    limits |= {
        f"no-{op}": Limit(f"no-{op}", (op,), None, f"{table['name']} forbids {op}", "") for op in sorted(forbidden)
    }
    plain = (
        "name",
        "description",
        "evidence",
        "chip",
        "opset",
        "ir_version",
        "max_rank",
        "static_shapes",
        "shared_batch",
        "quantizes",
        "half_precision",
        "unused_inputs",
        "constant_outputs",
    )
    return Target(
        **{key: table.get(key, getattr(base, key)) for key in plain},
        operators=None if operators is None else operators | allowed,
        types=frozenset(map(_dtype, table["types"])) if "types" in table else base.types,
        limits=tuple(limits.values()),
        optimize=tuple(table.get("optimize", base.optimize)),
        arithmetic=_arithmetic(table.get("arithmetic", {}), base.arithmetic),
        tuning=_tuning(table.get("tuning", {}), base.tuning),
        toolchains=tuple(table.get("toolchains", base.toolchains)),
        share_constants=_operators(table["share_constants"]) if "share_constants" in table else base.share_constants,
        inherits_chip="chip" not in table and bool(base.chip),
        sources=sources,
        files=(path.resolve(), *base.files),
    )


@cache
def _default_tuning() -> Tuning:
    """The VIM3's, since the optional passes were measured on it."""
    return Tuning(**tomllib.loads(Path(__file__).with_name("vim3.toml").read_text(encoding="utf-8"))["tuning"])


def _tuning(table: dict[str, Any], base: Tuning) -> Tuning:
    _check_table(table, _TUNING_KEYS, "tuning.")
    for key, value in table.items():
        if _TUNING_KEYS[key] is int and value < 1:
            raise InputError(f"tuning.{key} must be 1 or more.")
    return replace(base, **table)


def _arithmetic(table: dict[str, Any], base: Arithmetic) -> Arithmetic:
    _check_table(table, _ARITHMETIC_KEYS, "arithmetic.")
    given: dict[str, Any] = table | {"optimize": tuple(table.get("optimize", base.optimize))}
    for key in table.keys() & {"fuses", "layers_apply"}:
        given[key] = tuple(" ".join(run.split()) for run in table[key] if run.strip())
        _operators([name for run in given[key] for name in run.split() if name != "Relu6"])
    return replace(base, **given)


def _without(limit: Limit, allowed: frozenset[str]) -> Limit | None:
    """`allow` lifts outright bans, and leaves the limits on an operator's forms."""
    if limit.when:
        return limit
    ops = tuple(op for op in limit.ops if op not in allowed)
    return Limit(limit.id, ops, None, limit.why, limit.source) if ops else None


def _limit(name: str, entry: Any, sources: Mapping[str, str]) -> Limit:
    _check_table(entry, _LIMIT_KEYS, f"limits.{name}.")
    ops, source = tuple(sorted(_operators(entry.get("ops", ())))), entry.get("source", "")
    if not ops and "when" not in entry:
        raise InputError(f"limits.{name} needs ops, when, or both.")
    if source and source not in sources:
        raise unknown("source", source, sources)
    when = Condition(entry["when"], ops) if "when" in entry else None
    return Limit(name, ops, when, entry.get("why", f"it breaks the limit {name}"), source)


def _operators(names: Iterable[str]) -> frozenset[str]:
    for name in names:
        if not onnx.defs.has(name):
            raise unknown("operator", name, {schema.name for schema in onnx.defs.get_all_schemas()})
    return frozenset(names)


def _dtype(name: str) -> np.dtype[Any]:
    dtypes = {dtype.name: dtype for dtype in map(dtype_of, onnx.helper.get_all_tensor_dtypes())}
    if name not in dtypes:
        raise unknown("type", name, dtypes)
    return dtypes[name]
