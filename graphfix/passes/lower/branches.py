"""Replaces an If that is decided at run time with both of its branches and a choice between their results."""

from graphfix import Builder, Node, Outcome, Tensor, bounds, rule
from graphfix.families import BROADCASTING_OPS

_BRANCHES = ("then_branch", "else_branch")
_ALONG_AN_AXIS = ("Gather", "GatherElements", "ScatterElements")
_BY_COORDINATES = ("GatherND", "ScatterND")


@rule("If", fixes="operator", open_shapes=True, any_opset=True)
def select_branch(node: Node, op: Builder) -> Outcome:
    """If(c, f, g) is Where(c, f(), g()). Where copies, so a NaN in the branch not taken goes nowhere."""
    if node.x.constant:
        return None
    taken, other = _inline_both(node, op)
    # The list grows as nested branches are inlined to be looked at. Nothing reads those copies.
    for inner in op.emitted:
        if inner.op == "If":
            _inline_both(inner, op)
        elif not _cannot_fail(inner):
            return f"its {inner.op} is not safe to run when the other branch is taken"
    pairs = list(zip(taken, other, strict=True))
    if not all(a.static and a.shape == b.shape for a, b in pairs):
        return "its branches give different shapes"
    return [_select(op, node.x, a, b) for a, b in pairs]


def _inline_both(node: Node, op: Builder) -> list[list[Tensor]]:
    return [op.inline(node.attr(branch), node.scope, node.opset) for branch in _BRANCHES]


def _select(op: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a is b:
        return a
    condition = op.reshape(condition, [1] * a.rank)
    if a.dtype == bool:  # onnxruntime has no Where of flags
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    return op.Where(condition, a, b)


def _cannot_fail(node: Node) -> bool:
    """Whether the node ends, with no error and no side effect, on any values."""
    if node.domain or node.invalid or node.random or node.inner_nodes or not node.static:
        return False
    if node.op in (*_ALONG_AN_AXIS, *_BY_COORDINATES):
        return _indices_fit(node)
    if node.op in ("Div", "Mod") and node.x.dtype.kind != "f":
        low, high = bounds(node.inputs[1])
        return low > 0 or high < -1  # the lowest integer over -1 overflows, which traps as zero does
    if node.op == "Reshape" and node.x.size != node.y.size:
        return False
    if node.op in (*BROADCASTING_OPS, "Concat", "Clip"):
        return True
    # Any other integer operand is a length, an axis or an index, and must be known to be valid.
    return all(x.constant or x.dtype.kind not in "iu" for x in node.inputs[1:] if x.name)


def _indices_fit(node: Node) -> bool:
    data, indices = node.inputs[:2]
    if node.op in _ALONG_AN_AXIS:
        length = data.shape[node.axis]
    else:
        length = min(data.shape[node.attr("batch_dims", 0) :][: indices.shape[-1]])
    low, high = bounds(indices)
    return -length <= low and high < length
