"""Where the parts of a split model lie."""

from pathlib import Path

# The host's parts list the whole model's outputs under this metadata key.
OUTPUTS_KEY = "graphfix.outputs"


def part_paths(path: Path) -> dict[str, Path]:
    """In the order in which the parts run."""
    return {"pre": path.with_suffix(".pre.onnx"), "npu": path, "post": path.with_suffix(".post.onnx")}
