"""Says whether this board computes what the original model does, and how fast.

    python3 selftest.py

It exits 0 if the board agrees. It may be half as far again from the original as the simulation was.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
TIMED_RUNS = 9


def distance(expected: list[Any], got: list[Any]) -> float:
    """Over some samples: the error as a share of the values' own spread, or the share of integers that differ."""
    wanted, found = (np.concatenate([np.ravel(value) for value in values]) for values in (expected, got))
    if wanted.dtype.kind != "f":
        return float(np.mean(wanted != found)) if wanted.size else 0.0
    finite = np.isfinite(wanted)
    if not finite.any():
        return 0.0
    wanted, found = wanted[finite].astype(np.float64), found[finite]
    return float(np.sqrt(np.mean((found - wanted) ** 2)) / (wanted.std() or abs(wanted[0]) or 1))


def _milliseconds(work: Callable[[], object]) -> float:
    spans = []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        work()
        spans.append(time.perf_counter() - started)
    return 1000 * float(np.median(spans))


def main() -> int:
    run = import_module("run")
    arguments = run.options(__doc__).parse_args()
    model = run.Model(arguments.runtime, arguments.delegate)
    test = json.loads((HERE / "selftest/test.json").read_text(encoding="utf-8"))
    cases = [np.load(HERE / "selftest" / name) for name in test["cases"]]
    inputs = [{name: case[f"input{index}"] for index, name in enumerate(test["inputs"])} for case in cases]
    traces = [model.trace(values) for values in inputs]

    agrees = True
    for index, check in enumerate(test["checks"]):
        error = distance([case[f"expected{index}"] for case in cases], [trace[check["name"]] for trace in traces])
        agrees = agrees and error <= check["allowed"]
        print("{name!r}: off by {:.1%}; simulated {simulated:.1%}, allowed {allowed:.1%}".format(error, **check))
    npu, whole = _milliseconds(lambda: model.run_npu(traces[0])), _milliseconds(lambda: model(inputs[0]))
    print(f"One input takes {whole:.1f} ms, and the NPU's part alone {npu:.1f} ms.")
    print(f"The runtime {model.runtime!r} {'agrees' if agrees else 'DOES NOT AGREE'}, on {len(cases)} of the samples.")
    return 0 if agrees else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"{error}\nREADME.md says what each runtime needs.")
