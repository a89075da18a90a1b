"""What new nodes may cost, for the noise that they remove."""

import math
from dataclasses import dataclass

from graphfix.quantize.network import Network
from graphfix.records.quantization import Estimate
from graphfix.targets.tuning import Tuning

PRODUCTS_PER_ELEMENT = 400
_PRICE = 0.06
"""The noise that must go, as a share of the outputs' variance, for doubling the model's work to be worth it."""
# One wrong step spoils a whole sequence, so the same noise does more harm.
_PRICE_FOR_SEQUENCES = 0.005
_SPARE_WORK = 0.025
"""What a model that survives unaided may pay, as a share of its work."""
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Budget:
    """Work is counted roughly, in passes over one element."""

    price: float
    """The noise that each unit of work must remove."""
    most_work: float
    operation_size: int
    """The fixed work of one operation."""

    @classmethod
    def of(cls, network: Network, tuning: Tuning, unaided: Estimate) -> "Budget":
        size = tuning.min_tensor_size
        products = sum(node.y.size * layer.matrix[0, 0].size for node, layer in network.layers.items())
        elements = sum(x.size / 2 + size for x in network.rounded if x.static and not x.constant)
        work = products / PRODUCTS_PER_ELEMENT + elements + 1
        has_sequences = any(loss.measure == "sequences" for loss in unaided.outputs)
        price = (_PRICE_FOR_SEQUENCES if has_sequences else _PRICE) / work
        if unaided.samples < _FEWEST_SAMPLES:
            return cls(price, 0, size)
        return cls(price, math.inf if unaided.ruined else _SPARE_WORK * work, size)
