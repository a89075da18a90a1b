"""Drives rknn-toolkit2, inside its own environment."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from graphfix.vendors.runner import Job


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
        job.keep_binary("net.rknn")
        if job.wants_grids:
            job.keep_grids(self.grids(job))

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

    def grids(self, job: Job) -> dict[str, dict[str, Any]]:
        """Only the first step of hybrid quantization tells them. It lists an int8 port as NAME_int8."""
        tensors = {}
        if not job.half:
            self.load(job).hybrid_quantization_step1(dataset="dataset.txt")
            settings = import_module("ruamel.yaml").YAML(typ="safe").load(Path("model.quantization.cfg"))
            tensors = {str(name): entry for name, entry in settings["quantize_parameters"].items()}
        onnx = import_module("onnx")
        graph, grids = onnx.load(job.model, load_external_data=False).graph, {}
        for port in (*graph.input, *graph.output):
            if entry := tensors.get(f"{port.name}_int8"):
                grids[port.name] = {"dtype": "int8", "scale": entry["scale"][0], "zero_point": entry["zero_point"][0]}
            elif port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                grids[port.name] = {"dtype": "float16"}
        return grids
