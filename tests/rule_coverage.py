"""With --every-rule, the session fails unless each built-in rule fired in some test."""

import pytest

from graphfix.rewrite.journal import Journal
from graphfix.rewrite.pipeline import installed_rules

_fired = set()


def pytest_addoption(parser):
    parser.addoption("--every-rule", action="store_true", help="fail if a built-in rule fires in no test")


@pytest.fixture(autouse=True, scope="session")
def _note_fired_rules():
    record = Journal.rewrite

    def noting(journal, pass_name, rule, *details):
        _fired.add(_identity(rule))
        record(journal, pass_name, rule, *details)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "rewrite", noting)
        yield


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _fired.update(getattr(node, "workeroutput", {}).get("fired", ()))


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["fired"] = sorted(_fired)
    elif session.config.getoption("--every-rule") and (idle := set(map(_identity, installed_rules())) - _fired):
        print(f"\nThese rules fire in no test: {', '.join(sorted(idle))}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _identity(rule):
    return f"{rule.function.__module__}.{rule.name}"
