"""A comparison that had included paths, as an earlier release stored it, still opens."""

import shutil
from pathlib import Path

import pytest

from cloche.cli.verify import verify_ledger
from cloche.core.home import Home
from tests.ledger.build import CALLER


@pytest.fixture
def home(tmp_path):
    return Home(shutil.copytree(Path(__file__).with_name("included"), tmp_path / "home"))


def test_it_verifies(home):
    assert verify_ledger(home) == 0


def test_it_answers_as_it_did(ledger):
    assert ledger.request(CALLER, "included").settled.result.base.included == ["dist"]
