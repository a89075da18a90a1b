"""Brings a convolution's strides, kernel and padding within the target's limits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from graphfix import Builder, Declined, Node, Outcome, Tensor, rule

from ..helpers.movement import pad
from ..helpers.placement import first_taken
from ..helpers.windows import Window, phases_as_channels, placement, windows, with_padding

_LARGEST_KERNEL = 32
_MOST_TILES = 64


@rule("Conv", fixes="form")
def pad_before_conv(node: Node, op: Builder) -> Outcome:
    along = _image_windows(node)
    if not any(w.before or w.after for w in along):
        return None
    bare = [replace(w, before=0, after=0) for w in along]
    x = with_padding(op, node.x, along)
    return first_taken(op, [bare], lambda placed: op.like(node, [x, *node.inputs[1:]], **placement(node, placed)))


@rule("Conv", fixes="form")
def widen_kernel(node: Node, op: Builder) -> Outcome:
    """Zeros after the kernel's values, up to the next square that the target takes."""
    longest = max(w.kernel for w in _image_windows(node))
    return first_taken(op, range(longest, min(longest + 2, _LARGEST_KERNEL) + 1), partial(_widened, op, node))


@rule("Conv", fixes="form")
def strides_into_channels(node: Node, op: Builder) -> Outcome:
    """The pixels of each step become channels, in the image and in the kernel alike, which leaves stride 1."""
    along = _image_windows(node)
    if all(w.stride == 1 for w in along) or any(w.dilation > 1 for w in along):
        return None
    x, kernel = with_padding(op, node.x, along), node.inputs[1]
    for axis, window in enumerate(along, 2):
        taps = -(-window.kernel // window.stride)
        x = phases_as_channels(op, x, axis, window.count + taps - 1, window.stride)
        kernel = phases_as_channels(op, kernel, axis, taps, window.stride)
    return op.Conv(x, kernel, node.input(2), group=node.attr("group"), kernel_shape=kernel.shape[2:])


@rule("Conv", fixes="form")
def conv_in_tiles(node: Node, op: Builder) -> Outcome:
    """The sum of one convolution for each tile of the kernel, with the largest tiles that the target takes."""
    along = _image_windows(node)
    x = with_padding(op, node.x, along)

    def operands(tile: Sequence[range]) -> list[Tensor]:
        reach = [
            range(taps[0] * w.dilation, taps[-1] * w.dilation + (w.count - 1) * w.stride + 1)
            for w, taps in zip(along, tile, strict=True)
        ]
        bias = None if any(taps.start for taps in tile) else node.input(2)
        cut = [op.slice(x, dict(enumerate(reach, 2))), op.slice(node.inputs[1], dict(enumerate(tile, 2)))]
        return cut if bias is None else [*cut, bias]

    def convolved(inputs: list[Tensor]) -> Tensor:
        shape = inputs[1].shape[2:]
        dilations = node.attr("dilations") if max(shape) > 1 else None
        return op.like(node, inputs, kernel_shape=shape, dilations=dilations, pads=None, auto_pad=None)[0]

    for size in range(min(max(w.kernel for w in along) - 1, _LARGEST_KERNEL), 0, -1):
        tiles = list(product(*([range(w.kernel)[i : i + size] for i in range(0, w.kernel, size)] for w in along)))
        trial = convolved(operands(tiles[0])).producer
        if trial is None or len(tiles) > _MOST_TILES:
            break
        if not op.target.refuses(trial) or first_taken(op, [size], partial(_widened, op, trial)) is not None:
            return reduce(op.Add, [convolved(operands(tile)) for tile in tiles])
    return None


def _image_windows(node: Node) -> list[Window]:
    if node.x.rank != 4 or not node.inputs[1].constant:
        raise Declined("")
    return windows(node)


def _widened(op: Builder, node: Node, size: int) -> Tensor:
    along = windows(node)
    kernel = pad(op, node.inputs[1], {axis: (0, size - w.kernel) for axis, w in enumerate(along, 2)})
    placed = [replace(w, kernel=size, after=w.after + (size - w.kernel) * w.dilation) for w in along]
    return op.like(node, [node.x, kernel, node.input(2)], **placement(node, placed))[0]
