"""How far a vendor's simulator is from onnxruntime.

A value's error is relative to its own size plus that of values like it, since a sum that cancels keeps the rounding
of its terms. Values of a quite different size, such as a mask's, count for neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from graphfix.errors import Unrunnable
from graphfix.files.inputs import Sample, input_shapes
from graphfix.files.model import Model, copy_without
from graphfix.files.weights import Array
from graphfix.ir.evaluate import stream
from graphfix.ir.importer import import_graph
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value, run_model, run_node
from graphfix.verify.activations import Activations

# A simulator's own rounding may flip a near-tie here and there.
_MOST_OFF = 1e-3
_ROUNDINGS = 4
# Sizes that differ by this factor, with none between them, belong to different groups.
_GAP = 16
_FEWEST_IN_A_GROUP = 3
_FEWEST_IN_A_SLICE = 8
_NOISE_FACTOR = 3
_MOST_EXPLAINED = 0.5


@dataclass(frozen=True)
class Agreement:
    error: float = 0.0
    """The largest error of any value."""
    outliers: int = 0
    """How many values are past the tolerance."""
    fault: str = ""
    """Set if those are too many."""
    order: Sequence[int] = ()
    """Which of the simulator's outputs each of the model's is."""


def agreement(model: Model, sample: Sample, simulated: Sequence[Array], tolerance: float, precision: str) -> Agreement:
    expected = run_model(model, sample)
    precise_model = _with_precise_sigmoids(model)
    precise = run_model(precise_model, sample) if precise_model else expected
    rounded = _run_rounded(model, sample, precision) if precision != "float32" else {}
    results, order = [], []
    for (name, want), index in zip(expected.items(), matched(list(expected.values()), simulated), strict=True):
        if index is None:
            return Agreement(np.inf, want.size, f"it gives no output of the size of {name!r}")
        order.append(index)
        nearer, have = want, np.asarray(simulated[index], np.float64).reshape(want.shape)
        if want is not precise[name]:
            nearer = np.where(_gaps(precise[name], have) < _gaps(want, have), precise[name], want)
        noise = _gaps(want, rounded[name]) if name in rounded and rounded[name].shape == want.shape else None
        results.append(compare_output(name, nearer, have, tolerance, precision, noise))
    return Agreement(
        max((result.error for result in results), default=0.0),
        sum(result.outliers for result in results),
        next((result.fault for result in results if result.fault), ""),
        order,
    )


def compare_output(
    name: str, want: Array, have: Array, tolerance: float, precision: str, noise: Array | None = None
) -> Agreement:
    """`noise` is how far the precision alone moves each value. Errors like that are counted, but are no fault."""
    if not want.size:
        return Agreement()
    gaps = _gaps(want, have)
    explained: Array | float = 0.0
    if want.dtype.kind == "f":
        sizes = np.abs(np.nan_to_num(want.astype(np.float64), posinf=0, neginf=0))
        errors, groups = _relative(gaps, sizes, precision)
        if noise is not None:
            explained = _explained(errors, _relative(noise, sizes, precision)[0], groups)
    else:
        errors, groups = np.where(gaps, np.inf, 0), np.zeros(want.shape, int)
    off = errors > tolerance
    wrong, fault = off & (errors > explained), ""
    if any(wrong[groups == group].mean() > _MOST_OFF for group in np.unique(groups[wrong])):
        worst = np.where(wrong, errors, 0).argmax()
        fault = (
            f"{wrong.sum():,} of the {off.size:,} values of {name!r} are off, "
            f"at worst {have.flat[worst]:.6g} in place of {float(want.flat[worst]):.6g}"
        )
    return Agreement(float(errors.max()), int(off.sum()), fault)


def matched(expected: Sequence[Array], actual: Sequence[Array]) -> list[int | None]:
    """Toolchains rename, reorder and reshape outputs, so each expected one takes the index of the nearest left."""
    left = {index: np.asarray(output, np.float64) for index, output in enumerate(actual)}
    found: list[int | None] = []
    for want in expected:
        distances = {
            index: np.minimum(_gaps(want, have.reshape(want.shape)), np.finfo(np.float32).max).sum()
            for index, have in left.items()
            if have.size == want.size
        }
        found.append(min(distances, key=distances.__getitem__) if distances else None)
        left = {index: have for index, have in left.items() if index != found[-1]}
    return found


def _gaps(want: Array, have: Array) -> Array:
    want = want.astype(np.float64)
    same = (want == have) | (np.isnan(want) & np.isnan(have))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(want - have), nan=np.inf, posinf=np.inf))


def _relative(gaps: Array, sizes: Array, precision: str) -> tuple[Array, Array]:
    """Each value's error, and the number of its group."""
    # What onnxruntime's rounding leaves of a zero, unless all values are that small, and the simulator's finest step.
    noise = _ROUNDINGS * float(np.finfo(np.float32).eps) * min(float(sizes.max()), 1)
    floor = max(noise, _ROUNDINGS * float(np.finfo(precision).smallest_subnormal))
    members = _by_size(np.sort(sizes[sizes > floor]))
    groups = np.searchsorted([group[0] for group in members[1:]], sizes, side="right")
    slices = _slice_means(sizes, floor)
    # Without slices to tell boxes from scores, the small values of a group must speak for it.
    quantile = 0.1 if slices is None else 0.5
    typical = np.array([np.quantile(group, quantile, method="lower") if len(group) else 1e-3 for group in members])
    scale = typical[groups] if slices is None else np.minimum(typical[groups], slices)
    return np.maximum(gaps - floor, 0) / (sizes + scale), groups


