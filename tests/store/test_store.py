import contextlib
import hashlib
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from cloche.store.cache import Cache
from cloche.store.index import Index
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.stamps import FINE_TICK_NS, SECOND_NS, trusted_stamp
from cloche.store.store import Damaged, Missing
from tests.store.shapes import damage


def prepare(root):
    (root / "etc").mkdir()
    (root / "etc/hosts").write_text("localhost")


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "program"
    path.write_bytes(os.urandom(3_000_000))
    time.sleep(2 * FINE_TICK_NS / SECOND_NS)
    return path


def test_an_unchanged_program_is_read_once_ever(open_store, program, hashed, monkeypatch):
    store = open_store()
    files = {"opt/bin/node": store.put_file(program), "empty": store.put_bytes(b"")}
    root = store.root(files, prepare).path
    assert files["opt/bin/node"] == hashlib.sha256(program.read_bytes()).hexdigest()
    assert (root / "opt/bin/node").read_bytes() == program.read_bytes()
    assert os.access(root / "empty", os.X_OK)
    assert (root / "etc/hosts").read_text() == "localhost"
    store = open_store()
    monkeypatch.delattr(os, "read")
    assert store.put_file(program) == files["opt/bin/node"]
    assert store.root(files, None).path == root
    assert hashed == []


def test_a_program_that_changed_with_its_mtime_kept_is_read_again(store, program):
    before = store.put_file(program)
    damage(program)
    assert store.put_file(program) != before


def test_a_damaged_root_is_refused_until_its_file_is_put_again(store, program):
    files = {"bin/node": store.put_file(program)}
    other = files | {"more": store.put_bytes(b"more")}
    store.root(other, prepare)
    damage(store.root(files, prepare).path / "bin/node")
    with pytest.raises(Damaged) as caught:
        store.root(files, prepare)
    assert caught.value.path == "bin/node"
    with pytest.raises(Missing):
        store.root(files, prepare)
    store.put_file(program)
    for each in (files, other):
        assert (store.root(each, prepare).path / "bin/node").read_bytes() == program.read_bytes()


def test_a_blob_that_a_crash_cut_short_is_not_trusted(open_store):
    store = open_store()
    digest = store.put_bytes(b"content")
    os.truncate(store.blobs.find(digest), 2)
    store = open_store()
    with pytest.raises(Missing):
        store.read(digest)
    assert store.read(store.put_bytes(b"content")) == b"content"


def test_reading_a_damaged_blob_evicts_it(store):
    digest = store.put_bytes(b"content")
    damage(store.blobs.find(digest))
    with pytest.raises(Damaged):
        store.read(digest)
    assert store.read(store.put_bytes(b"content")) == b"content"


def test_what_threads_put_and_sync_survives(open_store):
    store = open_store()

    def work(number):
        digest = store.put_bytes(b"%d" % (number % 70))
        store.sync()
        return digest, store.root({"file": digest}, prepare).path

    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(work, range(140)))
    store = open_store()
    for number, (digest, root) in enumerate(done):
        assert store.read(digest) == (root / "file").read_bytes() == b"%d" % (number % 70)


def test_thousands_of_rows_are_committed_and_found_at_once(tmp_path):
    index, rows = Index(tmp_path / "index"), {str(n): b"%d" % n for n in range(2500)}
    index.put_all("packed", rows)
    index.commit(index.pending())
    index = Index(tmp_path / "index")
    index.put("packed", "7", b"newer")
    assert index.get_all("packed", ["absent", *rows]) == rows | {"7": b"newer"}


def test_a_corrupt_index_starts_empty(open_store, tmp_path):
    open_store().close()
    (tmp_path / "store/index.sqlite").write_bytes(b"junk" * 2000)
    store = open_store()
    assert store.read(store.put_bytes(b"content")) == b"content"


@pytest.mark.parametrize(
    ("fraction_ns", "age_s", "trusted"),
    [(1, 0.005, False), (1, 0.05, True), (0, 1.5, False), (0, 2.5, True), (1, -60, False)],
)
def test_a_stamp_is_trusted_only_after_its_clock_has_ticked(fraction_ns, age_s, trusted):
    ctime_ns = 100 * SECOND_NS + fraction_ns
    fields = dict.fromkeys(("st_dev", "st_ino", "st_size", "st_mode"), 1)
    status = SimpleNamespace(**fields, st_mtime_ns=-1, st_ctime_ns=ctime_ns)
    assert bool(trusted_stamp(status, ctime_ns + int(age_s * SECOND_NS))) == trusted


def test_the_cache_keeps_spaces_apart_across_restarts(tmp_path):
    cache = Cache(tmp_path / "cache")
    cache.put("one", {"\udcff\0a": b"1", "gone": b"2"}, durable=True)
    cache.delete("one", ["gone"])
    cache.close()
    cache = Cache(tmp_path / "cache")
    assert cache.get("one", "\udcff\0a") == b"1"
    asked = ("one", "\udcff\0"), ("one", "\udcff\0b"), ("one", "gone"), ("two", "")
    assert [cache.has_any(*each) for each in asked] == [True, False, False, False]
    assert cache.get("two", "\udcff\0a") is cache.get("one", "gone") is None


@pytest.mark.parametrize("sound_bytes", [0, 4096])
def test_a_corrupt_cache_starts_empty(tmp_path, sound_bytes):
    path = tmp_path / "cache"
    cache = Cache(path)
    cache.put("space", {"key": b"old"})
    cache.close()
    path.write_bytes(path.read_bytes()[:sound_bytes].ljust(path.stat().st_size, b"x"))
    cache = Cache(path)
    assert cache.get("space", "key") is None
    cache.put("space", {"key": b"new"})
    assert cache.get("space", "key") == b"new"


@pytest.mark.parametrize(
    "change", ["value = x'00' || substr(value, 2)", "value = 7", "value = 'text'", "key = x'62'"]
)
def test_a_damaged_row_of_the_cache_is_absent(tmp_path, change):
    cache = Cache(tmp_path / "cache")
    cache.put("space", {"a": b"value", "sound": b"value"})
    with contextlib.closing(sqlite3.connect(tmp_path / "cache")) as database, database:
        database.execute(f"UPDATE facts SET {change} WHERE key = x'61'")
    assert [cache.get("space", key) for key in ("a", "b", "sound")] == [None, None, b"value"]


@pytest.mark.parametrize("table", ["blobs", "nodes", "directories", "proofs", "uses", "packed"])
@pytest.mark.parametrize("change", ["UPDATE {} SET value = x'ff'", "DROP TABLE {}"])
def test_damaged_rows_of_the_index_are_made_again(open_store, tmp_path, table, change):
    def use(store):
        digest = hashlib.sha256(b"content").hexdigest()
        store.blobs.put_pack({digest: b"content"})
        tree = store.tree(store.nodes.put({"file": Entry(Mode.FILE, digest, 7)}))
        store.verify(store.view(tree, store.tree(EMPTY)), ["file"])
        store.sync()
        store.close()

    use(open_store())
    with contextlib.closing(sqlite3.connect(tmp_path / "store/index.sqlite")) as database, database:
        database.execute(change.format(table))
    store = open_store()
    store.collect(2**30)
    use(store)
