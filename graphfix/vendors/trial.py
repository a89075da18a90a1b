"""Puts a run's result through the target's own toolchains."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.files.save import staging
from graphfix.ir.importer import import_graph
from graphfix.ir.runtime import run_model
from graphfix.records.vendors import VendorVerdict
from graphfix.targets.profile import Target
from graphfix.vendors.estimates import costliest_operations, cycles_by_engine
from graphfix.vendors.fallbacks import cpu_operators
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
        chosen.append(installed_toolchain(compilers[0]))
    return chosen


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
    trials = Trials()
    if "pre" in parts:
        samples = [sample | run_model(parts["pre"], sample) for sample in samples]
    # The result has been verified, so the NPU part's own outputs stand for the original's.
    expected = list(run_model(parts["npu"], samples[0]).values())
    for toolchain in toolchains:
        progress(f"asking {toolchain.name}")
        with Session(toolchain) as session:
            verdict, job = judge(session, parts["npu"], samples, expected)
            if verdict.verdict != "ok":
                progress(f"narrowing down what {toolchain.name} fails on")
                verdict = with_culprit(verdict, session, parts["npu"], samples[0], origins)
        if cycles := cycles_by_engine(job.log):
            graph = import_graph(parts["npu"], input_shapes(parts["npu"], {}, ()))
            verdict = replace(verdict, cycles=cycles, costliest=costliest_operations(job.log, graph, origins))
        verdict = replace(verdict, on_cpu=cpu_operators(job.log))
        trials.logs[toolchain.name] = job.log
        if output:
            log = output.with_suffix(f".{toolchain.name}.log")
            _write({log: job.log.encode()})
            verdict = replace(verdict, log=str(log))
        if binary and job.files and verdict.verdict == "ok":
            trials.written += _write(
                {binary.with_name(binary.name + suffix): data for suffix, data in job.files.items()}
            )
        trials.verdicts.append(verdict)
    return trials


def _write(files: Mapping[Path, bytes]) -> list[Path]:
    with staging(next(iter(files))) as stage:
        for path, data in files.items():
            (stage.folder / path.name).write_bytes(data)
        stage.commit()
    return list(files)
