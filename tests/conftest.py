import itertools
import os
import shutil
import tempfile
import tomllib
from collections import Counter
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import projects
from tests.support import NODES, Daemon, make_repo, patched

MEMORY = Path("/dev/shm")
HOMES_BYTES = 10 << 30
SHOWN_LOG_CHARACTERS = 5000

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


def pytest_configure(config):
    if not config.getoption("exhaustive"):
        # Hypothesis also draws on the constants of whatever source is imported, with no setting
        # against it. A test's examples would then depend on the tests that ran before it.
        providers._get_local_constants = providers.Constants


def left_to_exhaustive():
    listing = tomllib.loads((Path(__file__).parent / "data/exhaustive.toml").read_text())
    for file, tests in listing.items():
        for test, cases in tests.items():
            name = f"tests/{file}::{test}"
            yield from [name] if cases is True else (f"{name}[{case}]" for case in cases)


def pytest_collection_modifyitems(config, items):
    if config.getoption("exhaustive"):
        return
    listed = set(left_to_exhaustive())
    names = {item: {item.nodeid, item.nodeid.partition("[")[0]} for item in items}
    if not config.getoption("file_or_dir") and (unknown := listed.difference(*names.values())):
        raise pytest.UsageError(f"tests/data/exhaustive.toml names no such test: {sorted(unknown)}")
    config.hook.pytest_deselected(items=[item for item in items if names[item] & listed])
    items[:] = [item for item in items if not names[item] & listed]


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
def homes(tmp_path_factory):
    """Where daemons keep their state. Each makes thousands of files, which memory does faster."""
    parent = MEMORY if has_room(MEMORY) else tmp_path_factory.getbasetemp()
    with tempfile.TemporaryDirectory(prefix="cloche-tests-", dir=parent) as name:
        yield Path(name)


def has_room(directory):
    """A container's is small, and lets no program run."""
    if not directory.exists() or os.statvfs(directory).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(directory).free > HOMES_BYTES


def daemons(homes):
    """Makes daemons for one scope. At its end they stop, and their state goes."""
    made = []

    def create(config="", env=None, start=True):
        made.append(Daemon(Path(tempfile.mkdtemp(dir=homes)), config, env))
        return made[-1].start() if start else made[-1]

    yield create
    for each in made:
        each.stop()
        if each.home.log.exists():
            # This is shown if the test has failed.
            print(each.home.log.read_text()[-SHOWN_LOG_CHARACTERS:])
        shutil.rmtree(each.home.root, ignore_errors=True)


new_daemon = pytest.fixture(daemons, name="new_daemon")
daemons_of_module = pytest.fixture(daemons, name="daemons_of_module", scope="module")
daemons_of_session = pytest.fixture(daemons, name="daemons_of_session", scope="session")


@pytest.fixture(scope="session")
def daemon(daemons_of_session, request):
    """One daemon for the tests that do it no harm."""
    patient = {"script_probe_s": 120, "sealing_s": 120}
    # What waits for a next edit costs a sixth of the tests' time, and few of them make one.
    thrifty = {"parking_delay_s": 3600, "warm_sandboxes": 1}
    limits = patient if request.config.getoption("exhaustive") else patient | thrifty
    return daemons_of_session(start=False).start(patched(**limits))


@pytest.fixture(autouse=True)
def leaves_nothing_running(request):
    """A run that one test left would hold the next one's slot, or settle among its events."""
    shared = request.getfixturevalue("daemon") if "daemon" in request.fixturenames else None
    yield
    if isinstance(shared, Daemon) and shared.process and shared.process.poll() is None:
        shared.end_operations()


@pytest.fixture(scope="session")
def checkouts(tmp_path_factory):
    return tmp_path_factory.mktemp("checkouts")


@pytest.fixture
def installed_repo(checkouts):
    """Like `repo`, with a set of packages that it must leave alone. Each set has one checkout."""

    def create(packages, files):
        root = projects.begin(checkouts / packages, packages)
        projects.change(root, {"tree": files, "commit": True})
        return root

    return create


def pytest_terminal_summary(terminalreporter, config):
    """`--durations` also gives each file's total, since short tests can outweigh a long one."""
    if most := config.getoption("durations"):
        totals_s = Counter()
        for report in itertools.chain(*terminalreporter.stats.values()):
            if isinstance(report, pytest.TestReport):
                totals_s[report.nodeid.partition("::")[0]] += report.duration
        terminalreporter.section(f"slowest {most} files")
        for path, total_s in totals_s.most_common(most):
            terminalreporter.line(f"{total_s:.2f}s {path}")
