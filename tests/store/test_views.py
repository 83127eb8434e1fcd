import errno
import os
from pathlib import Path

import pytest
from hypothesis import given

from cloche.core.limits import LIMITS
from cloche.store.nodes import EMPTY
from cloche.store.store import Damaged
from tests.store.shapes import SHAPES, damage, overlay, put_shape, read_shape

BULK = {f"f{number}": f"text {number}" for number in range(200)}


def seen_in_sandbox(view):
    shape = {}
    for layer in view.layers:
        shape = overlay(shape, read_shape(layer))
    for change in view.changes:
        *parents, name = change.path.split("/")
        directory = shape
        for parent in parents:
            directory = directory[parent]
        directory.pop(name, None)
        if change.kind == "directory":
            directory[name] = {}
        elif change.kind == "link":
            directory[name] = f"-> {change.source}"
        elif change.kind != "remove":
            directory[name] = Path(change.source).read_text()
            assert (change.kind == "executable") == directory[name].startswith("#!")
    return shape


def view_of(store, world, dependencies=None):
    return store.view(put_shape(store, world), put_shape(store, dependencies or {}))


@given(SHAPES, SHAPES)
def test_layers_and_changes_give_the_merged_tree(store, world, dependencies):
    world, dependencies = world | {"src": BULK}, dependencies | {"node_modules": BULK}
    view = view_of(store, world, dependencies)
    assert seen_in_sandbox(view) == overlay(world, dependencies)
    store.verify(view, [path for path, _ in view.tree.entries()])


def test_a_near_world_shares_its_layer_and_a_far_one_does_not(open_store):
    first = view_of(open_store(), BULK)
    store = open_store()
    near = view_of(store, BULK | {"f1": "edited"})
    assert (near.layers, [change.path for change in near.changes]) == (first.layers, ["f1"])
    far = view_of(store, BULK | {f"new{number}": "" for number in range(LIMITS.view_changes + 1)})
    assert far.layers != first.layers
    assert not far.changes


def test_a_layer_has_fixed_times_modes_and_owner_and_no_shared_inode(open_store):
    owner = (12345, 12346) if os.getuid() == 0 else (os.getuid(), os.getgid())
    mask = os.umask(0o077)
    try:
        shape = {"a": "same", "d": {"b": "same", "run": "#!x", "link": "-> b"}}
        layer = Path(view_of(open_store(owner), shape).layers[0])
    finally:
        os.umask(mask)
    found = {path.name: path.lstat() for path in (layer, *layer.rglob("*"))}
    assert {(each.st_uid, each.st_gid, each.st_mtime) for each in found.values()} == {(*owner, 1e9)}
    modes = [found[name].st_mode & 0o777 for name in ("a", "b", "run", "d")]
    assert modes == [0o644, 0o644, 0o755, 0o755]
    assert found["a"].st_ino != found["b"].st_ino


def test_a_blob_at_the_link_limit_is_copied(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMLINK, "Too many links")

    monkeypatch.setattr(os, "link", refuse)
    assert seen_in_sandbox(view_of(store, {"a": "one"})) == {"a": "one"}


def test_linking_a_blob_again_makes_nothing_be_hashed(open_store, hashed):
    store = open_store()
    first = view_of(store, BULK)
    second = view_of(store, {"moved": BULK})
    store.verify(first, BULK)
    store.verify(second, [f"moved/{name}" for name in BULK])
    assert view_of(open_store(), BULK) == first
    assert hashed == []


@pytest.mark.parametrize("path", ["f1", "twin", "node_modules/m"])
def test_damage_is_refused_once_and_storing_again_repairs_it(store, path):
    world, dependencies = BULK | {"twin": "text 1"}, {"node_modules": {"m": "module"}}
    view = view_of(store, world, dependencies)
    store.verify(view, [path])
    damage(f"{view.layers['/' in path]}/{path}")
    store.verify(view, ["f2", "absent"])
    with pytest.raises(Damaged) as caught:
        store.verify(view, [path])
    assert caught.value.path == path
    assert seen_in_sandbox(view_of(store, world, dependencies)) == world | dependencies
    assert Path(view.layers[0], "f2").exists()


def test_other_layers_with_the_damaged_copy_are_not_used_again(store):
    one, other = view_of(store, {"a": "shared"}), view_of(store, {"b": "shared"})
    damage(f"{one.layers[0]}/a")
    with pytest.raises(Damaged):
        store.verify(one, ["a"])
    again = view_of(store, {"b": "shared"})
    assert again.layers != other.layers
    assert seen_in_sandbox(again) == {"b": "shared"}


def test_a_damaged_change_is_refused(store):
    view_of(store, BULK)
    view = view_of(store, BULK | {"f1": "edited"})
    damage(view.changes[0].source)
    with pytest.raises(Damaged):
        store.verify(view, ["f1"])


def test_a_layer_of_an_earlier_daemon_is_checked_in_full(open_store):
    layer = view_of(open_store(), BULK).layers[0]
    os.unlink(f"{layer}/f7")
    store = open_store()
    assert seen_in_sandbox(store.view(put_shape(store, BULK), store.tree(EMPTY))) == BULK
    open_store()
    assert not os.path.exists(layer)
