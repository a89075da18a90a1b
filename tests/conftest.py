import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["rule_coverage"]

settings.register_profile(
    "quick", max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="many more random graphs and damaged files")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")
