"""Replaces any other operator that the target lacks with its definition in the ONNX specification."""

from graphfix import Builder, Node, Outcome, rule


@rule(open_shapes=True)
def expand_function(node: Node, op: Builder) -> Outcome:
    lacking = op.target.refuses(node, "operator") or op.target.refuses(node, "opset")
    return op.function_body(node) if lacking and not node.random else None
