"""Replaces an If that is decided at run time with both of its branches and a choice between their results."""

from collections.abc import Mapping

from graphfix import Builder, Declined, Node, Outcome, Tensor, bounds, limits, rule
from graphfix.families import BROADCASTING_OPS

_ALONG_AN_AXIS = ("Gather", "GatherElements", "ScatterElements")
_BY_COORDINATES = ("GatherND", "ScatterND")


@rule("If", fixes="operator", open_shapes=True, any_opset=True)
def select_branch(node: Node, op: Builder) -> Outcome:
    """If(c, f, g) is Where(c, f(), g()). Where copies, so a NaN in the branch not taken goes nowhere."""
    if node.x.constant:
        return None
    return list(_both_branches(op, node, {}, reached=None))


def _both_branches(op: Builder, node: Node, replaced: Mapping[Tensor, Tensor], reached: Tensor | None) -> list[Tensor]:
    """`reached` says whether the original would come to this If, if that is inside another."""
    condition = op.reshape(replaced.get(node.x, node.x), [])
    scope = {name: replaced.get(x, x) for name, x in node.scope.items()}
    results = []
    for branch, holds in (("then_branch", condition), ("else_branch", op.Not(condition))):
        if not holds.is_all(False):
            results.append(_speculate(op, node, branch, scope, holds if reached is None else op.And(reached, holds)))
    if len(results) == 1:
        return results[0]
    pairs = list(zip(*results, strict=True))
    if not all(a.static and a.shape == b.shape for a, b in pairs):
        raise Declined("its branches give different shapes")
    return [_select(op, condition, a, b) for a, b in pairs]


def _speculate(op: Builder, node: Node, branch: str, scope: Mapping[str, Tensor], taken: Tensor) -> list[Tensor]:
    """The branch's results, from nodes that cannot fail when it is not taken."""
    start = len(op.emitted)
    results = op.inline(node.attr(branch), scope, node.opset)
    replaced: dict[Tensor, Tensor] = {}
    for inner in op.emitted[start:]:
        if inner.op == "If":
            replaced.update(zip(inner.outputs, _both_branches(op, inner, replaced, taken), strict=True))
            continue
        inputs = [replaced.get(x, x) for x in inner.inputs]
        if _may_trap(inner):
            inputs[1] = _made_harmless(op, inner, inputs[1], taken)
        elif not _cannot_fail(inner) or (inputs != inner.inputs and (inner.domain or inner.bodies)):
            raise Declined(f"its {inner.op} is not safe to run when the other branch is taken")
        if inputs != inner.inputs:
            replaced.update(zip(inner.outputs, op.like(inner, inputs), strict=True))
    return [replaced.get(y, y) for y in results]


def _select(op: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a is b:
        return a
    condition = op.reshape(condition, [1] * a.rank)
    if a.dtype == bool:  # onnxruntime has no Where of flags
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    return op.Where(condition, a, b)


def _may_trap(node: Node) -> bool:
    """Whether its second operand is an index that may be out of range, or an integer divisor that may be 0."""
    if node.domain or node.invalid or not node.static:
        return False
    if node.op in (*_ALONG_AN_AXIS, *_BY_COORDINATES):
        return not _indices_fit(node)
    if node.op in ("Div", "Mod") and node.x.dtype.kind != "f":
        low, high = bounds(node.inputs[1])
        return low <= 0 and high >= -1  # the lowest integer over -1 overflows, which traps as zero does
    return False


def _made_harmless(op: Builder, node: Node, operand: Tensor, taken: Tensor) -> Tensor:
    """While the branch is not taken, indices are 0 and divisors are 1."""
    if not node.x.size:
        raise Declined(f"its {node.op} reads an empty tensor")
    flag = op.cast(taken, operand.dtype)
    kept = op.Mul(operand, flag)
    return op.Add(kept, op.Sub(1, flag)) if node.op in ("Div", "Mod") else kept


def _cannot_fail(node: Node) -> bool:
    """Whether the node ends, with no error and no side effect, on any values."""
    if node.domain not in ("", "com.microsoft") or node.invalid or node.random or not node.static or _may_trap(node):
        return False
    if node.inner_nodes:
        inside = [inner for body in node.bodies for inner in body.nodes]
        return bool(node.bodies) and _ends_soon(node) and all(map(_cannot_fail, inside))
    if node.op == "Reshape" and node.x.size != node.y.size:
        return False
    if node.op in (*BROADCASTING_OPS, *_ALONG_AN_AXIS, *_BY_COORDINATES, "Concat", "Clip"):
        return True
    # Any other integer operand is a length, an axis or an index, and must be known to be valid.
    operands = node.inputs if node.domain else node.inputs[1:]
    return all(x.constant or x.dtype.kind not in "iu" for x in operands if x.name)


def _ends_soon(node: Node) -> bool:
    if node.op != "Loop":
        return True
    trips = node.input(0)
    return trips is not None and trips.constant and trips.values.item() <= limits.UNROLLED_STEPS


def _indices_fit(node: Node) -> bool:
    data, indices = node.inputs[:2]
    if node.op in _ALONG_AN_AXIS:
        length = data.shape[node.axis]
    else:
        length = min(data.shape[node.attr("batch_dims", 0) :][: indices.shape[-1]])
    low, high = bounds(indices)
    return -length <= low and high < length
