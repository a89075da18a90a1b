"""Runs inside a vendor's environment, on Python 3.8 or newer, and imports nothing of graphfix.

Each line on standard input names a job's folder. The job runs in a forked child, so that the toolchain is imported
once and a crash costs only that job. One line on standard output then gives the child's wait status.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

VIM3_CHIP = "VIPNANOQI_PID0X88"


def stage(name: str) -> None:
    print("\n@stage", name, flush=True)


def keep(name: str, outputs: Any) -> None:
    np.savez(name, *map(np.asarray, outputs))


def in_layer_order(net: Any, sample: dict[str, Any]) -> list[Any]:
    names = [layer.name for layer in net.get_input_layers()]
    return [sample[name] for name in names] if set(names) <= set(sample) else list(sample.values())


class OldAcuity:
    def __init__(self) -> None:
        self.importer, self.model, self.exporter = (
            import_module("acuitylib.lite." + name) for name in ("importer", "acuitymodel", "exporter")
        )

    def run(self, path: str, samples: list[dict[str, Any]], last_stage: str) -> None:
        stage("import")
        net = self.importer.OnnxLoader(model=path).load()
        model = self.model.AcuityModel(net)
        stage("simulate")
        values = in_layer_order(net, samples[0])
        streams = [(item for item in [value]) for value in values]
        batch = len(values[0]) if values[0].ndim else 1
        keep("outputs", next(iter(model.inference(streams, batch_size=batch, iterations=1))).values())
        if last_stage != "simulate":  # this version's last step, in place of quantizing and compiling
            stage("export")
            self.exporter.TimVxExporter(model).export("out/net")


class NewAcuity:
    def __init__(self) -> None:
        self.importer, self.inference, self.quantization, self.exporter = (
            import_module("acuitylib.interface." + name)
            for name in ("importer", "inference", "quantization", "exporter")
        )

    def run(self, path: str, samples: list[dict[str, Any]], last_stage: str) -> None:
        stage("import")
        net = self.importer.OnnxLoader(model=path).load()
        stage("simulate")
        keep("outputs", self.simulate(net, samples[0]))
        if last_stage == "simulate":
            return
        stage("quantize")
        names = [layer.name for layer in net.get_input_layers()]
        feeds = [{names[index]: value for index, value in enumerate(in_layer_order(net, s))} for s in samples]
        self.quantization.Quantization(net).quantize(
            input_generator_func=lambda: (feed for feed in feeds),
            quantizer=self.quantization.QuantizerType.ASYMMETRIC_AFFINE,
            qtype="uint8",
            iterations=len(feeds),
        )
        keep("quantized", self.simulate(net, samples[0]))
        if last_stage == "quantize":
            return
        stage("compile")
        Path("chip.txt").write_text(VIM3_CHIP)
        self.exporter.OvxlibExporter(net).export("out/net", pack_nbg_only=True, licence="chip.txt")
        shutil.move("out/network_binary.nb", "binary")
        shutil.move("out/nbg_meta.json", "binary.json")

    def simulate(self, net: Any, sample: dict[str, Any]) -> Any:
        session = self.inference.Inference(net)
        session.build_session()
        return session.run_session(in_layer_order(net, sample))[1]


class Rknn:
    def __init__(self) -> None:
        self.api = import_module("rknn.api")

    def run(self, path: str, samples: list[dict[str, Any]], last_stage: str) -> None:
        """Its simulator runs what the compiler built, so no stage can be left out."""
        stage("import")
        toolkit = self.api.RKNN(verbose=True)  # only the verbose log says where each operator runs
        toolkit.config(target_platform="rk3588")
        if toolkit.load_onnx(model=path):
            raise RuntimeError("RKNN did not load the model")
        stage("compile")
        if toolkit.build(do_quantization=False) or toolkit.export_rknn("net.rknn"):
            raise RuntimeError("RKNN did not build the model")
        shutil.move("net.rknn", "binary")
        stage("simulate")
        toolkit.init_runtime()
        values = list(samples[0].values())
        keep("outputs", toolkit.inference(inputs=values, data_format=["nchw"] * len(values)))


def do_job(toolchain: Any, folder: str) -> None:
    os.chdir(folder)
    with Path("log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    status = 0
    try:
        job = json.loads(Path("job.json").read_text())
        samples = []
        for name in job["samples"]:
            arrays = np.load(name)
            samples.append({port: arrays[f"arr_{index}"] for index, port in enumerate(job["inputs"])})
        toolchain.run(job["model"], samples, job["last_stage"])
    except BaseException:  # the toolchains also call sys.exit
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    toolchain = {"acuity-6.6": OldAcuity, "acuity-6.57": NewAcuity, "rknn-2.5": Rknn}[sys.argv[1]]()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            do_job(toolchain, json.loads(line))
        print(os.waitpid(child, 0)[1], file=replies)


if __name__ == "__main__":
    main()
