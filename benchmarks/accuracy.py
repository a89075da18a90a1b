"""How much accuracy is left after a vendor's default 8-bit quantization, in the vendor's simulator.

python -m benchmarks.accuracy FOLDER [NAME...] --toolchain acuity-6.57 [--quantize] [--split] [--tool onnxslim]

FOLDER comes from benchmarks.trained. The tool and the vendor calibrate on NAME.npz, and are scored on NAME.test.npz.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort

import graphfix
from benchmarks.kept import MEASURES
from graphfix.vendors.toolchains import installed_toolchain

TARGETS = {"acuity": "vim3", "rknn": "rk3588"}
WORKER = Path(__file__).with_name("accuracy_worker.py").absolute()


class Failed(Exception):
    pass


def after_graphfix(path, output, options):
    result = graphfix.run(
        path,
        TARGETS[options.vendor],
        output=output,
        inputs=path.with_suffix(".npz"),
        quantize=options.quantize,
        split=options.split,
        skip=options.skip,
    )
    if not result.written:
        raise Failed(result.verdict)
    return result.verdict


def after_onnxslim(path, output, _):
    import onnxslim

    sample = samples_in(path.with_suffix(".npz"), path)[0]
    shapes = [f"{name}:{','.join(map(str, value.shape))}" for name, value in sample.items()]
    onnxslim.slim(str(path), str(output), input_shapes=shapes)
    return ""


TOOLS = {"graphfix": after_graphfix, "onnxslim": after_onnxslim}


def samples_in(file, model):
    names = [port.name for port in ort.InferenceSession(model).get_inputs()]
    with np.load(file) as stacks:
        rows = zip(*(stacks[name] for name in names), strict=True)
        return [{name: value[None] for name, value in zip(names, row, strict=True)} for row in rows]


def npu_inputs(model, samples):
    """What the NPU's part is fed, as a stack for each of its inputs. Of a split, the host may compute some."""
    session, fed = ort.InferenceSession(model), []

    def record(inputs):
        fed.append(inputs)
        return session.run(None, inputs)

    chain = graphfix.Chain(model, npu=record)
    for sample in samples:
        chain(sample)
    return {name: np.stack([inputs[name] for inputs in fed]) for name in fed[0]}


def in_8_bits(model, calibration, test, options):
    """The first output for each test sample, with the NPU's part in the vendor's simulator."""
    folder = model.parent
    np.savez(folder / "calibration.npz", **npu_inputs(model, calibration))
    np.savez(folder / "test.npz", **npu_inputs(model, test))
    chip = graphfix.load_target(TARGETS[options.vendor]).chip
    command = [installed_toolchain(options.toolchain).interpreter, "-I", WORKER, options.vendor, chip, model]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if ran.returncode:
        raise Failed(f"{options.toolchain} failed: {ran.stderr.strip()[-300:]}")
    with np.load(folder / "outputs.npz") as stacks:
        results = zip(*stacks.values(), strict=True)
        chain = graphfix.Chain(model, npu=lambda _: [value.ravel() for value in next(results)])
        return np.stack([chain(sample)[chain.outputs[0]] for sample in test])


def measure(path, options):
    """The share that is kept, and a remark."""
    calibration, test = (samples_in(path.with_suffix(suffix), path) for suffix in (".npz", ".test.npz"))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "model.onnx"
        try:
            remark = TOOLS[options.tool](path, output, options)
            got = in_8_bits(output, calibration, test, options)
        except Failed as failure:
            return 0.0, str(failure)
    original = ort.InferenceSession(path)
    expected = np.stack([original.run(None, sample)[0] for sample in test])
    with np.load(path.with_suffix(".test.npz")) as scoring:
        return float(MEASURES[str(scoring["measure"])](expected, got.reshape(expected.shape), scoring)), remark


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--toolchain", choices=("acuity-6.57", "rknn-2.5"), default="acuity-6.57")
    parser.add_argument("--tool", choices=TOOLS, default="graphfix")
    parser.add_argument("--quantize", action="store_true", help="as for graphfix run")
    parser.add_argument("--split", action="store_true", help="as for graphfix run")
    parser.add_argument("--skip", action="append", default=[], metavar="PASS", help="as for graphfix run")
    options = parser.parse_intermixed_args()
    options.vendor = options.toolchain.split("-")[0]
    installed_toolchain(options.toolchain)
    available = sorted(path.name.removesuffix(".test.npz") for path in options.folder.glob("*.test.npz"))
    if not available or set(options.names) - set(available):
        parser.error(f"{options.folder} has test sets for: {', '.join(available) or 'no model'}.")
    shares = []
    for name in options.names or available:
        share, remark = measure(options.folder / f"{name}.onnx", options)
        shares.append(share)
        print(f"{name} keeps {share:.3f}. {remark}".rstrip(), flush=True)
    print(f"The mean is {np.mean(shares):.3f}, and the worst {min(shares):.3f}.")


if __name__ == "__main__":
    try:
        main()
    except graphfix.InputError as error:
        sys.exit(f"Error: {error}")
