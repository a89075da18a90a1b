"""Makes sense of what a rule returns, before any of it is computed."""

from graphfix.errors import Declined
from graphfix.ir.evaluate import ancestors
from graphfix.ir.infer import signature
from graphfix.ir.node import Node
from graphfix.ir.tensor import UNKNOWN_TYPE, Constant, Tensor
from graphfix.rewrite.builder import Builder
from graphfix.rewrite.rule import Outcome, Rule
from graphfix.targets.profile import Target
from graphfix.verify.region import Mismatch, Region

_MOST_REPEATS = 12


def region_of(node: Node, op: Builder, outcome: Outcome) -> Region:
    """What a rule returned, as a replacement for each output that is used. Nodes that it does not need are dropped."""
    if outcome is None or isinstance(outcome, str):
        raise Declined(outcome or "")
    results = [outcome] if isinstance(outcome, Tensor) else list(outcome)
    results += [None] * (len(node.outputs) - len(results))
    replacements: dict[Tensor, Tensor] = {}
    for old, new in zip(node.outputs, results, strict=True):
        if not old.uses:
            continue
        if new is None:
            raise Declined(f"it cannot give {old.name!r}")
        if not isinstance(new, Tensor):
            raise Mismatch(f"it returned {type(new).__name__}, not a tensor")
        if new.dtype != old.dtype != UNKNOWN_TYPE or (new.static and old.static and new.shape != old.shape):
            raise Mismatch(f"it gives {new.dtype}{list(new.shape)} for {old.dtype}{list(old.shape)}")
        if old.is_output and (new.is_port or isinstance(new, Constant) or new in replacements.values()):
            # The output's name must live on, and this tensor cannot take it.
            if node.op == ("Reshape" if new.static else "Identity") and new is node.x:
                raise Declined("")
            new = op.copy(new) if isinstance(new, Constant) else op.pass_on(new)
        replacements[old] = new
    emitted = set(op.emitted)
    fresh = [new for new in replacements.values() if new.producer in emitted]
    region = Region(node, ancestors(fresh, lambda n: [x for x in n.inputs if x.producer in emitted]), replacements)
    for unused in emitted.difference(region.after):
        unused.inputs.clear()
    if any(x.producer is node for x in region.reads):
        raise Mismatch("its result reads the node that it replaces")
    return region


def check_progress(rule: Rule, region: Region, target: Target, users_own: bool) -> None:
    """Declines what would undo other rules' work, or go round in a circle."""
    node, refuses = region.node, target.refuses
    if sum(name == rule.name for name, _ in node.lineage) >= _MOST_REPEATS:
        raise Declined("it does not settle")
    if rule.any_opset or rule.fixes == "sharing":
        return
    if rule.always:
        if not users_own and any(map(refuses, region.after)) and not any(map(refuses, region.before)):
            raise Declined("")
        return
    earlier = {signature(node), *(form for _, form in node.lineage)}
    if any(signature(new) in earlier and refuses(new) for new in region.after):
        raise Declined("it leads back to a refused form")
