"""Reads from a compiler's log which operators it left to the CPU."""

import re
from collections import Counter

# A row of RKNN's layer table: the number, the operator, its element type and where it runs.
_CPU_ROW = re.compile(r"\]\s+\d+\s+(\w+)\s+\w+\s+CPU\s")
_PORTS = ("InputOperator", "OutputOperator")


def cpu_operators(log: str) -> dict[str, int]:
    """How many nodes of each operator fall back, the most frequent first. Empty if the log does not say."""
    return dict(Counter(op for op in _CPU_ROW.findall(log) if op not in _PORTS).most_common())
