"""Drives rknn-toolkit2, inside its own environment."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphfix.vendors.runner import Job


class Worker:
    def __init__(self) -> None:
        self.api = import_module("rknn.api")

    def run(self, job: Job) -> None:
        """Its simulator runs what the compiler built, so no stage can be left out."""
        toolkit = self.api.RKNN(verbose=True)  # only the verbose log says where each operator runs
        try:
            toolkit.config(target_platform=job.chip)
        except ValueError as error:
            job.refuse_chip(str(error).strip().splitlines()[-1])  # the message is a whole traceback
        job.begin("import")
        if toolkit.load_onnx(model=job.model):
            raise RuntimeError("RKNN did not load the model")
        job.begin("compile")
        if toolkit.build(do_quantization=False) or toolkit.export_rknn("net.rknn"):
            raise RuntimeError("RKNN did not build the model")
        job.keep_binary("net.rknn")
        job.begin("simulate")
        toolkit.init_runtime()
        values = list(job.sample(0).values())
        job.keep_outputs(toolkit.inference(inputs=values, data_format=["nchw"] * len(values)))
