"""The steps of a run, a check and a comparison, in order."""

from graphfix.jobs.checking import check, compare
from graphfix.jobs.dequantizing import in_float, with_quantize_advice
from graphfix.jobs.request import Request
from graphfix.jobs.running import run

__all__ = ["Request", "check", "compare", "in_float", "run", "with_quantize_advice"]
