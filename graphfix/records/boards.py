"""The ports of a file for the board."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Port:
    """A stored integer q means (q - zero_point) * scale. Without a scale, the values are stored as they are."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    layout: str = "row-major"
    """NCHW or NHWC, for a port of rank 4."""
