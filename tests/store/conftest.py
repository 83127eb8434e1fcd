import hashlib

import pytest

from cloche.store.cache import Cache
from cloche.store.store import Store


@pytest.fixture
def open_store(tmp_path):
    """Each call is a new daemon on the same directory."""
    return lambda owner=None: Store(tmp_path / "store", Cache(tmp_path / "cache.sqlite"), owner)


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def hashed(monkeypatch):
    """The files that are hashed to be verified."""
    files, file_digest = [], hashlib.file_digest

    def spy(file, name):
        files.append(file.name)
        return file_digest(file, name)

    monkeypatch.setattr(hashlib, "file_digest", spy)
    return files
