import itertools
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, settings

from tests.support import NODES, Daemon, make_repo, patched

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="Run every combination where the tests otherwise take turns among them.",
    )


@pytest.fixture(scope="session")
def in_turn(request):
    """`in_turn(name, choices)` is the one choice that falls to this name, in a list."""

    def choose(name, choices):
        if request.config.getoption("exhaustive"):
            return list(choices)
        return [choices[sha256(name.encode()).digest()[0] % len(choices)]]

    return choose


@pytest.fixture
def repo(tmp_path):
    numbers = itertools.count()
    return lambda files, commit=True: make_repo(tmp_path / f"repo{next(numbers)}", files, commit)


@pytest.fixture(scope="session")
def nodes():
    return NODES


@pytest.fixture(scope="session")
def node():
    return NODES[24]


@pytest.fixture(scope="session")
def daemon(tmp_path_factory, request):
    """One daemon for the tests that do it no harm."""
    # What waits for a next edit costs a sixth of the tests' time, and few of them make one.
    thrifty = {"parking_delay_s": 3600, "warm_sandboxes": 1}
    limits = {} if request.config.getoption("exhaustive") else thrifty
    shared = Daemon(tmp_path_factory.mktemp("home")).start(patched(**limits))
    yield shared
    shared.stop()


@pytest.fixture
def new_daemon(tmp_path_factory):
    daemons = []

    def create(config="", env=None, start=True):
        daemons.append(Daemon(tmp_path_factory.mktemp("home"), config, env))
        return daemons[-1].start() if start else daemons[-1]

    yield create
    for each in daemons:
        each.stop()
