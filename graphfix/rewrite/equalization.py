"""The scales that channels are to be given for 8 bits. `quantize/` chooses them, and rules carry them out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphfix.files.weights import Array
from graphfix.ir.node import Node


@dataclass(frozen=True)
class Regrouping:
    """How an activation, which needs true values, is to run between scaled tensors."""

    nodes: Sequence[Node]
    slabs: list[list[Array]]
    """For each run of channels, the channels of each group."""
    floor: float | None
    """An input below which its result stays the same, if the input is to be clipped there."""


@dataclass(frozen=True)
class Tail:
    """An activation's values above `start`, which has a number for each of these channels."""

    nodes: Sequence[Node]
    between: Sequence[Node]
    """The scales, shifts and gates from there to the convolution that reads it."""
    channels: Array
    floor: float
    start: Array


@dataclass
class Equalization:
    """A tensor is stored as its true value / its scale."""

    scales: dict[Node, tuple[list[Array], list[Array]]] = field(default_factory=dict)
    """For each node that has a scaled tensor, the scales of its inputs and of its outputs."""
    absorbing: set[Node] = field(default_factory=set)
    """The nodes whose constants take up those scales. The others hand them on."""
    regroupings: dict[Node, Regrouping] = field(default_factory=dict)
    """By the activation's last node."""
    tails: dict[Node, Tail] = field(default_factory=dict)
    """Those that are to get channels of their own, by the convolution that reads them."""
