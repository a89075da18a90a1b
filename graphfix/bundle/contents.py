"""What a bundle holds. The user's names go into JSON files, and never into a script."""

import json
import shlex
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphfix.bundle.board.selftest import distance
from graphfix.files.inputs import Sample, declared_shape
from graphfix.files.model import Model
from graphfix.files.parts import part_paths
from graphfix.files.save import Staging
from graphfix.records.images import LETTERBOX_GREY, ImageInput
from graphfix.vendors.ports import Planar, declared, with_plain_names
from graphfix.vendors.scoring import Scorer
from graphfix.vendors.toolchains import Board
from graphfix.vendors.trial import Binary

_SCRIPTS = Path(__file__).with_name("board")
_TEST_CASES = 4
# A board rounds otherwise than a simulation. So it may be this many times as far off, and this much more.
_TEST_FACTOR, _TEST_MARGIN = 1.5, 0.02


def described(binary: Binary, image: ImageInput | None) -> dict[str, Any]:
    return {
        "inputs": [asdict(port) for port in binary.inputs],
        "outputs": [asdict(port) for port in binary.outputs],
        "normalization": binary.normalization and binary.normalization._asdict(),
        "image": image and asdict(image) | {"axes": image.axes, "border": LETTERBOX_GREY},
    }


def write_bundle(
    folder: Path, board: Board, chip: str, scorer: Scorer, binary: Binary, image: ImageInput | None
) -> None:
    parts, planar = scorer.parts, Planar(scorer.parts["npu"], board)
    for role, part in parts.items():
        Staging(folder, folder).write_model(part, part_paths(Path("model.onnx"))[role].name)
    (folder / ("model.tflite" if board.takes_tflite else "model.rknn")).write_bytes(binary.content)
    runner = {
        "runtimes": list(board.runtimes),
        **{role: [_for_runner(port) for port in part.inputs] for role, part in parts.items()},
        "planar": planar.transposed,
        "results": _results(scorer),
    }
    _write_json(folder / "ports.json", described(binary, image) | {"runner": runner})
    for script in ("run.py", "selftest.py"):
        shutil.copyfile(_SCRIPTS / script, folder / script)
    _write_self_test(folder / "selftest", scorer, binary)

    model = with_plain_names(planar.model)
    Staging(folder / "sdk", folder / "sdk").write_model(model, "model.onnx")
    samples = map(planar.feeds, scorer.npu_samples)
    _write_calibration(folder / "sdk", _rows(samples) if board.calibrates_on_rows else samples)
    _write_kit(folder, board.kit, _settings(model, chip, len(scorer.npu_samples), binary))


def _for_runner(port: onnx.ValueInfoProto) -> dict[str, Any]:
    if not port.type.HasField("tensor_type"):  # a sequence or a map, which only the host sees
        return {"name": port.name, "dtype": None, "shape": None}
    shape = declared_shape(port)
    return {
        "name": port.name,
        "dtype": declared(port).dtype,
        "shape": None if shape is None or None in shape else shape,
    }


def _results(scorer: Scorer) -> list[dict[str, Any]]:
    """The original's outputs, in its own types and shapes, where a port has been given others."""
    ports = {port.name: _for_runner(port) for part in scorer.parts.values() for port in part.skeleton.graph.output}
    results = []
    for name, value in scorer.reference.outputs(0, scorer.reference.samples[0]).items():
        if name in ports and isinstance(value, np.ndarray):
            shape = None if ports[name]["shape"] is None else value.shape
            results.append({"name": name, "dtype": value.dtype.name, "shape": shape})
        elif name in ports:
            results.append(ports[name])
    return results


def _write_self_test(folder: Path, scorer: Scorer, binary: Binary) -> None:
    """The NPU's own outputs are checked too, as the boxes of a final output would hide its scores."""
    step = max(len(binary.simulated) // _TEST_CASES, 1)
    chosen = range(0, len(binary.simulated), step)[:_TEST_CASES]
    numbers = [scorer.scored[index] for index in chosen]
    got = [scorer.finished(scorer.scored[index], binary.simulated[index]) for index in chosen]
    expected = [scorer.in_float(number) | scorer.expected(number) for number in numbers]
    checks = []
    for name, value in expected[0].items():
        if name not in got[0] or not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            continue
        error = distance([values[name] for values in expected], [values[name] for values in got])
        checks.append({"name": name, "simulated": error, "allowed": _TEST_FACTOR * error + _TEST_MARGIN})
    inputs = list(scorer.reference.samples[0])
    for number, values in zip(numbers, expected, strict=True):
        sample = scorer.reference.samples[number]
        arrays: dict[str, Any] = {f"input{index}": sample[name] for index, name in enumerate(inputs)}
        arrays |= {f"expected{index}": values[str(check["name"])] for index, check in enumerate(checks)}
        np.savez(folder / f"{number}.npz", **arrays)
    _write_json(folder / "test.json", {"cases": [f"{n}.npz" for n in numbers], "inputs": inputs, "checks": checks})


def _rows(samples: Iterable[Sample]) -> Iterator[Sample]:
    for sample in samples:
        for row in zip(*map(np.atleast_1d, sample.values()), strict=True):
            yield dict(zip(sample, row, strict=True))


def _write_calibration(sdk: Path, samples: Iterable[Sample]) -> None:
    """Both vendors read a list with a line for each sample, and on it a .npy file for each input."""
    with (sdk / "dataset.txt").open("w", newline="\n") as listing:
        for number, sample in enumerate(samples):
            files = {f"calibration/{number}_{index}.npy": value for index, value in enumerate(sample.values())}
            for name, value in files.items():
                np.save(sdk / name, value)
            print(*files, file=listing)


def _settings(model: Model, chip: str, samples: int, binary: Binary) -> dict[str, Any]:
    inputs = [declared(port) for port in model.inputs]
    return {
        "CHIP": chip,
        "SAMPLES": samples,
        "HALF": binary.half,
        "MEAN": binary.normalization and [binary.normalization.mean],
        "STD": binary.normalization and [binary.normalization.std],
        "INPUTS": " ".join(port.name for port in inputs),
        "INPUT_SIZES": "#".join(",".join(map(str, port.shape)) for port in inputs),
        "WITH_BATCH": ",".join("True" for _ in inputs),
        "MEANS": "#".join("0 0 0 1" for _ in inputs),
        "OUTPUTS": " ".join(port.name for port in model.skeleton.graph.output),
    }


def _write_kit(folder: Path, kit: Path, settings: dict[str, Any]) -> None:
    """In a script, "@NAME@" stands for a setting."""
    for source in (kit / "README.md", *kit.glob("sdk/*.*")):
        text = source.read_text(encoding="utf-8")
        for name, value in settings.items():
            text = text.replace(f'"@{name}@"', shlex.quote(str(value)) if source.suffix == ".sh" else repr(value))
        (folder / source.relative_to(kit)).write_text(text, encoding="utf-8", newline="\n")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
