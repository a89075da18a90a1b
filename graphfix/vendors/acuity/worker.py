"""Drives Acuity, inside its own environment. The older version's Python is 3.8."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphfix.vendors.runner import Job

# Where a binary's header has the product id of the chip that it was built for.
PRODUCT_ID = slice(8, 12)


def in_layer_order(net: Any, sample: dict[str, Any]) -> list[Any]:
    names = [layer.name for layer in net.get_input_layers()]
    return [sample[name] for name in names] if set(names) <= set(sample) else list(sample.values())


class OldAcuity:
    def __init__(self) -> None:
        self.importer, self.model, self.exporter = (
            import_module("acuitylib.lite." + name) for name in ("importer", "acuitymodel", "exporter")
        )

    def run(self, job: Job) -> None:
        job.begin("import")
        net = self.importer.OnnxLoader(model=job.model).load()
        model = self.model.AcuityModel(net)
        job.begin("simulate")
        values = in_layer_order(net, job.sample(0))
        streams = [(item for item in [value]) for value in values]
        batch = len(values[0]) if values[0].ndim else 1
        job.keep_outputs(next(iter(model.inference(streams, batch_size=batch, iterations=1))).values())
        if job.last_stage != "simulate":  # this version's last step, in place of quantizing and compiling
            job.begin("export")
            self.exporter.TimVxExporter(model).export("out/net")


class NewAcuity:
    def __init__(self) -> None:
        self.importer, self.inference, self.quantization, self.exporter = (
            import_module("acuitylib.interface." + name)
            for name in ("importer", "inference", "quantization", "exporter")
        )

    def run(self, job: Job) -> None:
        job.begin("import")
        net = self.importer.OnnxLoader(model=job.model).load()
        job.begin("simulate")
        job.keep_outputs(self.simulator(net)(job.sample(0)))
        if job.last_stage == "simulate":
            return
        job.begin("quantize")
        self.quantize(net, job)
        if job.scored:
            simulate = self.simulator(net)
            for number in job.scored:
                job.keep_quantized(simulate(job.sample(number)))
        if job.last_stage == "quantize" or not job.chip:
            return
        job.begin("compile")
        self.compile(net, job)

    def simulator(self, net: Any) -> Any:
        session = self.inference.Inference(net)
        session.build_session()
        return lambda sample: session.run_session(in_layer_order(net, sample))[1]

    def quantize(self, net: Any, job: Job) -> None:
        names = [layer.name for layer in net.get_input_layers()]

        def feed(number: int) -> dict[str, Any]:
            return {names[index]: value for index, value in enumerate(in_layer_order(net, job.sample(number)))}

        self.quantization.Quantization(net).quantize(
            input_generator_func=lambda: (feed(number) for number in range(job.sample_count)),
            quantizer=self.quantization.QuantizerType.ASYMMETRIC_AFFINE,
            qtype="uint8",
            iterations=job.sample_count,
        )

    def compile(self, net: Any, job: Job) -> None:
        Path("chip.txt").write_text(job.chip)
        self.exporter.OvxlibExporter(net).export("out/net", pack_nbg_only=True, licence="chip.txt")
        binary = Path("out/network_binary.nb")
        with binary.open("rb") as stream:
            built_for = int.from_bytes(stream.read(PRODUCT_ID.stop)[PRODUCT_ID], "little")
        # Given a chip that it does not know, Acuity builds for another.
        if built_for != int(job.chip.split("_PID")[-1], 16):
            job.refuse_chip(f"it built for the product id {built_for:#x} instead")
        job.keep_binary(binary, description="out/nbg_meta.json")
