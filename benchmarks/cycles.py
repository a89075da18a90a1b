"""Compares graphfix's output with onnxslim's, by Acuity 6.57's estimate: python benchmarks/cycles.py MODEL...

Needs `pip install onnxslim` and `graphfix vendor install acuity-6.57`. A sample beside a model, as MODEL.npz, is used.
The cycles are the vendor's estimate, not a measurement on a board.
"""

import sys
from pathlib import Path
from statistics import geometric_mean

import onnxslim

import graphfix
from graphfix.files.load import load
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import installed_toolchain


def main():
    ratios = []
    with Session(installed_toolchain("acuity-6.57"), graphfix.load_target("vim3").chip) as session:
        for path in map(Path, sys.argv[1:]):
            sample = path.with_suffix(".npz")
            result = graphfix.run(path, "vim3", inputs=sample if sample.exists() else None)
            shapes = [f"{name}:{','.join(map(str, shape))}" for name, shape in result.reference.shapes.items()]
            models = result.parts["npu"], load(onnxslim.slim(str(path), input_shapes=shapes))
            attempts = [session.run(model, result.reference.samples) for model in models]
            ours, theirs = (sum(layer.cycles for layer in attempt.compiler.layers) for attempt in attempts)
            if ours and theirs:
                ratios.append(theirs / ours)
                print(f"{path.stem}: {ours:,} cycles against onnxslim's {theirs:,}, so {ratios[-1]:.2f}× fewer")
            else:
                print(f"{path.stem}: Acuity does not compile {'onnxslim' if ours else 'graphfix'}'s output")
    if ratios:
        print(f"Geometric mean over {len(ratios)} models: {geometric_mean(ratios):.2f}× fewer")


if __name__ == "__main__":
    main()
