"""How a target's quantizer puts a model into 8 bits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arithmetic:
    """A profile's `[arithmetic]` table. Each activation has one scale, from its least and greatest calibrated value."""

    per_channel_weights: bool = False
    """Whether each output channel's weights have a scale of their own."""
    symmetric_weights: bool = False
    symmetric_activations: bool = False
    fuses: tuple[str, ...] = ()
    """Runs of operators that become one operation, such as "Sigmoid Mul"."""
    layers_apply: tuple[str, ...] = ("Add", "BatchNormalization", "Relu", "Relu6")
    """The operations that a convolution or a product applies to its sums before it rounds them."""
    optimize: tuple[str, ...] = ()
    """Further optional passes, for a model that is sure to be quantized."""
