"""The step before all others with --quantize: a model that is already quantized goes back to float."""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx

from graphfix.errors import InputError, Unrunnable
from graphfix.families import QUANTIZED_OPS
from graphfix.files.model import Model, all_nodes
from graphfix.ir.exporter import export_graph
from graphfix.ir.importer import import_graph
from graphfix.ir.runtime import Runner
from graphfix.jobs.request import Request
from graphfix.quantize import dequantize
from graphfix.quantize.measures import output_losses
from graphfix.records.blockers import Blocker
from graphfix.records.findings import counted
from graphfix.records.quantization import OutputLoss
from graphfix.rewrite.fixpoint import sweep_with_bodies
from graphfix.rewrite.opset import encoding, writable_opset
from graphfix.rewrite.rewriter import Rewriter

_STUDIED_SAMPLES = 16
_NAMED_PARTS = 3


def in_float(request: Request) -> tuple[Request, list[str]]:
    """The request with the float model as its original, and a note on how far that is from the file as shipped."""
    shipped = request.original
    if not request.quantize or not any(map(_rounds, all_nodes(shipped.skeleton))):
        return request, []
    request.progress("taking the model back to float")
    count = len(request.samples)
    samples = [request.samples[index] for index in range(0, count, math.ceil(count / _STUDIED_SAMPLES))]
    graph = import_graph(shipped, request.shapes)
    rewriter = Rewriter(graph, request.target)
    rewriter.check_on(samples, held=[], are_real=True)
    rewriter.checks_optional = False
    for step in dequantize.PASSES:
        sweep_with_bodies(rewriter, step)
    if not rewriter.journal.edits:
        return request, []
    opset = writable_opset(graph, graph.nodes, shipped.opset)
    sweep_with_bodies(rewriter, encoding(lambda _: opset))
    model = replace(export_graph(graph, opset, shipped.skeleton.ir_version), files=shipped.files)

    # Some of onnxruntime's kernels round only if their weights are inside the model.
    runners = Runner(Model(shipped.whole(), {})), Runner(model)
    try:
        before, after = ([run(sample) for sample in samples] for run in runners)
    except Unrunnable as cause:
        raise InputError(f"onnxruntime cannot run the quantized model, or its float form. {cause}") from None
    moved = "; ".join(map(_figures, _most_telling(output_losses(before, after))))
    note = (
        "The model was already quantized, and was first taken back to float. That step is not equivalent to the file, "
        "and the float model is what the result was verified against. "
        f"Against the file, on {counted(len(samples), 'sample')}: {moved}."
    )
    return replace(request, original=model), [note]


def with_quantize_advice(blockers: Sequence[Blocker], request: Request) -> list[Blocker]:
    """Without --quantize, the blockers at a quantized model's roundings say to add it."""
    if request.quantize or not request.target.quantizes:
        return list(blockers)
    rounding = {_origin(node) for node in all_nodes(request.original.skeleton) if _rounds(node)}
    reason = "the model is already quantized. Add --quantize, with --inputs, to take it back to float"
    advice = (
        f"{request.target.name}'s toolchain quantizes by itself. If you have the float model, that is better still."
    )
    return [replace(b, reason=reason, advice=advice) if b.node in rounding and not b.fixed_by else b for b in blockers]


def _most_telling(losses: Sequence[OutputLoss]) -> list[OutputLoss]:
    """The worst few, and first those with a measure of their own."""
    return sorted(losses, key=lambda loss: (loss.measure == "signal-to-noise", loss.snr_db))[:_NAMED_PARTS]


def _figures(loss: OutputLoss) -> str:
    noise = "" if loss.measure == "signal-to-noise" else f" and {loss.snr_db:.0f} dB signal-to-noise"
    return f"{loss.label!r} has {loss.figure}{noise}"


def _rounds(node: onnx.NodeProto) -> bool:
    if node.op_type == "MatMulNBits":
        return any(attribute.name == "accuracy_level" and attribute.i for attribute in node.attribute)
    return node.op_type in QUANTIZED_OPS


def _origin(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")
