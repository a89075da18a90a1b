"""Takes a variance about the mean, where a model takes it as a difference that few bits cannot hold."""

import math

from graphfix import Builder, Node, Outcome, Tensor, rule


@rule("Sub", always=True)
def variance_about_the_mean(node: Node, op: Builder) -> Outcome:
    """mean(x * x) - mean(x)^2 is mean(d * d), where d is x - mean(x). Flax's normalizations use the first."""
    mean = _root_of(node.inputs[1])
    of_values, of_squares = mean and _averaging(mean), _averaging(node.x)
    if not mean or not of_values or not of_squares or mean.shape != node.y.shape:
        return None
    x, axes = of_values.x, _axes(of_values)
    if _root_of(of_squares.x) is not x or _axes(of_squares) != axes:
        return None
    # The mean is taken anew, so that the check sees how it follows from x. Its twin is merged with it later.
    [centre] = op.like(of_values, of_values.inputs)
    if mean.producer and mean.producer is not of_values:
        [centre] = op.like(mean.producer, [centre, mean.producer.inputs[1]])
    offset = op.Sub(x, op.reshape(centre, [1 if axis in axes else size for axis, size in enumerate(x.shape)]))
    return op.reshape(op.ReduceMean(op.Mul(offset, offset), axes), node.y.shape)


def _root_of(square: Tensor) -> Tensor | None:
    node = square.made_by("Mul", "Pow")
    if node is None:
        return None
    is_square = node.inputs[1] is node.x if node.op == "Mul" else node.inputs[1].is_all(2)
    return node.x if is_square and node.x.shape == square.shape else None


def _averaging(mean: Tensor) -> Node | None:
    """The ReduceMean that gives this, or the ReduceSum that it is a share of."""
    if mean.dtype.kind != "f" or not mean.size:
        return None
    if reduction := mean.made_by("ReduceMean"):
        return reduction
    scaling = mean.made_by("Div", "Mul")
    reduction = scaling and scaling.x.made_by("ReduceSum")
    if not scaling or not reduction or not scaling.inputs[1].constant or scaling.inputs[1].size != 1:
        return None
    count = reduction.x.size // reduction.y.size
    is_share = math.isclose(scaling.inputs[1].values.item(), count if scaling.op == "Div" else 1 / count, rel_tol=1e-6)
    return reduction if is_share and count else None


def _axes(reduction: Node) -> list[int]:
    rank = reduction.x.rank
    return sorted(axis % rank for axis in reduction.ints(1) or range(rank))
