"""Finds what reads a value further on, past plain arithmetic."""

from collections.abc import Iterator

from graphfix import Node, Tensor
from graphfix.families import MOVEMENT_OPS

from .reachable import reachable

ROUNDING_FOLLOWS = "it could come out just beside a whole number, and a rounding follows"

PLAIN_OPS = MOVEMENT_OPS | {"Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Sum"}
_ROUNDING_OPS = ("Ceil", "Floor", "Mod", "QuantizeLinear", "Round")


def later_readers(y: Tensor) -> Iterator[Node]:
    """The nodes that read y, or a float that plain arithmetic and data movement make of it."""
    for x in reachable(y, _plain_results):
        yield from x.consumers


def is_rounded_later(y: Tensor) -> bool:
    """Whether the last bit of y can decide which whole number the model makes of it."""
    return any(map(rounds, later_readers(y)))


def is_phase(y: Tensor) -> bool:
    """Whether a sine follows, which turns the last bit of a large angle into a large error."""
    return any(reader.op in ("Cos", "Sin", "Tan") for reader in later_readers(y))


def rounds(node: Node) -> bool:
    return node.op in _ROUNDING_OPS or (node.op == "Cast" and node.y.dtype.kind in "iu")


def _plain_results(x: Tensor) -> list[Tensor]:
    return [y for reader in x.consumers if reader.op in PLAIN_OPS for y in reader.outputs]
