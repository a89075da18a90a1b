"""Computes whatever follows from constants and shapes, and resolves each If on a constant."""

from graphfix import Builder, Node, Outcome, rule


@rule(always=True, open_shapes=True, any_opset=True)
def fold_constants(node: Node, op: Builder) -> Outcome:
    """f(constants) is a constant.

    It is stored in place of its computation, unless that would inflate the file.
    """
    if not node.foldable or (node.op == "DequantizeLinear" and not op.target.refuses(node)):
        return None
    absorbed = all(reader.foldable and reader.op != "DequantizeLinear" for reader in node.readers)
    if absorbed and not any(y.is_output for y in node.outputs):
        return None  # it goes when its readers are folded
    return op.folded(node)


@rule("If", always=True, open_shapes=True, any_opset=True)
def take_branch(node: Node, op: Builder) -> Outcome:
    """if(true, a, b) is a, and if(false, a, b) is b."""
    if not node.x.constant:
        return None
    return op.inline(node.attr("then_branch" if node.x.values.item() else "else_branch"), node.scope, node.opset)
