import os

import pytest

from tests.support import TOOLS
from tests.worlds.accepting import Acceptor


@pytest.fixture
def accept(tmp_path):
    acceptor = Acceptor(tmp_path / "home")
    yield acceptor
    acceptor.close()


@pytest.fixture
def new_git(monkeypatch):
    """A Git that has reftable, and Git LFS."""
    assert (TOOLS / "git/bin/git-lfs").exists()
    monkeypatch.setenv("PATH", f"{TOOLS / 'git/bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(params=["system", "new"])
def each_git(request):
    if request.param == "new":
        request.getfixturevalue("new_git")
