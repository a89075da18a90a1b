"""What each layer gives in float, and what reaches it at the same places."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphfix.files.inputs import Sample
from graphfix.files.weights import Array
from graphfix.ir.layers import Layer
from graphfix.ir.node import Node
from graphfix.quantize.inexact.rounding import BLOCK
from graphfix.quantize.network import Network

_PLACES_PER_WEIGHT, _FEWEST_PLACES = 8, 2048


@dataclass
class Target:
    """Each list has an entry for each sample."""

    means: list[Array] = field(default_factory=list)
    places: list[tuple[Array, ...]] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)
    """At those places, by channel, and without the bias."""

    def errors(self, layer: Layer, results: Sequence[Sequence[Array]]) -> Array:
        """What the means of these results lack, by sample and channel."""
        return np.nan_to_num(np.subtract(self.means, [_channel_means(y, layer) for [y] in results]), posinf=0, neginf=0)

    def outputs(self, layer: Layer) -> Array:
        """By group, place and channel."""
        values = np.concatenate(self.values)
        return values.reshape(len(values), layer.groups, -1).swapaxes(0, 1)

    def patches(self, layer: Layer, inputs: Sequence[Array]) -> Array:
        """What the layer's rows multiply: by group, place and weight."""
        windows = (_windows(layer.node, x) if layer.node.op == "Conv" else x for x in inputs)
        patches = np.concatenate([own[places] for own, places in zip(windows, self.places, strict=True)])
        return patches.reshape(len(patches), layer.groups, -1).swapaxes(0, 1)


def targets_of(network: Network, samples: Sequence[Sample]) -> dict[Node, Target]:
    targets: dict[Node, Target] = defaultdict(Target)
    random = np.random.default_rng(0)
    wanted = {node: math.ceil(_places_wanted(layer) / len(samples)) for node, layer in network.layers.items()}
    for sample in samples:
        for y, value in network.values(sample):
            if layer := y.producer and network.layers.get(y.producer):
                target = targets[layer.node]
                target.means.append(_channel_means(value, layer))
                if wanted[layer.node]:
                    by_place = np.moveaxis(value, layer.axis, -1)
                    count = math.prod(by_place.shape[:-1])
                    chosen = random.choice(count, min(count, wanted[layer.node]), replace=False)
                    target.places.append(np.unravel_index(chosen, by_place.shape[:-1]))
                    target.values.append(by_place[target.places[-1]] - layer.bias)
    return targets


def _places_wanted(layer: Layer) -> int:
    """None for a layer whose weights are not fitted, such as one that only picks or scales channels."""
    matrix = layer.matrix
    if layer.node.op == "ConvTranspose" or layer.node.y.rank < 2 or np.count_nonzero(matrix, (2, 3)).max() < 2:
        return 0
    if not np.isfinite(matrix).all():
        return 0
    return max(_PLACES_PER_WEIGHT * min(matrix[0, 0].size, BLOCK), _FEWEST_PLACES)


def _channel_means(value: Array, layer: Layer) -> Array:
    return np.asarray(value.mean(tuple(axis for axis in range(value.ndim) if axis != layer.axis)), np.float64)


def _windows(node: Node, x: Array) -> Array:
    """By batch, position, channel and tap."""
    axes, kernel = x.ndim - 2, np.array(node.inputs[1].shape[2:])
    strides, dilations = (node.attr(name, [1] * axes) for name in ("strides", "dilations"))
    spans = (kernel - 1) * dilations + 1
    excess = np.maximum((np.array(node.y.shape[2:]) - 1) * strides + spans - x.shape[2:], 0)
    before = node.attr("pads", (excess + (node.attr("auto_pad") == "SAME_LOWER")) // 2)[:axes]
    pads = np.stack([before, np.maximum(excess - before, 0)], 1)
    padded = np.pad(x, [(0, 0), (0, 0), *pads]) if pads.any() else x
    windows = sliding_window_view(padded, spans.tolist(), tuple(range(2, x.ndim)))
    steps = tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))
    return np.moveaxis(windows[steps], 1, axes + 1)
