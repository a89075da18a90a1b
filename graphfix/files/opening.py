"""Loads a model with its samples, and applies the options that are about its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx
from numpy.typing import ArrayLike

from graphfix.errors import InputError, unknown
from graphfix.files import constants
from graphfix.files.camera import takes_frames, with_camera_input
from graphfix.files.inputs import Shapes, checked_shape, input_dtypes, input_shapes, required_shapes
from graphfix.files.load import ModelLike, load
from graphfix.files.model import Model
from graphfix.files.preprocessing import ImageOptions, image_input
from graphfix.files.samples import Samples, read_samples
from graphfix.files.sources import Inputs, Kind, list_sources
from graphfix.records.images import ImageInput


@dataclass(frozen=True)
class InputOptions:
    shapes: Shapes | Sequence[int] | None
    values: Mapping[str, ArrayLike] | None
    inputs: Inputs
    images: ImageOptions


@dataclass(frozen=True)
class Opened:
    models: list[Model]
    """With their constants and their camera input in place. The shapes and the samples are for these."""
    shapes: dict[str, tuple[int, ...]]
    samples: Samples
    image: ImageInput | None
    notes: list[str]


def open_models(
    sources: Sequence[ModelLike], options: InputOptions, progress: Callable[[str], None] = lambda _: None
) -> Opened:
    """One model, or the two of a comparison, of which either may be the result of a run with these options."""
    models = [load(source) for source in sources]
    # The options for images speak of the original, not of a result that takes raw frames.
    original, *twins = sorted(models, key=_has_uint8_input) if options.images.any_given else models
    ports = _constant_ports(models, options.values or {})
    values = {name: constants.typed_value(ports[name], value) for name, value in (options.values or {}).items()}
    fed = constants.without_inputs(original, values)
    given = _named_shapes(options.shapes, fed)
    fed_given = {name: shape for name, shape in given.items() if name not in values}
    required = required_shapes(fed, fed_given, *twins)

    listed, image = list_sources(options.inputs), None
    if options.images.any_given or any(file.kind is Kind.IMAGE for file in listed.files):
        image = image_input(required, input_dtypes(fed), options.images)
    samples = read_samples(listed, fed, required, image, values, progress)
    original.files.extend(file.path.absolute() for file in listed.files)
    shapes = input_shapes(fed, fed_given, samples, *twins)

    notes = list(listed.notes)
    all_inputs = [port for model in models for port in model.inputs]
    for name, port in ports.items():
        shape = constants.shape_among(port, all_inputs, shapes)
        if name in given:
            shape = [*checked_shape(name, tuple(given[name]), shape, may_be_empty=True)]
        values[name] = constants.shaped_value(name, values[name], shape)
        notes.append(f"{name!r} is a constant now, and no longer an input.")
    models = [constants.with_constants(model, values) for model in models]
    if image and image.camera:
        models = [_for_camera(model, image) for model in models]
        shapes[image.name] = image.frame_shape
        colours = "RGB" if image.channels == 3 else "grey"
        notes.append(f"Input {image.name!r} takes raw {colours} frames now: uint8 {list(image.frame_shape)}.")
    return Opened(models, shapes, samples, image, notes)


def _has_uint8_input(model: Model) -> bool:
    return any(port.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for port in model.inputs)


def _constant_ports(models: Sequence[Model], values: Mapping[str, ArrayLike]) -> dict[str, onnx.ValueInfoProto]:
    ports = {port.name: port for model in reversed(models) for port in model.skeleton.graph.input}
    for name in values.keys() - ports.keys():
        raise unknown("input", name, {port.name for model in models for port in model.inputs})
    return {name: ports[name] for name in values}


def _named_shapes(shapes: Shapes | Sequence[int] | None, model: Model) -> Shapes:
    if shapes is None or isinstance(shapes, Mapping):
        return shapes or {}
    names = [port.name for port in model.inputs]
    if len(names) != 1:
        raise InputError(f"--input-shape needs a name, as in NAME:1,3,320,576. The inputs are: {', '.join(names)}.")
    return {names[0]: shapes}


def _for_camera(model: Model, image: ImageInput) -> Model:
    if image.name not in (port.name for port in model.inputs):
        return model  # the comparison will say that the two have different inputs
    return model if takes_frames(model, image) else with_camera_input(model, image)
