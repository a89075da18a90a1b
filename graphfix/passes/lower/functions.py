"""Replaces any other operator that the target lacks with its definition in the ONNX specification."""

from graphfix import Builder, Node, Outcome, rule

# Their definitions overflow in an Exp, or take a variance as a difference of squares. Other passes have safe forms.
_UNSTABLE = ("GroupNormalization", "LayerNormalization", "MeanVarianceNormalization", "ReduceLogSumExp", "Softplus")


@rule(open_shapes=True)
def expand_function(node: Node, op: Builder) -> Outcome:
    """An operator is its definition in the ONNX specification."""
    lacking = op.target.refuses(node, "operator") or op.target.refuses(node, "opset")
    if not lacking or node.random:
        return None
    if node.op in _UNSTABLE:
        return f"ONNX's definition of {node.op} overflows or cancels"
    return op.function_body(node)
