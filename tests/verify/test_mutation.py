"""A seeded slice of benchmarks/mutation.py."""

from unittest import mock

from random_graphs import random_graph

import graphfix
from benchmarks.mutation import Case, mutants_of, tally
from graphfix import jobs
from graphfix.records.findings import Comparison
from graphfix.rewrite.acceptance import Acceptance


def mutants(seeds):
    """Of each rule, on the first of these random graphs on which it fires."""
    cases = {}
    for seed in seeds:
        with mock.patch.object(jobs, "run", wraps=jobs.run) as run:
            result = graphfix.run(random_graph(seed), "vim3")
        for name in (name for step in result.passes for name in step.rules if step.name != "opset"):
            cases.setdefault(name, Case(name, run.call_args.args[0]))
    return [mutant for case in cases.values() for mutant in mutants_of(case)]


def test_mutants_that_really_differ_are_caught():
    differing, escaped = tally(mutants(range(40)))
    assert differing >= 50 and not escaped


def test_without_the_checks_they_escape():
    with (
        mock.patch.object(Acceptance, "verify", return_value=0.0),
        mock.patch("graphfix.jobs.running.compare_with", return_value=Comparison()),
    ):
        differing, escaped = tally(mutants(range(4)))
    assert len(escaped) == differing > 0
