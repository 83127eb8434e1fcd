import errno
import os
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.store.nodes import EMPTY, Mode
from cloche.store.store import Damaged, Missing
from tests.store.shapes import SHAPES, overlay, put_shape


def flat(tree):
    return {path: None if entry.mode is Mode.DIRECTORY else entry for path, entry in tree.entries()}


@given(SHAPES)
def test_a_tree_is_the_same_after_a_restart(open_store, shape):
    store = open_store()
    tree = put_shape(store, shape)
    store.sync()
    assert list(open_store().tree(tree.digest).entries()) == list(tree.entries())
    assert put_shape(store, dict(reversed(shape.items()))) == tree


@given(SHAPES, SHAPES)
def test_a_diff_holds_exactly_what_differs_with_parents_first(store, one, other):
    one, other = put_shape(store, one), put_shape(store, other)
    left, right = flat(one), flat(other)
    differences = list(one.diff(other))
    paths = [path for path, _, _ in differences]
    assert sorted(paths) == sorted({path for path, _ in left.items() ^ right.items()})
    for position, (path, mine, theirs) in enumerate(differences):
        assert (mine, theirs) == (one.entry(path), other.entry(path))
        assert path.rpartition("/")[0] not in paths[position:]


@given(SHAPES, SHAPES)
def test_over_merges_as_an_overlay_does(store, upper, lower):
    merged = put_shape(store, upper).over(put_shape(store, lower))
    assert flat(merged) == flat(put_shape(store, overlay(upper, lower)))


@given(SHAPES, st.lists(st.sampled_from(["a", "b", "c", "..", "."]), min_size=1, max_size=4))
def test_resolve_agrees_with_the_kernel(store, shape, names):
    tree, path = put_shape(store, shape), "/".join(names)
    view = store.view(tree, store.tree(EMPTY))
    if view.changes:
        return
    layer, resolved = view.layers[0], tree.resolve(path)
    try:
        real = os.path.relpath(os.path.realpath(f"{layer}/{path}", strict=True), layer)
    except OSError as error:
        if error.errno == errno.ELOOP:
            assert resolved is None
        return
    assert resolved == (None if real.startswith("..") else "" if real == "." else real)


def test_resolve_stops_at_loops_and_at_the_edge(store):
    tree = put_shape(store, {"loop": "-> loop", "out": "-> ../x", "d": {"up": "-> .."}})
    assert [tree.resolve(path) for path in ("loop", "out", "/d", "d/up/..")] == [None] * 4
    assert tree.resolve("d/up/d/new") == "d/new"


def test_a_damaged_node_is_evicted(open_store, tmp_path):
    store = open_store()
    digest = put_shape(store, {"a": "one"}).digest
    store.sync()
    with sqlite3.connect(tmp_path / "store/index.sqlite") as database:
        database.execute("UPDATE nodes SET value = x'00'")
    store = open_store()
    with pytest.raises(Damaged):
        store.tree(digest)
    with pytest.raises(Missing):
        store.tree(digest)
