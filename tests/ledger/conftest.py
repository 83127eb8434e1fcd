import pytest

from cloche.core.home import Home
from tests.ledger.build import open_ledger


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def ledger(home):
    opened = open_ledger(home)
    yield opened
    opened.close()
