from graphfix import rule


@rule("Softsign", always=True)
def softsign_by_abs(node, op):
    """x / (1 + |x|)"""
    return op.Div(node.x, op.Add(op.Abs(node.x), 1))
