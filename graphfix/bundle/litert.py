"""Writes the NPU's part as a .tflite, and checks it in LiteRT with the very code that the bundle ships."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from graphfix.bundle.board.run import TFLite
from graphfix.files.samples import Samples
from graphfix.records.vendors import LITERT, VendorVerdict
from graphfix.tflite.convert import Untranslatable, to_tflite
from graphfix.vendors.ports import with_layout
from graphfix.vendors.scoring import Scorer
from graphfix.vendors.trial import Binary, Trial


def try_litert(scorer: Scorer, origins: Mapping[str, str], progress: Callable[[str], None]) -> Trial:
    model, samples = scorer.parts["npu"], scorer.npu_samples
    progress("calibrating the .tflite")
    try:
        converted = to_tflite(model, samples)
    except Untranslatable as error:
        node = error.node
        cause = f"{error}. To leave it to the host, end the NPU's part before it with --cut-at"
        return Trial(VendorVerdict(LITERT, "rejected", "export", cause, origins.get(node.name, node.name), node.op))

    simulated = Samples()
    try:
        interpreter = TFLite(converted.content)
        for done, number in enumerate(scorer.scored, 1):
            progress(f"checking the .tflite on sample {done} of {len(scorer.scored)}")
            simulated.append(scorer.named(interpreter(list(samples[number].values()))))
    except (RuntimeError, ValueError) as error:
        return Trial(VendorVerdict(LITERT, "rejected", "simulate", f"LiteRT says: {' '.join(str(error).split())}"))

    verdict = VendorVerdict(LITERT, "ok", "simulate", "", on_cpu=converted.on_cpu)
    if converted.in_float:
        listed = ", ".join(f"{count} × {op}" for op, count in converted.in_float.items())
        verdict = replace(verdict, warnings=[f"These compute in float32, which is slow on the NPU: {listed}."])
    inputs, outputs = ([with_layout(port, model) for port in ports] for ports in (converted.inputs, converted.outputs))
    binary = Binary(converted.content, inputs, outputs, simulated=simulated)
    return Trial(scorer.with_losses(verdict, simulated, required=True), binary)
