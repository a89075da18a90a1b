"""Drives rknn-toolkit2, inside its own environment."""

from __future__ import annotations

import ast
import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from graphfix.vendors.runner import Job

# The binary ends with a description of its ports, as the text of a Python dict.
DESCRIPTION = re.compile(rb"\{'attrs': [^\0]*\}")


def grids_of(binary: bytes) -> dict[str, dict[str, Any]]:
    """It has only each port's calibrated range, from which the scale and the zero point follow."""
    described = ast.literal_eval(DESCRIPTION.findall(binary)[-1].decode())
    grids: dict[str, dict[str, Any]] = {}
    for name, port in described["attrs"].items():
        calibrated = described["quant_tab"].get(name, {})
        if calibrated.get("qtype") == "asym":
            low, high = calibrated["min"][0], calibrated["max"][0]
            scale = float(np.float32((high - low or 255) / 255))
            grids[name] = {"dtype": "int8", "scale": scale, "zero_point": round(-low / scale) - 128}
        else:
            grids[name] = {"dtype": "float16" if port["dtype"] == "float32" else port["dtype"]}
    return grids


class Worker:
    def __init__(self) -> None:
        self.api = import_module("rknn.api")

    def run(self, job: Job) -> None:
        """Its simulator runs what the compiler built, so only quantizing can be left out."""
        job.begin("import")
        toolkit = self.load(job)
        job.begin("compile")
        self.build(toolkit, None)
        job.begin("simulate")
        job.keep_outputs(self.simulate(toolkit, job.sample(0)))
        if not job.half and job.last_stage != "simulate":
            job.begin("quantize")
            toolkit.release()
            toolkit = self.load(job)
            self.build(toolkit, self.dataset(job))
        for number in job.scored:
            job.keep_quantized(self.simulate(toolkit, job.sample(number)))
        job.keep_grids(grids_of(Path("net.rknn").read_bytes()))
        job.keep_binary("net.rknn")

    def load(self, job: Job) -> Any:
        toolkit = self.api.RKNN(verbose=True)  # only the verbose log says where each operator runs
        try:
            mean, std = ([numbers] for numbers in job.normalization) if job.normalization else (None, None)
            toolkit.config(target_platform=job.chip, mean_values=mean, std_values=std)
        except ValueError as error:
            job.refuse_chip(str(error).strip().splitlines()[-1])  # the message is a whole traceback
        if toolkit.load_onnx(model=job.model):
            raise RuntimeError("RKNN did not load the model")
        return toolkit

    def build(self, toolkit: Any, dataset: str | None) -> None:
        if toolkit.build(do_quantization=dataset is not None, dataset=dataset) or toolkit.export_rknn("net.rknn"):
            raise RuntimeError("RKNN did not build the model")
        toolkit.init_runtime()

    def simulate(self, toolkit: Any, sample: dict[str, Any]) -> Any:
        return toolkit.inference(inputs=list(sample.values()), data_format=["nchw"] * len(sample))

    def dataset(self, job: Job) -> str:
        with Path("dataset.txt").open("w") as listing:
            for number in range(job.sample_count):
                files = {f"{number}_{index}.npy": value for index, value in enumerate(job.sample(number).values())}
                for name, value in files.items():
                    np.save(name, value)
                print(*files, file=listing)
        return "dataset.txt"
