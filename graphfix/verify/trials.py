"""Chooses the stress values for the tensors that enter a rewrite."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphfix.families import BROADCASTING_OPS, MOVEMENT_OPS, UNARY_OPS
from graphfix.files.weights import Array
from graphfix.ir.bounds import bounds
from graphfix.ir.node import Node
from graphfix.ir.runtime import Value
from graphfix.ir.tensor import OPEN, Tensor
from graphfix.verify import stress
from graphfix.verify.samples import table_rows

_FEW_VALUES = 256
_ROOM_FOR_ALL_KINDS = 1 << 14
_ENOUGH_POINTS = 1 << 13
_SAFE_TO_MULTIPLY = 1e15
_PAST_FLOAT32, _PAST_INT32 = (1 << 24) + 1, (1 << 31) + 1

Kind = Callable[[tuple[int, ...], int], Array]


@dataclass(frozen=True)
class Trial:
    label: str
    values: Mapping[Tensor, Value]
    far: bool = False
    """Whether the values may be so large that the old nodes overflow, and have no answer to compare with."""

    def within_bounds(self) -> "Trial | None":
        """The trial without the values that these tensors provably never hold, if it has any."""
        limits = {x: bounds(x) for x in self.values if x.dtype.kind == "f" and not x.constant}
        clipped = {x: np.asarray(np.clip(self.values[x], *ends), x.dtype) for x, ends in limits.items()}
        if all(np.array_equal(clipped[x], self.values[x], equal_nan=True) for x in clipped):
            return None
        return replace(self, values={**self.values, **clipped})


def stress_trials(
    free: Sequence[Tensor], real: Mapping[Tensor, Value], nodes: Sequence[Node], exact: bool, fixed_shapes: bool = False
) -> Iterator[Trial]:
    """Values for the `free` tensors. `real` has a sample's, where it could be run, and `nodes` are the old and new."""
    shapes = {x: np.shape(real[x]) if x in real else x.shape for x in free}
    if not fixed_shapes and free[0].size > _ENOUGH_POINTS and _is_pointwise(nodes, free):
        shapes = dict.fromkeys(free, (*[1] * (free[0].rank - 1), _ENOUGH_POINTS))
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    integers = {x: bounds(x) for x in free if x.dtype.kind in "iu"}

    for draw in range(4 if min(sizes) < _FEW_VALUES else 1):
        values = {}
        for index, x in enumerate(free):
            seed = 2 * (index + draw // 2 * len(free)) + draw % 2
            drawn = stress.ordinary(shapes[x], seed, infinite=exact and x.dtype.kind == "f")
            values[x] = _like_indices(drawn, x, real.get(x), integers[x]) if x in integers else typed(drawn, x)
        yield Trial("stress values", values)
    if all(node.op in MOVEMENT_OPS for node in nodes) and exact and not integers:
        return

    tables = {x: rows for x in integers if (rows := table_rows(x, nodes))}
    for label, kind in _far_kinds(nodes, bool(integers), min(sizes), max(sizes)):
        values = {x: typed(kind(shapes[x], seed), x, integers.get(x)) for seed, x in enumerate(free)}
        values |= {x: _table_ends(shapes[x], x, rows, integers[x]) for x, rows in tables.items()}
        yield Trial(f"stress values ({label})", values, far=True)

    for offset in _offsets(nodes):
        values = {x: typed(_close_to(offset, shapes[x], seed), x, integers.get(x)) for seed, x in enumerate(free)}
        yield Trial("stress values (close to an offset)", values, far=True)

    for bound in _bounds_by_element(nodes):
        for factor in (1, 1 - 2**-10, 1 + 2**-10):
            fitting = [x for x in free if x not in integers and _broadcasts(bound.shape, shapes[x])]
            values = {x: typed(stress.ordinary(shapes[x], 0), x, integers.get(x)) for x in free}
            values |= {x: typed(np.broadcast_to(bound * factor, shapes[x]), x) for x in fitting}
            yield Trial("stress values (on each bound)", values, far=True)


def non_finite_trial(free: Sequence[Tensor], real: Mapping[Tensor, Value]) -> Trial:
    values = {x: real[x] for x in free if x in real}
    for x in (x for x in free if x.dtype.kind not in "biu"):
        pattern = np.array([np.nan, 1, np.inf, -2, -np.inf, 0, 3])
        values[x] = typed(stress.repeated(pattern, 0, np.shape(real[x]) if x in real else x.shape), x)
    return Trial("stress values (NaN and Inf)", values, far=True)


def seeded_value(tensor: Tensor, number: int, open_size: int) -> Array:
    """For a tensor that no sample gives. Its integers are 0 or 1, which most readers take."""
    shape = tuple(open_size if size == OPEN else size for size in tensor.shape)
    return typed(stress.ordinary(shape, 2 * number), tensor, (0, 1) if tensor.dtype.kind in "iu" else None)


def typed(values: Array, tensor: Tensor, limits: tuple[float, float] | None = None) -> Array:
    """The nearest values that the tensor can hold."""
    if tensor.dtype.kind == "b":
        return np.asarray(values > 0)
    if limits:
        low, high = (min(max(end, -(1 << 62)), 1 << 62) for end in limits)
        values = np.clip(np.rint(values, dtype=np.float64), low, high)
    elif tensor.dtype == np.float16:
        values = np.where(np.isfinite(values), np.clip(values, -6e4, 6e4), values)
    return np.asarray(values, tensor.dtype)


def _is_pointwise(nodes: Sequence[Node], free: Sequence[Tensor]) -> bool:
    """Whether the nodes do the same at every position, so that any number of positions tests them as well."""
    made = {y for node in nodes for y in node.outputs}
    others = {x for node in nodes for x in node.inputs if x.name}.difference(made, free)
    return (
        all(node.op in UNARY_OPS or node.op in BROADCASTING_OPS for node in nodes)
        and all(x.constant and x.size == 1 for x in others)
        and all(x.static and x.rank and x.shape == free[0].shape for x in free)
    )


def _far_kinds(nodes: Sequence[Node], integers: bool, fewest: int, most: int) -> Iterator[tuple[str, Kind]]:
    kinds: dict[str, Kind] = {
        "pixels": stress.pixels,
        "whole numbers": stress.whole_numbers,
        "a mask": stress.mask,
        "zeros": stress.zeros,
        "tiny values": stress.tiny,
        "large values": stress.large,
        "a large mean": stress.off_centre,
        "far below zero": stress.far_below_zero,
        "masked scores": stress.masked_scores,
    }
    landmarks = stress.landmarks_of(nodes)
    if any(node.schema is None for node in nodes):  # a fused kernel may overflow inside, and not show it
        landmarks = landmarks[landmarks < _SAFE_TO_MULTIPLY]
    if len(landmarks):
        kinds["around its constants"] = partial(stress.around, landmarks)
    if most > _ROOM_FOR_ALL_KINDS:
        yield "a stretch of each kind", partial(_in_turn, list(kinds.values()))
    else:
        yield from kinds.items()
    if len(landmarks) and fewest < _FEW_VALUES:  # too few places for all the landmarks at once
        for offset in (16, 32, 48):
            yield "around its constants", partial(_reseeded, kinds["around its constants"], offset)
    if integers:
        yield "past float32's whole numbers", partial(stress.around, np.array([_PAST_FLOAT32, _PAST_INT32]))


def _reseeded(kind: Kind, offset: int, shape: tuple[int, ...], seed: int) -> Array:
    return kind(shape, seed + offset)


def _in_turn(kinds: Sequence[Kind], shape: tuple[int, ...], seed: int) -> Array:
    """A stretch of each kind."""
    size = int(np.prod(shape))
    length = size // len(kinds) + 1
    return np.concatenate([kind((length,), seed) for kind in kinds], dtype=np.float32)[:size].reshape(shape)


def _offsets(nodes: Sequence[Node]) -> Iterator[Array]:
    """What the nodes subtract before they sum over several values. It cancels only if all of those are close to it."""
    if all(node.op in MOVEMENT_OPS | UNARY_OPS | BROADCASTING_OPS for node in nodes):
        return
    for node in _first_nodes(nodes):
        constants = [x for x in node.inputs if x.constant and x.dtype.kind == "f"]
        if node.op in ("Add", "Sub") and len(constants) == 1:
            offset = np.nan_to_num(constants[0].values)
            if np.abs(offset).max(initial=0) > 1:
                yield -offset if node.op == "Add" else offset


def _close_to(offset: Array, shape: tuple[int, ...], seed: int) -> Array:
    values = stress.ordinary(shape, 2 * seed)
    if not _broadcasts(offset.shape, shape):  # it is for another tensor
        return values
    return np.asarray(offset * (1 - np.abs(values) * 2**-20))


def _bounds_by_element(nodes: Sequence[Node]) -> Iterator[Array]:
    for node in _first_nodes(nodes):
        if node.op in stress.BOUNDING_OPS:
            yield from (x.values for x in node.inputs if x.constant and x.size > 1 and x.dtype.kind == "f")


def _first_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Those that read the stress values as they are."""
    made = {y for node in nodes for y in node.outputs if not y.constant}
    return [node for node in nodes if made.isdisjoint(node.inputs)]


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(size in (1, other) for size, other in pairs)


def _table_ends(shape: tuple[int, ...], tensor: Tensor, rows: int, limits: tuple[float, float]) -> Array:
    """The last rows, the first, and some between. Any other large index would only be refused."""
    places = np.concatenate([[rows - 1, 0], np.random.default_rng(0).integers(rows, size=int(np.prod(shape)))])
    return typed(stress.repeated(places, 0, shape), tensor, limits)


def _like_indices(values: Array, tensor: Tensor, real: Array | None, limits: tuple[float, float]) -> Array:
    """Integers are mostly indices, so these stay about as large as the real ones."""
    reach = max(int(np.abs(real).max(initial=0)), 3) if real is not None else 3
    reach = min(reach, 1 << 30)
    low, high = max(limits[0], -reach), min(limits[1], reach)
    if low > high:
        low = high = limits[0]
    return np.asarray((values * 1009).astype(np.int64) % int(high - low + 1) + int(low)).astype(tensor.dtype)
