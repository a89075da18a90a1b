"""Where the parts of a model lie, and writing them all or none."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphfix.files.load import load
from graphfix.files.model import Model
from graphfix.files.save import Staging, check_destination, staging

# The host's parts list the whole model's outputs under this metadata key.
OUTPUTS_KEY = "graphfix.outputs"


def part_paths(path: Path) -> dict[str, Path]:
    """In the order in which the parts run."""
    return {"pre": path.with_suffix(".pre.onnx"), "npu": path, "post": path.with_suffix(".post.onnx")}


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
    paths = part_paths(path)
    for file in paths.values():
        check_destination(file, sources)
    with staging(path) as stage:
        for file in paths.values():
            stage.supersede(file.name, sparing=sources)
        for role, model in parts.items():
            stage.write_model(model, paths[role].name)
        yield StagedParts(stage, {role: paths[role] for role in parts})
