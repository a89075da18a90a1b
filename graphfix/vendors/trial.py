"""Puts a run's result through one of the target's own toolchains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model
from graphfix.files.samples import Samples
from graphfix.ir.importer import import_graph
from graphfix.records.boards import Port
from graphfix.records.vendors import VendorVerdict
from graphfix.vendors.costs import costliest_operations, cycles_by_engine
from graphfix.vendors.judge import Judgement, judge, with_culprit
from graphfix.vendors.ports import TO_NHWC, Normalization, Planar, declared, with_layout
from graphfix.vendors.scoring import Scorer
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import CompilerLog

_MOST_WARNINGS, _WARNING_LENGTH = 5, 300


@dataclass(frozen=True)
class Binary:
    content: bytes
    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    description: bytes = b""
    """The toolchain's own account of the ports, where it gives one in place of them."""
    simulated: Sequence[Sample] = ()
    """Its outputs for the scored samples."""
    half: bool = False
    normalization: Normalization | None = None
    """What the runtime does to a frame before it quantizes it."""


@dataclass(frozen=True)
class Trial:
    verdict: VendorVerdict
    binary: Binary | None = None
    log: str = ""


def try_toolchain(
    session: Session, scorer: Scorer, origins: Mapping[str, str], required: bool, progress: Callable[[str], None]
) -> Trial:
    """Its verdict on the NPU's part. If `required`, the result must survive the board's arithmetic."""
    toolchain = session.toolchain
    planar = Planar(scorer.parts["npu"], toolchain.board)
    model, session.normalization = planar.model, planar.normalization
    progress(f"asking {toolchain.name}")
    scored = [0] if scorer.reference.is_seeded else scorer.scored
    judgement = judge(session, model, map(planar.feeds, scorer.npu_samples), scored=scored)
    verdict, attempt = judgement.verdict, judgement.attempt
    verdict = _with_findings(verdict, attempt.compiler, model, origins)
    if verdict.verdict != "ok":
        progress(f"narrowing down what {toolchain.name} fails on")
        sample = planar.feeds(scorer.npu_samples[0])
        return Trial(with_culprit(verdict, session, model, sample, origins), log=attempt.log)

    simulated = _simulated(judgement, scorer)
    verdict = replace(verdict, arithmetic="half precision") if session.half else verdict
    verdict = scorer.with_losses(verdict, simulated, required)
    if not attempt.files:
        return Trial(verdict, log=attempt.log)
    binary = Binary(attempt.files[0], description=b"".join(attempt.files[1:]), simulated=simulated, half=session.half)
    if attempt.grids:
        inputs, outputs = (
            [with_layout(replace(declared(port), **attempt.grids.get(port.name, {})), model) for port in ports]
            for ports in (model.inputs, model.skeleton.graph.output)
        )
        if toolchain.board and toolchain.board.takes_nhwc:
            inputs = [_as_nhwc(port) for port in inputs]
        binary = replace(binary, inputs=inputs, outputs=outputs, normalization=planar.normalization)
    return Trial(verdict, binary, attempt.log)


def _with_findings(verdict: VendorVerdict, log: CompilerLog, model: Model, origins: Mapping[str, str]) -> VendorVerdict:
    if log.layers:
        costliest = costliest_operations(log.layers, import_graph(model, input_shapes(model, {}, ())), origins)
        verdict = replace(verdict, cycles=cycles_by_engine(log.layers), costliest=costliest)
    warnings = list(dict.fromkeys(text[:_WARNING_LENGTH] for text in log.warnings))
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"Its log has {len(warnings) - _MOST_WARNINGS} more."]
    return replace(verdict, on_cpu=dict(log.on_cpu), warnings=warnings)


def _simulated(judgement: Judgement, scorer: Scorer) -> Samples:
    simulated = Samples()
    for outputs in judgement.attempt.quantized:
        values = list(outputs.values())
        simulated.append(scorer.named(values[index] for index in judgement.order))
    return simulated


def _as_nhwc(port: Port) -> Port:
    if len(port.shape) != len(TO_NHWC):
        return port
    return replace(port, shape=tuple(port.shape[axis] for axis in TO_NHWC), layout="NHWC")
