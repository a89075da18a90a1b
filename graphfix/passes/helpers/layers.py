"""Says when the weights of a convolution or a product may be rewritten."""

import numpy as np

from graphfix import Node

# Larger ones stay as they lie in the file: to rewrite and verify them would multiply a run's time and memory.
LARGEST_MATRIX = 1 << 19


def has_constant_weights(layer: Node) -> bool:
    """Whether the layer applies float32 constants to computed data, and is neither empty nor too large."""
    weights = layer.inputs[1]
    if layer.x.constant or not all(x.constant for x in layer.inputs[1:] if x.name):
        return False
    if weights.dtype != np.float32 or not weights.size:
        return False
    return "Conv" in layer.op or (weights.rank == 2 and weights.size <= LARGEST_MATRIX)
