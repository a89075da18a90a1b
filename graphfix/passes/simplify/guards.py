"""Drops attention's NaN guard where no NaN can arise."""

from graphfix import Builder, Node, Outcome, rule

from ..helpers.nonfinite import may_be_nonfinite, may_hold_a_mask_from_outside


@rule("Where", always=True)
def drop_needless_nan_guard(node: Node, op: Builder) -> Outcome:
    """where(isnan(p), c, p) is p, for a Softmax p with a finite logit in each row.

    PyTorch zeroes the NaN that Softmax gives for a row that is masked throughout. Most masks have no such row.
    """
    test, weights = node.x.made_by("IsNaN"), node.inputs[2]
    softmax = weights.made_by("Softmax")
    if test is None or test.x is not weights or softmax is None or weights.shape != node.y.shape:
        return None
    if may_hold_a_mask_from_outside(softmax.x) or may_be_nonfinite(weights):
        return "a row of logits may be all -Inf, or hold +Inf or NaN"
    return weights
