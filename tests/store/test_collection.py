import asyncio
import os
import time

import pytest

from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Missing, Store

SIZE = 100_000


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
    _, size_bytes = store.collect(int(2.5 * SIZE), ())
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
    store.collect(10 * SIZE, ())
    assert store.tree(kept.digest).read("data")
    assert not store.blobs.has(stray)
    evictions = store.evictions
    store.collect(10 * SIZE, ())
    assert store.evictions == evictions


def test_a_layer_stays_while_its_view_lives(store):
    view = store.view(tree_of(store), store.tree(EMPTY))
    layer = view.layers[0]
    store.collect(0, ())
    store.verify(view, ["data"])
    del view
    assert store.collect(0, ())[1] == 0
    assert not os.path.exists(layer)


def test_a_promise_and_a_need_outrank_the_budget(store):
    promised, needed = tree_of(store), tree_of(store)
    store.keep([promised.digest], safe_s=600)
    store.collect(0, [f"tree-{needed.digest}"])
    assert promised.read("data") != needed.read("data")


def test_a_pinned_tree_stays_until_its_task_next_awaits(store):
    tree = tree_of(store)

    async def work():
        async with store.pinned() as pins:
            pins.add([tree.digest])
        store.collect(0, ())
        assert tree.read("data")
        await asyncio.sleep(0)

    asyncio.run(work())
    store.collect(0, ())
    with pytest.raises(Missing):
        store.tree(tree.digest)


def test_a_pack_stays_for_one_of_its_contents(store, tmp_path):
    contents = {store.put_bytes(data): data for data in (b"one", b"two")}
    store.collect(0, ())
    store.blobs.put_pack(contents)
    tree = tree_of(store, data=next(iter(contents)))
    store.collect(0, [f"tree-{tree.digest}"])
    assert tree.read("data") == b"one"
    store.collect(0, ())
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
