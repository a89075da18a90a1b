"""How a picture becomes the values of a model's input."""

from dataclasses import dataclass
from typing import Literal

Layout = Literal["NCHW", "NHWC"]
Resize = Literal["stretch", "crop", "letterbox"]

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
