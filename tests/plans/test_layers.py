"""A layer carries its writes to another world."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.plans import layers
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Store

PATHS = [f"{a}{b}{name}" for a in ("", "a/", "b/") for b in ("", "c/") for name in "xy"]
CONTENTS = st.sampled_from([b"1", b"2", b"3"])
EDITS = st.dictionaries(st.sampled_from(PATHS), CONTENTS | st.none())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    with (
        closing(Cache(directory / "cache")) as cache,
        closing(Store(directory, cache, None)) as made,
    ):
        yield made


def stored(store, files):
    """Every directory is there, as a step that removes one has read it."""

    def directory(prefix):
        names = {
            path.removeprefix(prefix).partition("/")[0] for path in PATHS if path.startswith(prefix)
        }
        children = {
            name: Entry(Mode.DIRECTORY, directory(f"{prefix}{name}/"), 0)
            for name in names - {*"xy"}
        }
        for name in "xy":
            if data := files.get(prefix + name):
                children[name] = Entry(Mode.FILE, store.put_bytes(data), len(data))
        return store.nodes.put(children)

    return directory(""), EMPTY, EMPTY


@given(st.dictionaries(st.sampled_from(PATHS), CONTENTS), EDITS, EDITS)
def test_the_writes_win_and_every_other_path_is_the_new_worlds(store, base, written, edited):
    written = {path: data for path, data in written.items() if data != base.get(path)}
    layer, world = stored(store, base | written), stored(store, base | edited)
    expected = stored(store, base | edited | written)
    assert layers.moved(store, layer, stored(store, base), world) == expected
