"""Spells a LayerNormalization as the compiler expects it, so that it becomes one operation."""

from graphfix import Builder, Node, Outcome, rule


@rule("Mul", always=True)
def square_by_pow(node: Node, op: Builder) -> Outcome:
    centring = node.x.made_by("Sub")
    if centring is None or node.inputs[1] is not node.x or not centring.inputs[1].made_by("ReduceMean"):
        return None
    return op.Pow(node.x, 2.0)
