import shutil

import pytest

from cloche.core.home import Home
from tests.ledger.build import open_ledger


@pytest.fixture
def home(request, tmp_path):
    """It is empty, or a copy of the directory that the test's module names as `STORED`."""
    if stored := getattr(request.module, "STORED", None):
        shutil.copytree(request.path.with_name(stored), tmp_path / "home")
    return Home(tmp_path / "home")


@pytest.fixture
def ledger(home):
    opened = open_ledger(home)
    yield opened
    opened.close()
