"""How a picture becomes the values of a model's input."""

from dataclasses import dataclass
from typing import Literal

Layout = Literal["NCHW", "NHWC", "CHW", "HWC"]
Resize = Literal["stretch", "crop", "letterbox"]

FRAME_LAYOUT = "NHWC"
LETTERBOX_GREY = 114


@dataclass(frozen=True)
class ImageInput:
    """A picture is fitted to `height` × `width`, which gives a frame: uint8, H×W×C, RGB or grey.

    The original model is fed `(pixel - mean) / std` in its `layout`, with the channels reversed first if `bgr`.
    """

    name: str
    layout: Layout
    height: int
    width: int
    channels: int
    mean: tuple[float, ...]
    """One for each channel, in the model's order, in the pixels' units of 0 to 255. So is `std`."""
    std: tuple[float, ...]
    bgr: bool = False
    resize: Resize = "stretch"
    """A crop keeps the middle. A letterbox keeps all, in the middle of a border of LETTERBOX_GREY."""
    camera: bool = False
    """Whether the result takes the frame itself, as 1×H×W×C, and does the rest."""
    batch: int = 1

    @property
    def frame_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.height, self.width, self.channels

    @property
    def axes(self) -> list[int]:
        """The axes of the frames in the original's order, with the batch first even if it has none."""
        return [0, *(FRAME_LAYOUT.index(axis) for axis in self.layout.removeprefix("N"))]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the original's input."""
        return tuple(self.frame_shape[FRAME_LAYOUT.index(axis)] for axis in self.layout)
