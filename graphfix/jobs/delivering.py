"""What follows a ready result: the vendors' verdicts, and if all are good, the binary and the bundle."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphfix.bundle.contents import described, write_bundle
from graphfix.bundle.folder import check_folder, staged_bundle
from graphfix.errors import InputError
from graphfix.files.destinations import binary_files, vendor_log
from graphfix.files.model import Model
from graphfix.files.save import staging
from graphfix.jobs.request import Request
from graphfix.records.vendors import VendorVerdict
from graphfix.vendors.choice import board_of, bundles_tflite, is_tflite, needs_compiler
from graphfix.vendors.scoring import Scorer
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import Toolchain
from graphfix.vendors.trial import Binary, Trial, try_toolchain
from graphfix.verify.reference import Reference


@dataclass
class Delivery:
    verdicts: list[VendorVerdict] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_delivery(request: Request, outputs: Collection[Path]) -> None:
    """Refuses, before any work, a binary or a bundle that could not be written. `outputs` are the run's other files."""
    calibrates = not request.half and (_wants_tflite(request) or any(t.calibrates for t in request.toolchains))
    if (request.binary or request.bundle) and calibrates and not request.samples:
        raise InputError("The binary is calibrated on your own data. Give some with --inputs.")
    if request.bundle:
        check_folder(request.bundle, outputs, request.original.files)


def withheld(request: Request) -> list[str]:
    """The notes for a result that is not ready."""
    notes = ["The vendor's toolchain was not asked, as the result is not ready."] if request.toolchains else []
    return notes + _not_written(request)


def deliver(request: Request, parts: Mapping[str, Model], reference: Reference, origins: Mapping[str, str]) -> Delivery:
    delivery = Delivery()
    if not request.toolchains and not request.binary and not request.bundle:
        return delivery
    scorer, compiled, tflite = Scorer(parts, reference), None, None
    for toolchain in request.toolchains:
        trial = _ask(toolchain, request, scorer, origins)
        compiled = trial.binary or compiled
        delivery.logs[toolchain.name] = trial.log
        delivery.verdicts.append(_with_log(trial, request.output))
        if trial.verdict.verdict == "ruined" and toolchain.precision == "float16" and not request.half:
            delivery.notes.append("With --half, the binary is slower, but needs no 8 bits.")
    if _wants_tflite(request):
        from graphfix.bundle.litert import try_litert  # LiteRT takes half a second to import

        trial = try_litert(scorer, origins, request.progress)
        tflite = trial.binary
        delivery.verdicts.append(trial.verdict)

    if any(verdict.verdict != "ok" for verdict in delivery.verdicts):
        delivery.notes += _not_written(request)
        return delivery
    board = board_of(request.target)
    if request.bundle and board and (binary := tflite if board.takes_tflite else compiled):
        request.progress("writing the bundle")
        with staged_bundle(request.bundle, request.original.files) as folder:
            write_bundle(folder, board, request.target.chip, scorer, binary, request.image)
        delivery.written.append(request.bundle)
    if request.binary and (binary := tflite if is_tflite(request.binary) else compiled):
        delivery.written += _write_binary(binary, request.binary, request)
    return delivery


def _ask(toolchain: Toolchain, request: Request, scorer: Scorer, origins: Mapping[str, str]) -> Trial:
    """Without the user's samples there is nothing to calibrate on, so one that has half precision keeps to it."""
    compiles = needs_compiler(request.target, request.binary, request.bundle)
    half = request.half or scorer.reference.is_seeded
    required = request.quantize or bool(request.binary or request.bundle)
    with Session(toolchain, request.target.chip, half, wants_grids=compiles) as session:
        trial = try_toolchain(session, scorer, origins, required, request.progress)
    if compiles and toolchain.binary_suffix and trial.verdict.verdict == "ok" and not trial.binary:
        verdict = replace(trial.verdict, verdict="rejected", stage="compile", cause="it wrote no binary")
        return replace(trial, verdict=verdict)
    return trial


def _wants_tflite(request: Request) -> bool:
    return is_tflite(request.binary) or bundles_tflite(request.target, request.bundle)


def _not_written(request: Request) -> list[str]:
    paths = [path for path in (request.binary, request.bundle) if path]
    return [f"{path} was {'left as it was' if path.exists() else 'not written'}." for path in paths]


def _with_log(trial: Trial, output: Path | None) -> VendorVerdict:
    if output is None:
        return trial.verdict
    log = vendor_log(output, trial.verdict.toolchain)
    _write({log: trial.log.encode()})
    return replace(trial.verdict, log=str(log))


def _write_binary(binary: Binary, path: Path, request: Request) -> list[Path]:
    contents = [binary.content]
    if binary.outputs:
        contents.append(json.dumps(described(binary, request.image), indent=1).encode())
    elif binary.description:
        contents.append(binary.description)
    return _write(dict(zip(binary_files(path), contents, strict=False)))


def _write(files: Mapping[Path, bytes]) -> list[Path]:
    with staging(next(iter(files))) as stage:
        for path, data in files.items():
            (stage.folder / path.name).write_bytes(data)
        stage.commit()
    return list(files)
