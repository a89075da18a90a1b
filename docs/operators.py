"""Writes operators.md from the built-in profiles: python docs/operators.py"""

from pathlib import Path

import onnx

import graphfix
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.targets.loader import BUILT_IN

HEAD = """\
# Operators by target

Generated from the profiles by `python docs/operators.py`. [Targets](targets.md) says what each rests on.

| Cell | Meaning |
|---|---|
| yes | The profile has no limit that names this operator. Its limits on types, rank and shapes still apply. |
| some | It takes some forms. The others are listed under the table. |
| no | It takes no form. graphfix rewrites the node where it has a rule, and reports a blocker otherwise. |

For `rk3588`, "yes" means that the board's runtime has the operator, on the NPU or on the CPU.
"""


def support(target: graphfix.Target, op: str) -> str:
    limits = [limit for limit in target.limits if op in limit.ops]
    listed = onnx.defs.has(op, target.opset) and (target.operators is None or op in target.operators)
    if not listed or any(limit.when is None for limit in limits):
        return "no"
    return "some" if limits else "yes"


def page() -> str:
    targets = [graphfix.load_target(path) for path in sorted(BUILT_IN, key=lambda path: path.stem)]
    names = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= WORKING_OPSET
    }
    ops = sorted(op for op in names - {"Constant"} if not onnx.defs.get_schema(op, WORKING_OPSET).deprecated)
    lines = [HEAD, row("Operator", *(f"`{target.name}`" for target in targets)), "|---" * (len(targets) + 1) + "|"]
    lines += [row(op, *(support(target, op) for target in targets)) for op in ops]
    for target in targets:
        lines += ["", f"## Limits of `{target.name}`", "", row("Limit", "Operators", "Why"), "|---|---|---|"]
        lines += [row(f"`{limit.id}`", ", ".join(limit.ops) or "all", limit.why) for limit in target.limits]
    return "\n".join(lines) + "\n"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
