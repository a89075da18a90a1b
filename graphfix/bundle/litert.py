"""Writes the NPU's part as a .tflite, and checks it in LiteRT with the very code that the bundle ships."""

import shlex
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
        name = origins.get(error.node.name, error.node.name)
        cause = f"{error}.{_way_out(name, scorer)}"
        return Trial(VendorVerdict(LITERT, "rejected", "export", cause, name, error.node.op))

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


def _way_out(name: str, scorer: Scorer) -> str:
    """The option that ends the NPU's part before this node of the user's, if anything comes before it."""
    operands = (x for node in scorer.reference.original.graph.nodes if node.name == name for x in node.inputs)
    cuts = [shlex.quote(x.name) for x in operands if x.producer and not x.constant]
    return f" The host can compute it, with: --cut-at {' '.join(cuts)}" if cuts else ""
