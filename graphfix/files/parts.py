"""Where the parts of a model lie, which files there are really its parts, and writing them all or none."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphfix.errors import InputError
from graphfix.files.destinations import check_destinations, is_among
from graphfix.files.load import load
from graphfix.files.model import Model
from graphfix.files.save import Staging, staging

# The host's parts list the whole model's outputs under this metadata key.
OUTPUTS_KEY = "graphfix.outputs"
HOST_ROLES = ("pre", "post")


def part_paths(path: Path) -> dict[str, Path]:
    """In the order in which the parts run."""
    return {"pre": path.with_suffix(".pre.onnx"), "npu": path, "post": path.with_suffix(".post.onnx")}


def listed_outputs(part: Model) -> list[str]:
    """The whole model's outputs. There are none unless graphfix wrote this as a part for the host."""
    listed = next((entry.value for entry in part.skeleton.metadata_props if entry.key == OUTPUTS_KEY), "[]")
    return list(json.loads(listed))


def load_parts(path: Path) -> dict[str, Model]:
    """The model at `path` with its own parts, in the order in which they run. Other models so named are left out."""
    npu = load(path)
    for file in (part_paths(path)[role] for role in HOST_ROLES):
        if file.is_file() and _model_at(file) is None:
            raise InputError(f"{file} is no readable model. If it is a part of {path}, copy it again, or else move it.")
    parts = {"npu": npu} | _host_parts(path, npu)
    return {role: parts[role] for role in part_paths(path) if role in parts}


def check_host_parts(path: Path, roles: Iterable[str] = HOST_ROLES) -> None:
    """The user never named these files, so only an earlier part of the same output may be replaced."""
    for role in roles:
        file = part_paths(path)[role]
        if file.exists() and role not in _host_parts(path, _model_at(path)):
            raise InputError(
                f"A split would replace {file}, which graphfix did not write for {path}. "
                "Move it, or name another output."
            )


@dataclass(frozen=True)
class StagedParts:
    """Written, but not yet in place."""

    stage: Staging
    paths: Mapping[str, Path]

    def load(self) -> list[Model]:
        return [load(self.stage.folder / path.name) for path in self.paths.values()]

    def commit(self) -> list[Path]:
        """Returns the files, the NPU's first."""
        self.stage.commit()
        return list(dict.fromkeys([self.paths["npu"], *self.paths.values()]))


@contextmanager
def staged_parts(parts: Mapping[str, Model], path: Path, sources: Collection[Path]) -> Iterator[StagedParts]:
    paths = {role: part_paths(path)[role] for role in parts}
    check_destinations(paths.values(), sources)
    check_host_parts(path, [role for role in parts if role in HOST_ROLES])
    with staging(path) as stage:
        stage.outdated += [file for file in _earlier_files(path) if not is_among(file, sources)]
        for role, model in parts.items():
            stage.write_model(model, paths[role].name)
        yield StagedParts(stage, paths)


def _earlier_files(path: Path) -> Iterator[Path]:
    """The parts and the data files that graphfix wrote with the model that is now at `path`."""
    npu = _model_at(path)
    for role, model in ({"npu": npu} | _host_parts(path, npu)).items():
        file = part_paths(path)[role]
        if model is None or file.is_symlink():  # what a link leads to may serve another model too
            continue
        if role != "npu":
            yield file
        own_name = re.compile(re.escape(file.name) + r"\.[0-9a-f]{8}\.data")
        yield from (data for data in model.files if own_name.fullmatch(data.name) and not data.is_symlink())


def _host_parts(path: Path, npu: Model | None) -> dict[str, Model]:
    """The parts beside `path` that graphfix wrote. If the NPU's part is still there, they must be wired to it."""
    found = {role: _model_at(part_paths(path)[role]) for role in HOST_ROLES}
    parts = {role: part for role, part in found.items() if part and listed_outputs(part)}
    if npu is None:
        return parts
    parts = {role: part for role, part in parts.items() if not _outputs(part) & _outputs(npu)}
    read = _inputs(npu)
    if post := parts.get("post"):
        if _feeds(npu, _inputs(post).union(listed_outputs(post))):
            read |= _inputs(post)
        else:
            del parts["post"]
    if (pre := parts.get("pre")) and not _feeds(pre, read.union(listed_outputs(pre))):
        del parts["pre"]
    return parts


def _feeds(model: Model, tensors: set[str]) -> bool:
    return not _outputs(model).isdisjoint(tensors)


def _model_at(path: Path) -> Model | None:
    try:
        return load(path) if path.is_file() else None
    except InputError:
        return None


def _inputs(model: Model) -> set[str]:
    return {port.name for port in model.inputs}


def _outputs(model: Model) -> set[str]:
    return {port.name for port in model.skeleton.graph.output}
