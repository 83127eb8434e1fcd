"""Thousands of host files as one manifest, and a root that is made of it."""

import os

import pytest

from cloche.store.host_trees import HostFiles
from cloche.store.store import Damaged
from tests.support import write


@pytest.fixture
def gather(tmp_path):
    write(host := tmp_path / "host", {f"tool{number}": f"{number}" for number in range(50)})

    def gather():
        gather.calls += 1
        found = HostFiles()
        found.watch(str(host))
        for path in host.iterdir():
            found.files[f"bin/{path.name}"] = found.files[f"usr/bin/{path.name}"] = str(path)
        found.link("opt/alias", "bin/tool1")
        return found

    gather.calls, gather.host = 0, host
    return gather


def root_of(store, digest):
    return store.root({"node": store.put_bytes(b"node")}, lambda _: None, [digest])


def test_a_dispatch_looks_at_no_file_of_the_tree(store, gather, monkeypatch):
    root = root_of(store, store.host_trees.put("key", gather))
    looked = []
    for name in ("stat", "lstat"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, real=real: (looked.append(path), real(path))[1])
    assert root_of(store, store.host_trees.put("key", gather)).path == root.path
    monkeypatch.undo()
    assert {str(gather.host), f"{root.path}/node"} <= set(looked)
    assert [path for path in looked if os.path.basename(path).startswith("tool")] == []


def test_the_digest_needs_no_store_and_equal_files_share_an_inode(store, gather):
    digest = store.host_trees.put("key", gather)
    assert digest == gather().manifest()
    root = root_of(store, digest).path
    assert (root / "opt/alias").samefile(root / "usr/bin/tool1")


def test_a_file_that_an_installer_replaced_is_seen_at_once(store, gather):
    store.host_trees.put("key", gather)
    write(gather.host, {"new": "upgraded"})
    (gather.host / "new").replace(gather.host / "tool1")
    assert store.tree(store.host_trees.put("key", gather)).read("bin/tool1") == b"upgraded"


def test_a_restart_reads_nothing_unless_a_file_has_changed(open_store, gather):
    store = open_store()
    digest = store.host_trees.put("key", gather)
    store.sync()
    assert (open_store().host_trees.put("key", gather), gather.calls) == (digest, 1)
    write(gather.host, {"tool1": "edited in place"})
    assert open_store().host_trees.put("key", gather) != digest


def test_a_tree_in_use_is_kept_and_an_evicted_one_is_stored_again(store, gather):
    digest = store.host_trees.put("key", gather)
    root_of(store, digest)
    store.collect(1 << 30, list)
    assert (store.host_trees.put("key", gather), gather.calls) == (digest, 1)
    store.collect(0, list)
    assert (store.host_trees.put("key", gather), gather.calls) == (digest, 2)
    assert (root_of(store, digest).path / "opt/alias").read_text() == "1"


def test_damage_is_found_where_a_run_read_and_at_first_use(open_store, gather):
    store = open_store()
    root = root_of(store, digest := store.host_trees.put("key", gather))
    (root.path / "bin/tool1").write_text("damaged")
    store.roots.verify(root, ["bin/tool2", "bin/absent"])
    with pytest.raises(Damaged):
        store.roots.verify(root, ["opt/alias"])
    root = root_of(store, store.host_trees.put("key", gather))
    assert (root.path / "bin/tool1").read_text() == "1"
    (root.path / "bin/tool2").write_text("damaged")
    with pytest.raises(Damaged):
        root_of(open_store(), digest)
