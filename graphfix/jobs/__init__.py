"""The steps of a run, a check and a comparison, in order."""

from graphfix.jobs.checking import check, compare
from graphfix.jobs.request import Request
from graphfix.jobs.running import run

__all__ = ["Request", "check", "compare", "run"]
