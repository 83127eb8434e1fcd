import asyncio
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloche.store.blobs import Blobs
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Missing, Store
from tests.support import wait_until

SIZE = 1_000_000


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", Cache(tmp_path / "cache"), None)


def tree_of(store, **digests):
    digests = digests or {"data": store.put_bytes(os.urandom(SIZE))}
    return store.tree(store.nodes.put({n: Entry(Mode.FILE, d, SIZE) for n, d in digests.items()}))


def test_the_least_recently_used_goes_first(store):
    first, second, third = trees = [tree_of(store) for _ in range(3)]
    for tree in (*trees, first):
        store.keep([tree.digest])
    _, size_bytes = store.collect(int(2.5 * SIZE))
    assert size_bytes == store.size_bytes() <= 2.5 * SIZE
    assert len(first.read("data")) == len(third.read("data")) == SIZE
    with pytest.raises(Missing):
        store.tree(second.digest)


def test_only_what_nothing_names_goes_while_there_is_room(store, tmp_path):
    kept, stray = tree_of(store), store.put_bytes(b"stray")
    store.keep([kept.digest])
    store.sync()
    store.close()
    store = Store(tmp_path / "store", Cache(tmp_path / "cache"), None)
    store.collect(10 * SIZE)
    assert store.tree(kept.digest).read("data")
    assert not store.blobs.has(stray)
    evictions = store.evictions
    store.collect(10 * SIZE)
    assert store.evictions == evictions


def test_a_layer_stays_while_its_view_lives(store):
    view = store.view(tree_of(store), store.tree(EMPTY))
    layer = view.layers[0]
    store.collect(0)
    store.verify(view, ["data"])
    del view
    assert store.collect(0)[1] < SIZE
    assert not os.path.exists(layer)


def test_a_promise_and_a_need_outrank_the_budget(store):
    promised, needed = tree_of(store), tree_of(store)
    store.keep([promised.digest], safe_s=600)
    store.collect(0, lambda: [f"tree-{needed.digest}"])
    assert promised.read("data") != needed.read("data")


def test_a_pinned_tree_stays_until_its_task_next_awaits(store):
    tree = tree_of(store)

    async def work():
        async with store.pinned() as pins:
            pins.add([tree.digest])
        store.collect(0)
        assert tree.read("data")
        await asyncio.sleep(0)

    asyncio.run(work())
    store.collect(0)
    with pytest.raises(Missing):
        store.tree(tree.digest)


def test_a_pack_stays_for_one_of_its_contents(store, tmp_path):
    contents = {store.put_bytes(data): data for data in (b"one", b"two")}
    store.collect(0)
    store.blobs.put_pack(contents)
    tree = tree_of(store, data=next(iter(contents)))
    store.collect(0, lambda: [f"tree-{tree.digest}"])
    assert tree.read("data") == b"one"
    store.collect(0)
    assert not any(map(store.blobs.has, contents))


def test_old_rows_of_the_cache_expire(tmp_path, monkeypatch):
    cache = Cache(tmp_path / "cache")
    for space in ("reuse", "other"):
        cache.put(space, {"old": b"1"})
    later_s = time.time() + 200
    monkeypatch.setattr(time, "time", lambda: later_s)
    cache.put("reuse", {"new": b"1"})
    cache.expire(100, "reuse")
    assert not cache.get("reuse", "old")
    assert cache.get("reuse", "new") == cache.get("other", "old") == b"1"


def du(directory):
    return int(subprocess.check_output(["du", "-sB1", directory]).split()[0])


def test_the_budget_counts_copies_folders_and_the_cache(tmp_path):
    cache = Cache(tmp_path / "cache")
    store = Store(tmp_path / "store", cache, None)
    same = store.put_bytes(os.urandom(SIZE))
    for number in range(6):
        cache.put("space", {f"{number} {key}": os.urandom(SIZE // 4) for key in range(8)})
        own = store.put_bytes(b"%d" % number)
        children = {f"{number} {name}": Entry(Mode.FILE, same, SIZE) for name in range(4)}
        folder = Entry(Mode.DIRECTORY, tree_of(store, data=own).digest, 0)
        children |= {f"folder {number} {name}": folder for name in range(100)}
        store.view(store.tree(store.nodes.put(children)), store.tree(EMPTY))
    assert store.size_bytes() == pytest.approx(du(tmp_path), rel=0.01)
    before, after = store.collect(12 * SIZE)
    assert before > 30 * SIZE
    assert 4 * SIZE < after == pytest.approx(du(tmp_path), rel=0.01)
    assert after <= 12 * SIZE
    assert (cache.get("space", "0 0"), len(cache.get("space", "5 7"))) == (None, SIZE // 4)


def test_work_goes_on_while_a_collection_waits_and_keeps_what_it_touches(store):
    early, late, unused = trees = [tree_of(store) for _ in range(3)]
    blob = store.put_bytes(b"blob")
    store.keep(tree.digest for tree in trees)
    with ThreadPoolExecutor(1) as thread:
        with store.gate.passed():
            evictions, collection = store.evictions, thread.submit(store.collect, 0)
            wait_until(lambda: store.evictions != evictions)

            async def later_work():
                async with store.gate.entered():
                    store.tree(late.digest)
                    assert store.blobs.has(blob)

            asyncio.run(later_work())
            assert not collection.done()
            store.keep([early.digest])
        collection.result()
    assert early.read("data") != late.read("data") != store.read(blob)
    with pytest.raises(Missing):
        store.tree(unused.digest)


def test_what_is_being_removed_is_absent_until_it_is_stored_again(store, monkeypatch):
    data, paused, unlink = os.urandom(SIZE), threading.Barrier(2), Blobs.unlink_condemned
    tree = tree_of(store, data=(digest := store.put_bytes(data)))
    layer = store.view(tree, store.tree(EMPTY)).layers[0]
    monkeypatch.setattr(
        Blobs, "unlink_condemned", lambda *all: (paused.wait(60), paused.wait(60), unlink(*all))
    )
    with ThreadPoolExecutor(1) as thread:
        collection = thread.submit(store.collect, 0)
        paused.wait(60)
        seen = store.blobs.has(digest), store.nodes.find(tree.digest)
        view = store.view(tree_of(store, data=store.put_bytes(data)), store.tree(EMPTY))
        paused.wait(60)
        collection.result()
    assert seen == (False, None)
    assert store.tree(tree.digest).read("data") == data
    assert not os.path.exists(layer)
    store.verify(view, ["data"])


def test_asking_for_an_evicted_tree_casts_no_doubt_on_the_rest(store):
    tree = tree_of(store)
    store.collect(0)
    evictions = store.evictions
    with pytest.raises(Missing):
        store.tree(tree.digest)
    assert store.evictions == evictions
