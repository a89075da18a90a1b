"""Reads RKNN's errors and warnings, and which operators its compiler left to the CPU."""

import re
from collections import Counter

from graphfix.vendors.toolchains import CompilerLog

# The compiler carries on after this, and the simulator does not model the registers.
_OVERFLOW = re.compile(r"REGTASK: The bit width.*")
# Lines that begin with "E RKNN:" are the compiler's, which also prints them for what it then leaves to the CPU.
_ERROR = re.compile(r"^E (?!RKNN:)\w+:\s*(?!Traceback)\S.*", re.MULTILINE)
# A row of the layer table: the number, the operator, its element type and where it runs.
_CPU_ROW = re.compile(r"\]\s+\d+\s+(\w+)\s+\w+\s+CPU\s")
_PORTS = ("InputOperator", "OutputOperator")
# A warning goes on in indented lines. The compiler's own, after "W RKNN:", are about its inner workings.
_WARNING = re.compile(r"^W (?!RKNN:)\w+: (.*(?:\n {4,}\S.*)*)", re.MULTILINE)
# What it says of every model.
_ROUTINE = re.compile(r"config\.(mean|std)_values is None|default (input|output) dtype|'data_format' is not set")


def read_log(log: str) -> CompilerLog:
    overflow, error = _OVERFLOW.search(log), _ERROR.search(log)
    last_build = log.rpartition("@stage quantize")[2]
    on_cpu = Counter(op for op in _CPU_ROW.findall(last_build) if op not in _PORTS)
    return CompilerLog(
        fault=f"a value overflows a register of the NPU ({overflow[0].strip()})" if overflow else "",
        cause=" ".join(error[0].split()) if error else "",
        on_cpu=dict(on_cpu.most_common()),
        warnings=tuple(" ".join(text.split()) for text in _WARNING.findall(last_build) if not _ROUTINE.search(text)),
    )
