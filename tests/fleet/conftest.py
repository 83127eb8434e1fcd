import tempfile
from pathlib import Path

import pytest

from tests.fleet.hosts import Fleet


@pytest.fixture(scope="package")
def hub(homes):
    with tempfile.TemporaryDirectory(dir=homes) as name:
        fleet = Fleet(Path(name))
        yield fleet
        fleet.close()


@pytest.fixture
def fleet(hub):
    """Each test brings its own workers."""
    yield hub
    hub.stop_workers()
