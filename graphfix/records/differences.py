"""How far two models are apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    tolerance: float


@dataclass(frozen=True)
class Difference:
    """The first tensor at which two models part."""

    tensor: str
    node: str
    op: str
