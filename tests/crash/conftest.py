import pytest

from tests.crash.crashing import Crashing


@pytest.fixture(scope="session")
def survivor(homes):
    """One state directory for all crashes, so each test also reopens what the others left."""
    daemon = Crashing(homes / "survivor", "slots = 2")
    yield daemon
    daemon.stop()
    if daemon.home.ledger.exists():
        done = daemon.cli("verify")
        assert done.returncode == 0, done.stdout


@pytest.fixture
def serving(survivor):
    running = survivor.process and survivor.process.poll() is None
    return survivor if running else survivor.start()
