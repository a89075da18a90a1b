"""What the user asked for, checked and ready to use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphfix.files.inputs import Sample
from graphfix.files.model import Model
from graphfix.records.images import ImageInput
from graphfix.rewrite.rule import Pass
from graphfix.targets.profile import Target
from graphfix.vendors.toolchains import Toolchain


@dataclass(frozen=True)
class Request:
    original: Model
    shapes: Mapping[str, tuple[int, ...]]
    samples: Sequence[Sample]
    target: Target
    passes: Sequence[Pass]
    split: bool = False
    cuts: Sequence[str] = ()
    toolchains: Sequence[Toolchain] = ()
    output: Path | None = None
    binary: Path | None = None
    progress: Callable[[str], None] = lambda _: None
    quantize: bool = False
    """Whether steps may change the float model, to make the 8-bit one better."""
    bundle: Path | None = None
    """The folder for all that the vendor's SDK and the board need."""
    half: bool = False
    """Whether the board's file stays in half precision."""
    image: ImageInput | None = None
