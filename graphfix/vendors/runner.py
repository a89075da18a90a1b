"""Runs an adapter's worker inside the vendor's environment, on Python 3.8 or newer. It imports nothing of graphfix.

    python runner.py WORKER.py CLASS

Each line on standard input names a job's folder. The job runs in a forked child, so that the toolchain is imported
once and a crash costs only that job. One line on standard output then gives the child's wait status.
"""

from __future__ import annotations

import ctypes
import json
import os
import runpy
import shutil
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np


class Job:
    """What a worker is asked to do, and where it leaves its results. The working folder is the job's own."""

    def __init__(self) -> None:
        request = json.loads(Path("job.json").read_text())
        self.model: str = request["model"]
        self.chip: str = request["chip"]
        self.last_stage: str = request["last_stage"]
        self.sample_count: int = request["sample_count"]
        self.scored: list[int] = request["scored"]
        self.half: bool = request["half"]
        self.wants_grids: bool = request["wants_grids"]
        self.normalization: list[list[float]] | None = request["normalization"]
        self._inputs: list[str] = request["inputs"]
        self._kept = 0

    def sample(self, number: int) -> dict[str, Any]:
        """Arrays by name, in the order of the model's inputs."""
        with np.load(f"sample{number}.npz") as arrays:
            return {port: arrays[f"arr_{index}"] for index, port in enumerate(self._inputs)}

    def begin(self, stage: str) -> None:
        _flush()
        print("\n@stage", stage, flush=True)

    def keep_outputs(self, outputs: Iterable[Any]) -> None:
        np.savez("outputs", *map(np.asarray, outputs))

    def keep_quantized(self, outputs: Iterable[Any]) -> None:
        """Once for each of the `scored` samples, in their order."""
        np.savez(f"quantized{self._kept}", *map(np.asarray, outputs))
        self._kept += 1

    def keep_grids(self, grids: dict[str, dict[str, Any]]) -> None:
        """For each port of the binary, its `dtype`, and if it is quantized its `scale` and `zero_point`."""
        Path("grids.json").write_text(json.dumps(grids))

    def keep_binary(self, path: str | Path, description: str | Path | None = None) -> None:
        shutil.move(str(path), "binary")
        if description:
            shutil.move(str(description), "binary.json")

    def refuse_chip(self, reason: str) -> NoReturn:
        """Ends the job, with the profile's chip at fault and not the model."""
        Path("refused_chip").write_text(reason, encoding="utf-8")
        sys.exit(reason)


def _flush() -> None:
    """C's buffers too, which hold the end of a compiler's log."""
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)


def _do_job(worker: Any, folder: str) -> NoReturn:
    os.chdir(folder)
    with Path("log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    status = 0
    try:
        worker.run(Job())
    except BaseException:  # the toolchains also call sys.exit
        traceback.print_exc()
        status = 1
    _flush()
    os._exit(status)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    worker = runpy.run_path(sys.argv[1])[sys.argv[2]]()
    _flush()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            _do_job(worker, json.loads(line))
        print(os.waitpid(child, 0)[1], file=replies)


if __name__ == "__main__":
    main()
