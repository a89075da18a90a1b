"""Puts a run's result through the target's own toolchains."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.destinations import binary_files, vendor_log
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.files.save import staging
from graphfix.ir.importer import import_graph
from graphfix.ir.runtime import run_model
from graphfix.records.vendors import VendorVerdict
from graphfix.targets.profile import Target
from graphfix.vendors.costs import costliest_operations, cycles_by_engine
from graphfix.vendors.judge import judge, with_culprit
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import Toolchain, installed_toolchain, toolchain_named


def choose_toolchains(target: Target, names: bool | str | Iterable[str], for_binary: bool) -> list[Toolchain]:
    """True stands for all of the target's that are installed."""
    if not isinstance(names, bool):
        chosen = [installed_toolchain(name) for name in ([names] if isinstance(names, str) else names)]
    elif not target.toolchains:
        raise InputError(f"graphfix knows no toolchain for {target.name}, so it cannot ask the vendor.")
    else:
        offered = [toolchain_named(name) for name in target.toolchains]
        chosen = [toolchain for toolchain in offered if toolchain.installed and names]
        if not chosen and not for_binary:
            chosen = [installed_toolchain(offered[0].name)]
    if for_binary and not any(toolchain.binary_suffix for toolchain in chosen):
        compilers = [name for name in target.toolchains if toolchain_named(name).binary_suffix]
        if not compilers:
            raise InputError(f"No toolchain for {target.name} compiles for the board.")
        check_chip(toolchain_named(compilers[0]), target, for_binary)
        chosen.append(installed_toolchain(compilers[0]))
    for toolchain in chosen:
        check_chip(toolchain, target, for_binary)
    return chosen


def check_chip(toolchain: Toolchain, target: Target, for_binary: bool) -> None:
    """Refuses to guess a chip, as a binary runs only on the one that it was compiled for."""
    if not toolchain.binary_suffix and not toolchain.needs_chip:
        return
    if not target.chip:
        if for_binary or toolchain.needs_chip:
            raise InputError(
                f"{toolchain.name} compiles for one chip, and the profile {target.name} names none. "
                f'Add your board\'s to the profile, as in: chip = "{toolchain.example_chip}"'
            )
    elif not re.fullmatch(toolchain.chips, target.chip):
        raise InputError(
            f"{toolchain.name} does not compile for {target.chip!r}, the chip of {target.name}. "
            f"Its chips have names like {toolchain.example_chip!r}."
        )
    elif for_binary and target.inherits_chip:
        raise InputError(
            f"A binary runs on only one chip, and the profile {target.name} takes {target.chip!r} from its base. "
            f'Name your board\'s in the profile itself. If it is the same, add: chip = "{target.chip}"'
        )


@dataclass
class Trials:
    verdicts: list[VendorVerdict] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list)


def try_toolchains(
    toolchains: Iterable[Toolchain],
    target: Target,
    parts: Mapping[str, Model],
    samples: Sequence[Sample],
    origins: Mapping[str, str],
    output: Path | None,
    binary: Path | None,
    progress: Callable[[str], None],
) -> Trials:
    """Each toolchain's verdict on the NPU's part. Its log goes beside the output, if there is one."""
    trials, model = Trials(), parts["npu"]
    for toolchain in toolchains:
        progress(f"asking {toolchain.name}")
        with Session(toolchain, target.chip) as session:
            # The result has been verified, so the NPU part's own outputs stand for the original's.
            verdict, attempt = judge(session, model, _npu_samples(parts, samples))
            if verdict.verdict != "ok":
                progress(f"narrowing down what {toolchain.name} fails on")
                verdict = with_culprit(verdict, session, model, next(_npu_samples(parts, samples)), origins)
        if binary and toolchain.binary_suffix and verdict.verdict == "ok" and not attempt.files:
            verdict = replace(verdict, verdict="rejected", stage="compile", cause="it wrote no binary")
        if layers := attempt.compiler.layers:
            costliest = costliest_operations(layers, import_graph(model, input_shapes(model, {}, ())), origins)
            verdict = replace(verdict, cycles=cycles_by_engine(layers), costliest=costliest)
        verdict = replace(verdict, on_cpu=dict(attempt.compiler.on_cpu))
        trials.logs[toolchain.name] = attempt.log
        if output:
            log = vendor_log(output, toolchain.name)
            _write({log: attempt.log.encode()})
            verdict = replace(verdict, log=str(log))
        if binary and attempt.files and verdict.verdict == "ok":
            trials.written += _write(dict(zip(binary_files(binary), attempt.files, strict=False)))
        trials.verdicts.append(verdict)
    return trials


def _npu_samples(parts: Mapping[str, Model], samples: Iterable[Sample]) -> Iterator[Sample]:
    for sample in samples:
        if "pre" in parts:
            sample = sample | run_model(parts["pre"], sample)
        yield sample


def _write(files: Mapping[Path, bytes]) -> list[Path]:
    with staging(next(iter(files))) as stage:
        for path, data in files.items():
            (stage.folder / path.name).write_bytes(data)
        stage.commit()
    return list(files)
