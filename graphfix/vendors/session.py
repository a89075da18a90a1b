"""Hands models to a toolchain's worker process, and collects what it made of them."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphfix.errors import InputError
from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.files.samples import Samples
from graphfix.files.save import Staging
from graphfix.files.weights import Array
from graphfix.vendors.ports import Normalization, feeds_for
from graphfix.vendors.toolchains import CompilerLog, Toolchain

_SECONDS = 1800
_RUNNER = Path(__file__).with_name("runner.py")


@dataclass
class Attempt:
    stage: str
    """The last stage that began."""
    failure: str
    log: str
    compiler: CompilerLog
    outputs: list[Array]
    quantized: Sequence[Sample]
    """For each scored sample, the outputs in the board's arithmetic, in the toolchain's order."""
    grids: dict[str, dict[str, Any]]
    files: list[bytes]
    """The compiled model and its description if there is one."""


class Session:
    def __init__(self, toolchain: Toolchain, chip: str, half: bool = False, wants_grids: bool = False) -> None:
        """With `half`, a toolchain that has half precision does not quantize."""
        self.toolchain, self.chip, self.wants_grids = toolchain, chip, wants_grids
        self.half = half and toolchain.precision == "float16"
        self.normalization: Normalization | None = None
        """If set, the samples are raw pixels, and the toolchain normalizes them."""
        self._worker: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            with self._worker:
                if self._worker.poll() is None:
                    os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker = None

    def run(
        self, model: Model, samples: Iterable[Sample], last_stage: str = "compile", scored: Sequence[int] = ()
    ) -> Attempt:
        """Simulates on the first sample, calibrates on all, and runs the `scored` ones in the board's arithmetic."""
        with tempfile.TemporaryDirectory(prefix="graphfix-") as scratch:
            folder = Path(scratch)
            self._write_job(folder, model, samples, last_stage, scored)
            status = self._wait_for(folder)
            if (refusal := folder / "refused_chip").exists():
                reason = " ".join(refusal.read_text(encoding="utf-8").split()).rstrip(".!")
                raise InputError(f"{self.toolchain.name} does not know the profile's chip {self.chip!r}: {reason}.")
            log = _log(folder)
            compiler = self.toolchain.read_log(log)
            built = [folder / "binary", folder / "binary.json"]
            grids = folder / "grids.json"
            return Attempt(
                stage=["start", *re.findall(r"^@stage (\w+)", log, re.MULTILINE)][-1],
                failure=_failure(status, log, compiler),
                log=log,
                compiler=compiler,
                outputs=_arrays(folder / "outputs.npz"),
                quantized=_quantized(folder),
                grids=json.loads(grids.read_text()) if grids.exists() else {},
                files=[path.read_bytes() for path in built if path.exists()],
            )

    def _write_job(
        self, folder: Path, model: Model, samples: Iterable[Sample], last_stage: str, scored: Sequence[int]
    ) -> None:
        written = 0
        for sample in samples if self.toolchain.calibrates else islice(samples, 1):
            np.savez(folder / f"sample{written}", *feeds_for(model, sample).values())
            written += 1
        job = {
            "model": str(Staging(folder, folder).write_model(model, "model.onnx")),
            "chip": self.chip,
            "last_stage": last_stage,
            "inputs": [port.name for port in model.inputs],
            "sample_count": written,
            "scored": [number for number in scored if number < written],
            "half": self.half,
            "wants_grids": self.wants_grids and bool(scored),
            "normalization": self.normalization,
        }
        (folder / "job.json").write_text(json.dumps(job))

    def _wait_for(self, folder: Path) -> int | None:
        toolchain = self.toolchain
        if self._worker is None:
            with (folder / "log").open("w") as log:
                self._worker = subprocess.Popen(
                    [toolchain.interpreter, "-I", _RUNNER, toolchain.worker, toolchain.worker_class],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=tempfile.gettempdir(),
                    env={**os.environ, **toolchain.environment},
                    text=True,
                    start_new_session=True,
                )
        assert self._worker.stdin and self._worker.stdout
        print(json.dumps(str(folder)), file=self._worker.stdin, flush=True)
        if not select.select([self._worker.stdout], [], [], _SECONDS)[0]:
            self.__exit__()
            return None
        if reply := self._worker.stdout.readline():
            return int(reply)
        name, cause = toolchain.name, _last_error(_log(folder))
        raise InputError(f"{name} does not start ({cause}). Run: graphfix vendor install {name}")


def _arrays(path: Path) -> list[Array]:
    if not path.exists():
        return []
    with np.load(path) as arrays:
        return list(arrays.values())


def _quantized(folder: Path) -> Samples:
    kept = Samples()
    for path in takewhile(Path.exists, (folder / f"quantized{number}.npz" for number in count())):
        with np.load(path) as arrays:
            kept.append(dict(arrays))
    return kept


def _log(folder: Path) -> str:
    """Without its colours."""
    return re.sub(r"\x1b\[[0-9;]*m", "", (folder / "log").read_text(errors="replace"))


def _failure(status: int | None, log: str, compiler: CompilerLog) -> str:
    if status is None:
        return f"it did not finish in {_SECONDS} seconds"
    if not status:
        return ""
    if os.WIFSIGNALED(status):
        return f"it crashed with {signal.Signals(os.WTERMSIG(status)).name}"
    return (compiler.cause or _last_error(log))[:300]


def _last_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return (raised or lines or ["it gave no reason"])[-1]
