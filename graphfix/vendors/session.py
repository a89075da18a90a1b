"""Hands models to a toolchain's worker process, and collects what it made of them."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from graphfix.errors import InputError
from graphfix.files.inputs import Sample, input_dtypes
from graphfix.files.model import Model
from graphfix.files.save import Staging
from graphfix.files.weights import Array
from graphfix.vendors.toolchains import Toolchain

_SECONDS = 1800
# The last two make Acuity's compiler print its estimates.
_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "NN_EXT_SHOW_PERF": "1", "VIV_VX_DEBUG_LEVEL": "1"}


@dataclass
class Job:
    stage: str
    """The last stage that began."""
    failure: str
    log: str
    outputs: list[Array]
    quantized: list[Array]
    files: dict[str, bytes] = field(default_factory=dict)
    """The compiled model and its description, by suffix."""


class Session:
    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        self._worker: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            with self._worker:
                if self._worker.poll() is None:
                    os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker = None

    def run(self, model: Model, samples: Sequence[Sample], last_stage: str = "compile") -> Job:
        """Simulates on the first sample, and calibrates on all."""
        with tempfile.TemporaryDirectory(prefix="graphfix-") as scratch:
            folder, dtypes = Path(scratch), input_dtypes(model)
            path = Staging(folder, folder).write_model(model, "model.onnx")
            names = [f"sample{index}.npz" for index in range(len(samples))]
            for name, sample in zip(names, samples, strict=True):
                np.savez(folder / name, *(np.asarray(sample[port], dtype) for port, dtype in dtypes.items()))
            job = {"model": str(path), "inputs": list(dtypes), "samples": names, "last_stage": last_stage}
            (folder / "job.json").write_text(json.dumps(job))
            status = self._wait_for(folder)
            log = re.sub(r"\x1b\[[0-9;]*m", "", (folder / "log").read_text(errors="replace"))
            built = {"": folder / "binary", ".json": folder / "binary.json"}
            return Job(
                stage=["start", *re.findall(r"^@stage (\w+)", log, re.MULTILINE)][-1],
                failure=f"it did not finish in {_SECONDS} seconds" if status is None else _cause(log, status),
                log=log,
                outputs=_arrays(folder / "outputs.npz"),
                quantized=_arrays(folder / "quantized.npz"),
                files={name: path.read_bytes() for name, path in built.items() if path.exists()},
            )

    def _wait_for(self, folder: Path) -> int | None:
        if self._worker is None:
            with (folder / "log").open("w") as log:
                self._worker = subprocess.Popen(
                    [self.toolchain.interpreter, "-I", Path(__file__).with_name("worker.py"), self.toolchain.name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=tempfile.gettempdir(),
                    env=os.environ | _ENVIRONMENT,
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
        name, cause = self.toolchain.name, _cause((folder / "log").read_text(errors="replace"), 256)
        raise InputError(f"{name} does not start ({cause}). Run: graphfix vendor install {name}")


def _arrays(path: Path) -> list[Array]:
    if not path.exists():
        return []
    with np.load(path) as arrays:
        return list(arrays.values())


def _cause(log: str, status: int) -> str:
    if not status:
        return ""
    if os.WIFSIGNALED(status):
        return f"it crashed with {signal.Signals(os.WTERMSIG(status)).name}"
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    reported = [line for line in lines if line.startswith("E ")][:1]
    raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return (reported or raised or lines or ["it gave no reason"])[-1][:300]
