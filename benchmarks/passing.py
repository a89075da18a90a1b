"""Counts the models of a folder that a vendor's toolchain takes and simulates rightly.

python -m benchmarks.passing FOLDER --target vim3 --toolchain acuity-6.6 [--tool onnxslim]
"""

import argparse
import sys
from pathlib import Path

import onnxslim

import graphfix
from graphfix.files.inputs import input_shapes, required_shapes
from graphfix.files.load import load
from graphfix.files.samples import read_samples
from graphfix.vendors.judge import judge
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import installed_toolchain


def after_graphfix(path, target, toolchain):
    """Whether the model passes, and a sentence on it."""
    split = path.stem.endswith("_tail")
    result = graphfix.run(path, target, inputs=path.with_suffix(".npz"), split=split, vendor=toolchain.name)
    return result.ready, result.vendors[0].sentence if result.vendors else result.verdict


def after_onnxslim(path, target, toolchain):
    """onnxslim is given the input shapes, and is trusted to keep the model's numbers."""
    original = load(path)
    samples = read_samples([path.with_suffix(".npz")], original, required_shapes(original, {}))
    shapes = [f"{name}:{','.join(map(str, shape))}" for name, shape in input_shapes(original, {}, samples).items()]
    slimmed = load(onnxslim.slim(str(path), input_shapes=shapes))
    with Session(toolchain, target.chip) as session:
        verdict, _ = judge(session, slimmed, samples)
    return verdict.verdict == "ok", verdict.sentence


TOOLS = {"graphfix": after_graphfix, "onnxslim": after_onnxslim}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="models, each with its samples beside it as NAME.npz")
    parser.add_argument("--target", required=True)
    parser.add_argument("--toolchain", required=True)
    parser.add_argument("--tool", choices=TOOLS, default="graphfix")
    options = parser.parse_args()
    target, toolchain = graphfix.load_target(options.target), installed_toolchain(options.toolchain)
    paths = sorted(options.folder.glob("*.onnx"))
    if not paths:
        parser.error(f"{options.folder} is not a folder with ONNX files in it.")
    passed = []
    for path in paths:
        passes, sentence = TOOLS[options.tool](path, target, toolchain)
        if passes:
            passed.append(path)
        print(f"{path.stem} {'passes' if passes else 'fails'}: {sentence}", flush=True)
    print(f"{len(passed)} of {len(paths)} pass")


if __name__ == "__main__":
    try:
        main()
    except graphfix.InputError as error:
        sys.exit(f"Error: {error}")
