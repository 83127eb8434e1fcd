import pytest

from tests.fleet.hosts import Fleet


@pytest.fixture(scope="package")
def hub(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    yield fleet
    fleet.close()


@pytest.fixture
def fleet(hub):
    """Each test brings its own workers."""
    yield hub
    hub.stop_workers()
