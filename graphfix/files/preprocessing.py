"""Finds a model's image input, checks how the user says to feed it, and converts between frames and its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast, get_args

import numpy as np

from graphfix.errors import InputError, unknown
from graphfix.files.inputs import PartialShape, shape_option
from graphfix.files.weights import Array
from graphfix.records.images import FRAME_LAYOUT, ImageInput, Layout, Resize

PerChannel: TypeAlias = float | Sequence[float]

_LAYOUTS: tuple[Layout, ...] = get_args(Layout)
_USUAL_CHOICES = {
    "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375": "ImageNet: torchvision, timm",
    "--mean 0 --std 255": "0 to 1: Ultralytics YOLO",
    "--mean 127.5 --std 127.5": "-1 to 1: TensorFlow's MobileNets",
    "--mean 0 --std 1 --bgr": "as OpenCV reads them: YOLOX",
}
# How far past 0 and 255 a pixel may lie after a resize in floats, or with a mean that was rounded.
_OVERSHOOT = 32


@dataclass(frozen=True)
class ImageOptions:
    mean: PerChannel | None = None
    std: PerChannel | None = None
    bgr: bool = False
    resize: str | None = None
    camera: bool = False

    @property
    def any_given(self) -> bool:
        return self.bgr or self.camera or any(option is not None for option in (self.mean, self.std, self.resize))


def image_input(
    shapes: Mapping[str, PartialShape], dtypes: Mapping[str, np.dtype], options: ImageOptions
) -> ImageInput:
    name, layout, sizes = _find_image(shapes)
    channels = sizes["C"]
    if options.bgr and channels == 1:
        raise InputError(f"Input {name!r} is grey, so it has no order of colours. Leave out --bgr.")
    resize = options.resize or "stretch"
    if resize not in get_args(Resize):
        raise unknown("--resize", resize, get_args(Resize))
    mean, std = _normalization(name, dtypes[name], channels, options)
    return ImageInput(
        name=name,
        layout=layout,
        height=sizes["H"],
        width=sizes["W"],
        channels=channels,
        mean=mean,
        std=std,
        bgr=options.bgr,
        resize=cast(Resize, resize),
        camera=options.camera,
        batch=sizes.get("N", 1),
    )


def normalized(frames: Array, image: ImageInput) -> Array:
    """What the original model is fed for these frames, of shape N×H×W×C."""
    pixels = frames[..., ::-1] if image.bgr else frames
    values: Array = (pixels - np.array(image.mean, np.float32)) / np.array(image.std, np.float32)
    return values.transpose(image.axes).reshape(image.shape)


def frames_of(values: Array, image: ImageInput, label: str) -> Array:
    """The frames from which these values were normalized. If there are none, the mean or the std is wrong."""
    channels_last = values.reshape([image.frame_shape[axis] for axis in image.axes]).transpose(np.argsort(image.axes))
    pixels = channels_last * np.array(image.std) + np.array(image.mean)
    if not (pixels.min() >= -_OVERSHOOT and pixels.max() <= 255 + _OVERSHOOT):
        raise InputError(
            f"{label} holds values from {values.min():.4g} to {values.max():.4g} for input {image.name!r}, which "
            "(pixel - mean) / std does not give. Check --mean and --std. An array is taken as already normalized, "
            f"unless it holds uint8 frames of shape {list(image.frame_shape[1:])}."
        )
    frames: Array = np.rint(pixels.clip(0, 255)).astype(np.uint8)
    return frames[..., ::-1] if image.bgr else frames


def _find_image(shapes: Mapping[str, PartialShape]) -> tuple[str, Layout, dict[str, int]]:
    """ONNX does not mark images. Colour goes before grey, and a batch of images before a single one."""
    for channels, rank in ((3, 4), (3, 3), (1, 4), (1, 3)):
        found = {name: layout for name, shape in shapes.items() if (layout := _layout(shape, channels, rank))}
        if len(found) > 1:
            raise InputError(
                f"The inputs {' and '.join(map(repr, found))} look like images, and graphfix feeds images to only one. "
                "Give their values in .npz files, without the options for images."
            )
        for name, layout in found.items():
            sizes = dict(zip(layout, shapes[name] or (), strict=True))
            if sizes["H"] is None or sizes["W"] is None:
                raise _open_size(name, shapes[name])
            return name, layout, {axis: size or 1 for axis, size in sizes.items()}
    for name, shape in shapes.items():
        if shape is None or (len(shape) == len(FRAME_LAYOUT) and None in (shape[1], shape[-1])):
            raise _open_size(name, shape)
    listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
    raise InputError(
        f"No input of the model takes an image of 1 or 3 channels, as NCHW or NHWC. It has: {listed or 'none'}. "
        "Give their values in .npz or .npy files, without the options for images."
    )


def _layout(shape: PartialShape, channels: int, rank: int) -> Layout | None:
    if shape is None or len(shape) != rank:
        return None
    return next((layout for layout in _LAYOUTS if len(layout) == rank and shape[layout.index("C")] == channels), None)


def _open_size(name: str, shape: PartialShape) -> InputError:
    return InputError(
        f"Images are fitted to input {name!r}, whose size is open. "
        f"Put sizes in place of each D, and add: {shape_option(name, shape)}"
    )


def _normalization(
    name: str, dtype: np.dtype, channels: int, options: ImageOptions
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    takes_pixels = dtype.kind in "iu" and np.can_cast(np.uint8, dtype)
    if not takes_pixels and (options.mean is None or options.std is None):
        choices = "; ".join(f"{option} ({use})" for option, use in _USUAL_CHOICES.items())
        raise InputError(
            "Images need --mean and --std, as the model was trained, since a wrong guess would spoil the calibration. "
            f"It is fed (pixel - mean) / std, with RGB pixels from 0 to 255. The usual choices are: {choices}."
        )
    mean = _per_channel("--mean", 0 if options.mean is None else options.mean, channels)
    std = _per_channel("--std", 1 if options.std is None else options.std, channels)
    if takes_pixels and (mean.any() or (std != 1).any()):
        raise InputError(f"Input {name!r} takes {dtype} pixels as they are. Leave out --mean and --std.")
    if not std.all():
        raise InputError("The pixels are divided by --std, so it cannot be 0. To leave them as they are, give --std 1.")
    _check_units(mean, std)
    return tuple(mean.tolist()), tuple(std.tolist())


def _per_channel(option: str, given: PerChannel, channels: int) -> Array:
    try:
        numbers = np.broadcast_to(np.asarray(given, float).ravel(), channels)
    except (TypeError, ValueError):
        each = "or one for each of the 3 channels" if channels == 3 else "as the input is grey"
        raise InputError(f"{option} takes one number, {each}, not {given!r}.") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"{option} takes finite numbers, not {given!r}.")
    return numbers


def _check_units(mean: Array, std: Array) -> None:
    """Training code mostly gives both for pixels from 0 to 1, and some gives a factor in place of the std."""
    small_mean, small_std = mean.any() and np.abs(mean).max() < 1, np.abs(std).max() < 1
    if not small_mean and not small_std:
        return
    if small_mean:
        cause = "these look meant for pixels from 0 to 1"
        mean, std = mean * 255, std * 255 if np.abs(std).max() <= 1 else std
    elif np.abs(std).max() < 0.05:
        cause = "this --std looks like a factor, but it divides"
        std = 1 / std
    else:
        cause = "this --std looks meant for pixels from 0 to 1"
        std = std * 255
    raise InputError(
        f"--mean and --std are for pixels from 0 to 255, and {cause}. "
        f"You probably mean: --mean {_spelt(mean)} --std {_spelt(std)}"
    )


def _spelt(numbers: Array) -> str:
    return ",".join(f"{number:g}" for number in (numbers[:1] if len(set(numbers)) == 1 else numbers))
