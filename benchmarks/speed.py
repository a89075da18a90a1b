"""Times graphfix beside onnxsim and onnxslim, each with its check on: python benchmarks/speed.py MODEL.onnx...

Needs `pip install onnxsim onnxslim`. Each figure is for the whole process, and the best of the repeats.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import onnx


def commands(model, out, target):
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    ports = {port.name: port.type.tensor_type.shape.dim for port in graph.input if port.name not in weights}
    shapes = [f"{name}:{','.join(str(dim.dim_value or 1) for dim in dims)}" for name, dims in ports.items()]
    return {
        "graphfix": ["graphfix", "run", model, "--target", target, "-o", out],
        "onnxsim": ["onnxsim", model, out, "1", "--overwrite-input-shape", *shapes],
        "onnxslim": ["onnxslim", model, out, "--model-check", "--input-shapes", *shapes],
    }


def measure(command):
    """Seconds, and peak gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--target", default="vim3")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            # A child starts with its parent's peak memory, so the model is opened in another process.
            with ProcessPoolExecutor(1) as pool:
                lines = pool.submit(commands, model, Path(folder) / "out.onnx", options.target).result()
            rounds = [{tool: measure(line) for tool, line in lines.items()} for _ in range(options.repeats)]
        best = {tool: [min(found[tool][column] for found in rounds) for column in (0, 1)] for tool in lines}
        ratios.append(
            [min(best["onnxsim"][column], best["onnxslim"][column]) / best["graphfix"][column] for column in (0, 1)]
        )
        figures = ", ".join(f"{tool} {seconds:.2f} s {size:.2f} GB" for tool, (seconds, size) in best.items())
        print(
            f"{model.stem}: {figures}. Against the better peer: {ratios[-1][0]:.2f}× time, {ratios[-1][1]:.2f}× memory"
        )
    speed, memory = map(geometric_mean, zip(*ratios, strict=True))
    print(f"Geometric mean: {speed:.2f}× in time, {memory:.2f}× in peak memory")


if __name__ == "__main__":
    main()
