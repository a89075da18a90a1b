"""Quantizes with a vendor's defaults and simulates, inside the vendor's environment.

    python accuracy_worker.py VENDOR CHIP MODEL

It reads calibration.npz and test.npz in the working folder, and writes outputs.npz. Each has a stack for each port.
"""

import sys
from pathlib import Path

import numpy as np


def acuity(model, _chip, calibration, test):
    from acuitylib.interface.importer import OnnxLoader
    from acuitylib.interface.inference import Inference
    from acuitylib.interface.quantization import Quantization

    net = OnnxLoader(model=model).load()
    names = [layer.name for layer in net.get_input_layers()]

    def feed(sample):
        """Acuity reorders the inputs, and renames those whose names it does not like."""
        values = [sample[name] for name in names] if set(names) <= set(sample) else list(sample.values())
        return dict(zip(names, values, strict=True))

    Quantization(net).quantize(
        input_generator_func=lambda: (feed(sample) for sample in calibration),
        iterations=len(calibration),
        quantizer="asymmetric_affine",
        qtype="uint8",
    )
    session = Inference(net)
    session.build_session()
    return [session.run_session(list(feed(sample).values()))[1] for sample in test]


def rknn(model, chip, calibration, test):
    from rknn.api import RKNN

    lines = []
    for number, sample in enumerate(calibration):
        files = [f"{number}_{index}.npy" for index in range(len(sample))]
        for file, value in zip(files, sample.values(), strict=True):
            np.save(file, value)
        lines.append(" ".join(files))
    Path("dataset.txt").write_text("\n".join(lines))
    toolkit = RKNN()
    toolkit.config(target_platform=chip)
    if toolkit.load_onnx(model=model) or toolkit.build(do_quantization=True, dataset="dataset.txt"):
        raise RuntimeError("RKNN did not build the model")
    toolkit.init_runtime()
    return [toolkit.inference(inputs=list(sample.values()), data_format=["nchw"] * len(sample)) for sample in test]


def samples(path):
    stacks = dict(np.load(path))
    return [dict(zip(stacks, values, strict=True)) for values in zip(*stacks.values(), strict=True)]


if __name__ == "__main__":
    vendor, chip, model = sys.argv[1:]
    results = {"acuity": acuity, "rknn": rknn}[vendor](model, chip, samples("calibration.npz"), samples("test.npz"))
    np.savez("outputs.npz", *(np.stack(stack) for stack in zip(*results, strict=True)))
