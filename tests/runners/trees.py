"""Trees and calls for the tests of `Runner.read`."""

import shlex

import pytest

from cloche.runners.runner import Call
from cloche.store.cache import Cache
from cloche.store.store import Store
from tests.store.shapes import put_shape


@pytest.fixture(scope="module")
def tree_of(tmp_path_factory):
    """Makes a tree from paths and contents. A content that starts with "-> " is a link."""
    directory = tmp_path_factory.mktemp("store")
    cache = Cache(directory / "cache")
    store = Store(directory / "store", cache, None)

    def make(files):
        shape = {}
        for path, content in files.items():
            *parents, name = path.split("/")
            place = shape
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = content
        return put_shape(store, shape)

    yield make
    cache.close()


def call_of(command, tree, version=(24, 16), directory="", **variables):
    program, *arguments = shlex.split(command)
    return Call(program, (), tuple(arguments), directory, variables, tree, version)