def _explained(errors: Array, expected: Array, groups: Array) -> Array:
    """How large each error may be: a few times the `expected` one of the same rank in its group.

    Two roundings miss at different values, but by like amounts.
    """
    most = np.empty(errors.shape)
    for group in np.unique(groups):
        members = groups == group
        most[members] = np.sort(expected[members])[errors[members].argsort().argsort()]
    return np.minimum(_NOISE_FACTOR * most, _MOST_EXPLAINED)


def _run_rounded(model: Model, sample: Sample, precision: str) -> dict[str, Array]:
    """With every float operand rounded to this precision, which adds up through the layers."""

    @np.errstate(over="ignore")
    def rounded(x: Value | None) -> Value | None:
        return x.astype(precision).astype(x.dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

    def run(node: Node, operands: Sequence[Value | None]) -> list[Value]:
        if node.op in ("BatchNormalization", "Resize"):  # a compiler reads their parameters as they are
            return run_node(node, [rounded(operands[0]), *operands[1:]])
        return run_node(node, [rounded(x) for x in operands])

    graph = import_graph(model, input_shapes(model, {}, ()))
    try:
        return {y.name: value for y, value in stream(graph.nodes, Activations(graph, sample).of, run) if y.is_output}
    except Unrunnable:
        return {}


def _by_size(ordered: Array) -> list[Array]:
    starts = np.flatnonzero(ordered[1:] > _GAP * ordered[:-1]) + 1
    return np.split(ordered, starts[starts >= _FEWEST_IN_A_GROUP])


def _slice_means(sizes: Array, floor: float) -> Array | None:
    """For each value, the least mean of a row, column or channel through it. None if those are too short."""
    axes = [axis for axis, length in enumerate(sizes.shape) if length > 1]
    if not axes or sizes.size < _FEWEST_IN_A_SLICE * max(sizes.shape):
        return None
    least = np.array(np.inf)
    for axis in axes:
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        # A slice that a Relu has nearly emptied holds the remains of large values, not small ones.
        filled = (sizes > floor).mean(others, keepdims=True) >= 0.5
        least = np.minimum(least, np.where(filled, sizes.mean(others, keepdims=True), np.inf))
    return least


def _with_precise_sigmoids(model: Model) -> Model | None:
    """onnxruntime's Sigmoid is off by up to 1e-7, which is much of a small score. exp(-softplus(-x)) is not."""
    if not any(node.op_type == "Sigmoid" for node in model.skeleton.graph.node):
        return None
    skeleton = copy_without(model.skeleton)
    del skeleton.graph.node[:]
    for node in model.skeleton.graph.node:
        if node.op_type != "Sigmoid":
            skeleton.graph.node.append(node)
            continue
        names = [node.input[0], *(f"<{step}>{node.output[0]}" for step in range(3)), node.output[0]]
        for step, op in enumerate(("Neg", "Softplus", "Neg", "Exp")):
            skeleton.graph.node.append(helper.make_node(op, [names[step]], [names[step + 1]]))
    return replace(model, skeleton=skeleton)
