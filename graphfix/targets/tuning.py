"""The numbers of one chip, by which the optional passes judge what pays."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """A profile's `[tuning]` table. Sizes count elements."""

    min_tensor_size: int
    """The smallest tensor that is worth the fixed cost of one more operation."""
    on_chip_size: int
    """The largest tensor that stays in the chip's own memory."""
    depthwise_width: int
    """The channels times the kernel's side at which a depthwise convolution is cheapest for each channel."""
    min_depthwise_channels: int
    """The fewest channels in one part of a depthwise convolution."""
    max_plane_size: int
    """The largest plane whose mean a convolution takes."""
    max_strided_channels: int
    """The most channels for which a stride is moved out of a convolution."""
    max_unstrided_kernel: int
    """The longest side of a kernel for which it pays to compute the positions that a stride skips."""
    min_product_rows: int
    """The fewest rows for which a product is faster as a convolution."""
    keep_unit_gain: bool
    """Whether the compiler fuses a normalization with its bias only if a gain lies between them, even one of 1."""
