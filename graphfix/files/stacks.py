"""How many samples a set of arrays holds. They are stacked on an extra first axis, or along the batch axis."""

import re
from collections.abc import Mapping
from enum import Enum, auto

from graphfix.errors import InputError
from graphfix.files.inputs import PartialShape, declared_shape, shape_option
from graphfix.files.model import Model

Shape = tuple[int, ...]

_IMAGE_RANK = 4
# Names that exporters make up, and letters that may stand for a batch or for something else.
_GENERIC_NAME = re.compile(r"|n|b|bs|none|\?|-1|s\d+|unk.*|.*dynamic.*|.*dim_?0")
_LENGTH_NAME = re.compile(r"seq|len|time|step|frame|token|box|roi|point|node|edge")


class Axis(Enum):
    """What an input's first axis counts."""

    BATCH = auto()
    LENGTH = auto()
    UNKNOWN = auto()


class Stacking:
    """Divides arrays into samples for one model's inputs."""

    def __init__(self, model: Model, required: Mapping[str, PartialShape]) -> None:
        self._required = required
        self._axes = _first_axes(model)

    def divide(self, label: str, arrays: Mapping[str, Shape]) -> tuple[int, dict[str, Shape]]:
        """From the shape of each input's array, the number of samples, and the shapes in one of them."""
        arrays = {name: self._with_every_axis(name, shape) for name, shape in arrays.items()}
        counts = {name: self._count(label, name, shape) for name, shape in arrays.items()}
        known = [count for count in counts.values() if count is not None]
        if not known:
            self._refuse_ambiguous(label, arrays)
        total = max(known, default=1)
        for name, count in counts.items():
            if count is None:
                counts[name] = 1 if total == 1 else arrays[name][0]
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{count} for {name!r} in {list(arrays[name])}" for name, count in counts.items())
            raise InputError(
                f"{label} holds unlike numbers of samples: {listed}. Stack every input's samples on a new first axis, "
                "or give the shapes of one sample with --input-shape."
            )
        return total, {name: self._one_sample(name, shape, total) for name, shape in arrays.items()}

    def _with_every_axis(self, name: str, shape: Shape) -> Shape:
        """An array may lack the batch axis, and also the others of size 1, as [50,28,28] does for [1,1,28,28]."""
        required = self._required[name]
        if required is None or len(shape) >= len(required):
            return shape
        batch, *inner = required
        if batch != 1 and (batch is not None or self._axes[name] is Axis.LENGTH):
            return shape
        if len(shape) == len(inner) and _fits(shape, inner):
            return (1, *shape)
        longer = [size for size in inner if size != 1]
        stacked = (1, *shape) if len(shape) == len(longer) else shape
        if len(stacked) != len(longer) + 1 or not _fits(stacked[1:], longer):
            return shape
        sizes = iter(stacked[1:])
        return (stacked[0], 1, *(1 if size == 1 else next(sizes) for size in inner))

    def _count(self, label: str, name: str, shape: Shape) -> int | None:
        """None where this array alone does not tell."""
        required, axis = self._required[name], self._axes[name]
        found = f"{label} has shape {list(shape)} for input {name!r}"
        if list(shape) == required:
            return 1
        if 0 in shape and (shape[0] == 0 or len(self._required) == 1):  # beside other inputs, a cache may be empty
            raise InputError(f"{found}, which is empty.")
        if required is None:
            return 1
        if len(shape) == len(required) + 1 and _fits(shape[1:], required):
            return shape[0]
        if len(shape) == len(required) and _fits(shape[1:], required[1:]):
            size, batch = shape[0], required[0]
            if batch is None:
                return {Axis.BATCH: size, Axis.LENGTH: 1, Axis.UNKNOWN: None}[axis]
            if size == batch:
                return 1
            if batch == 1:
                return size
            if batch and axis is Axis.BATCH:
                if size % batch:
                    raise InputError(f"{found}, which takes batches of {batch}. Give a multiple of {batch}.")
                return size // batch
        takes = ", ".join("?" if size is None else str(size) for size in required)
        raise InputError(
            f"{found}, which takes [{takes}]. A sample must have that shape, and a stack of them one more axis in "
            "front. Only --input-shape changes a fixed size."
        )

    def _refuse_ambiguous(self, label: str, arrays: Mapping[str, Shape]) -> None:
        """A vector is taken for a signal. Anything else with several rows could be a stack."""
        for name, shape in arrays.items():
            if len(shape) > 1 and shape[0] > 1:
                raise InputError(
                    f"{label} has shape {list(shape)} for input {name!r}, and the model does not say whether that "
                    f"first axis is a batch. For one sample, add {shape_option(name, shape)}. "
                    f"For {shape[0]} samples, add {shape_option(name, (1, *shape[1:]))}."
                )

    def _one_sample(self, name: str, shape: Shape, total: int) -> Shape:
        required = self._required[name]
        if required is not None and len(shape) > len(required):
            return shape[1:]
        if total == 1:
            return shape
        return (shape[0] // total, *shape[1:])


def _fits(shape: Shape, required: list[int | None]) -> bool:
    return all(wanted in (None, size) for size, wanted in zip(shape, required, strict=True))


def _first_axes(model: Model) -> dict[str, Axis]:
    """ONNX does not mark the batch axis, so this goes by its name, and by the input's rank among the others."""
    shapes = {port.name: declared_shape(port) or [] for port in model.inputs}
    symbols = {port.name: [dim.dim_param.lower() for dim in port.type.tensor_type.shape.dim] for port in model.inputs}
    # Beside an image, a list of boxes has an open first axis too. The input of the highest rank has the batch.
    top_rank = max((len(shape) for shape in shapes.values() if shape[:1] in ([None], [1])), default=0)

    axes = {name: _first_axis(shapes[name], symbols[name], top_rank) for name in shapes}
    batch_symbols = {symbols[name][0] for name, axis in axes.items() if axis is Axis.BATCH} - {""}
    for name in axes:
        if batch_symbols.intersection(symbols[name][:1]):
            axes[name] = Axis.BATCH
    return axes


def _first_axis(shape: list[int | None], symbols: list[str], top_rank: int) -> Axis:
    if not shape:
        return Axis.UNKNOWN
    if "batch" in symbols[0]:
        return Axis.BATCH
    if any("batch" in symbol for symbol in symbols):
        return Axis.LENGTH
    if len(shape) >= _IMAGE_RANK:
        return Axis.BATCH
    if _GENERIC_NAME.fullmatch(symbols[0]):
        leads = shape[0] is None and len(shape) == top_rank > 1
        return Axis.BATCH if leads else Axis.UNKNOWN
    return Axis.LENGTH if _LENGTH_NAME.search(symbols[0]) else Axis.UNKNOWN
