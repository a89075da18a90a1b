"""Reads an image as a viewer shows it, and fits it to the size of a model's input."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from graphfix.errors import InputError
from graphfix.files.weights import Array
from graphfix.records.images import LETTERBOX_GREY, ImageInput

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_FILTER = Image.Resampling.BILINEAR
# A JPEG is decoded at a fraction of its size, but no smaller than this many times the input's.
_DRAFT_MARGIN = 3


def read_frame(path: Path, image: ImageInput) -> Array:
    """uint8, H×W×C."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large photos, and of odd metadata
            picture = _upright(path, _DRAFT_MARGIN * max(image.height, image.width))
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise InputError(f"{path} has more than {limit} million pixels. Scale it down, or take it out.") from None
    except MemoryError:
        raise
    except Exception as error:  # the errors of Pillow's decoders share no base class
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        cause = "it is in no format that graphfix reads" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"The image {path} is damaged: {cause}. Replace it, or take it out.") from None
    picture = _opaque(_in_8_bits(picture, path))
    mode = "RGB" if image.channels == 3 else "L"
    if picture.mode != mode:
        picture = picture.convert("RGB").convert(mode)
    return np.asarray(_fitted(picture, image)).reshape(image.height, image.width, image.channels)


def _upright(path: Path, least_side: int) -> Image.Image:
    with path.open("rb") as stream:
        picture = Image.open(stream, formats=_FORMATS)
        picture.draft(None, (least_side, least_side))
        picture.load()
        # Once read, the tags are dropped. Turning would write them again, and fail on a camera's malformed ones.
        picture.getexif()
        picture.info.pop("exif", None)
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _in_8_bits(picture: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip wider grey values at 255, which leaves a white picture."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.asarray(picture)
    if picture.mode == "F" or values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
        raise InputError(f"The pixels of {path} have 32 bits, and so no known range. Give the model's input as .npy.")
    return Image.fromarray(np.rint(values / np.float32(257)).astype(np.uint8))


def _opaque(picture: Image.Image) -> Image.Image:
    """Laid over white. The colour under a transparent pixel is arbitrary, and often that of the drawing itself."""
    if not picture.has_transparency_data:
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))


def _fitted(picture: Image.Image, image: ImageInput) -> Image.Image:
    size = image.width, image.height
    if image.resize == "stretch":
        return picture.resize(size, _FILTER)
    if image.resize == "crop":
        return ImageOps.fit(picture, size, _FILTER)
    scale = min(image.width / picture.width, image.height / picture.height)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    border = Image.new(picture.mode, size, (LETTERBOX_GREY,) * image.channels)
    border.paste(picture.resize((width, height), _FILTER), ((image.width - width) // 2, (image.height - height) // 2))
    return border
