import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from cloche.core.limits import Limits
from cloche.store.store import Damaged
from cloche.worlds import checkouts, working_tree
from tests.store.shapes import damage
from tests.support import git, wait_until, write
from tests.worlds.accepting import Acceptor, commit, contents, let_the_clock_tick

FILES = {"a.js": "aaaa", "lib/b.js": "bbbb", ".gitignore": "*.log\nnode_modules\n"}
NAMES = ["a", "b", "c", "x.log", "dist", "node_modules", ".env"]
PATTERNS = ["*.log", "dist/", "a", "!a", "/b/c", "*", "!*/", "node_modules"]
EDITS = int(os.environ.get("CLOCHE_TEST_EDITS", "60"))


@pytest.fixture
def work(monkeypatch):
    """The paths whose content is read, and "git" for each process."""
    done, read_file, popen = [], working_tree.read_file, subprocess.Popen

    def read(blobs, root, path, *rest):
        done.append(path)
        return read_file(blobs, root, path, *rest)

    monkeypatch.setattr(working_tree, "read_file", read)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: done.append("git") or popen(*a, **k))
    return done


def rewrite_in_place(path, byte):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(bytes([byte]) * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_snapshot_costs_only_what_changed(repo, accept, work):
    checkout = repo(FILES | {"node_modules/m/index.js": "m", "out.log": ""})
    write(checkout, {"untracked.js": ""})
    let_the_clock_tick()
    first = accept(checkout)
    work.clear()
    assert accept(checkout) == first
    assert work == []
    write(checkout, {"untracked.js": "edited", "lib/temporary": "saved", "out.log": "more"})
    os.rename(checkout / "lib/temporary", checkout / "lib/b.js")
    assert accept(checkout).source.read("lib/b.js") == b"saved"
    assert sorted(work) == ["lib/b.js", "untracked.js"]


@pytest.mark.parametrize("killed", [False, True])
def test_a_new_daemon_reads_only_what_changed(repo, accept, work, monkeypatch, killed):
    monkeypatch.setattr(checkouts, "SAVE_SOON_FILES", 3 if killed else 100)
    monkeypatch.setattr(checkouts, "SAVE_DELAY_S", 3600)
    checkout = repo(FILES | {"node_modules/m/index.js": "m"})
    let_the_clock_tick()
    accept(checkout)
    if killed:
        wait_until(
            lambda: not any(each.tree.unsaved_files for each in accept.checkouts._held.values())
        )
    else:
        accept.checkouts.close()
    rewrite_in_place(checkout / "a.js", ord("z"))
    work.clear()
    with contextlib.closing(Acceptor(accept.home)) as restarted:
        assert restarted(checkout).source.read("a.js") == b"zzzz"
    assert set(work) == {"git", "a.js"}


def test_lost_events_cause_a_full_scan(repo, accept):
    checkout = repo(FILES)
    accept(checkout)
    # The lock keeps the listening thread from emptying the queue.
    with accept.checkouts._watcher._lock:
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2):
            os.utime(checkout / "a.js")
            os.utime(checkout / ".gitignore")
        write(checkout, {"lib/b.js": "after the overflow"})
    assert accept(checkout).source.read("lib/b.js") == b"after the overflow"


def test_a_replaced_root_is_seen(repo, accept, tmp_path):
    checkout = repo(FILES)
    accept(checkout)
    checkout.rename(tmp_path / "old")
    repo({"lib/b.js": "other"}).rename(checkout)
    assert contents(accept.matches_head(checkout).source) == {"lib/b.js": "other"}


def test_changes_inside_git_are_seen(repo, accept, tmp_path):
    checkout = repo(FILES)
    write(checkout, {"x": ""})

    def has_x():
        let_the_clock_tick()
        return bool(accept(checkout).source.entry("x"))

    assert has_x()
    git(checkout, "config", "core.excludesFile", tmp_path / "rules")
    assert has_x()
    write(tmp_path, {"rules": "x"})
    assert not has_x()
    write(checkout, {".git/info/exclude": "!x"})
    assert has_x()
    git(
        checkout,
        "update-ref",
        "refs/heads/main",
        git(checkout, "commit-tree", "-mx", "HEAD^{tree}"),
    )
    assert accept(checkout).world.base_commit == git(checkout, "rev-parse", "HEAD")


@pytest.mark.parametrize("rev", ["", "HEAD"])
def test_accepting_an_unchanged_checkout_again_repairs_the_store(repo, accept, rev):
    checkout = repo(FILES)
    let_the_clock_tick()
    source = accept(checkout, rev).source
    for path in FILES:
        damage(accept.store.blobs.find(source.entry(path).digest))
    with pytest.raises(Damaged):
        source.read("lib/b.js")
    assert contents(accept(checkout, rev).source) == FILES


def test_packed_files_last_and_a_damaged_pack_is_stored_again(repo, accept, work, monkeypatch):
    monkeypatch.setattr(working_tree, "PACK_FROM_FILES", 2)
    checkout = repo(FILES)
    (checkout / "lib/b.js").chmod(0o755)
    let_the_clock_tick()
    accept(checkout)
    [pack] = (accept.home / "store/blobs").iterdir()
    accept.close()
    accept.open()
    work.clear()
    snapshot = accept(checkout)
    assert set(work) == {"git"}
    damage(pack)
    with pytest.raises(Damaged):
        accept.store.view(snapshot.source, snapshot.installed)
    assert accept(checkout) == snapshot
    layer = accept.store.view(snapshot.source, snapshot.installed).layers[0]
    assert {path: Path(layer, path).read_text() for path in FILES} == FILES
    assert os.access(f"{layer}/lib/b.js", os.X_OK)


def test_the_first_file_in_an_empty_index_is_seen(repo, accept):
    checkout = repo({".env": ""}, commit=False)
    let_the_clock_tick()
    assert not accept(checkout).source.entry(".env")
    git(checkout, "add", ".env")
    assert accept(checkout).source.entry(".env")


def test_rules_in_node_modules_reach_a_submodules_stray_files(repo, accept):
    checkout = repo({})
    write(checkout, {"node_modules/sub/x": ""})
    git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},node_modules/sub")
    let_the_clock_tick()
    assert accept(checkout).source.entry("node_modules/sub/x")
    write(checkout, {"node_modules/.gitignore": "x"})
    assert not accept(checkout).source.entry("node_modules/sub/x")


def test_a_collection_costs_no_scan_of_a_checkout_that_it_keeps(repo, accept, monkeypatch):
    checkout = repo(FILES)
    let_the_clock_tick()
    first = accept(checkout)
    accept.store.keep([first.source.digest])
    accept.store.put_bytes(b"garbage")
    accept.store.collect(2**30)
    with monkeypatch.context() as patch:
        patch.setattr(working_tree, "_list", None)
        assert accept(checkout) == first
    accept.store.collect(0)
    assert contents(accept(checkout).source) == FILES


def watches():
    found = (path for path in Path("/proc/self/fd").iterdir() if "inotify" in str(path.resolve()))
    return sum(Path("/proc/self/fdinfo", path.name).read_text().count("wd:") for path in found)


def test_few_checkouts_keep_their_watches(repo, accept, monkeypatch):
    monkeypatch.setattr(checkouts, "LIMITS", Limits(held_checkouts=2))
    before = watches()
    for _ in range(4):
        accept(repo(FILES))
    assert watches() == before + 2 * (len(FILES) + 2)


@pytest.mark.parametrize(("idle_s", "scanned"), [(3600, False), (0, True)])
def test_large_checkouts_take_turns_with_no_scan(repo, accept, work, monkeypatch, idle_s, scanned):
    monkeypatch.setattr(checkouts, "LIMITS", Limits(idle_files=1, checkout_idle_s=idle_s))
    first, second = repo(FILES), repo(FILES)
    let_the_clock_tick()
    accept(first)
    accept(second)
    work.clear()
    accept(first)
    assert bool(work) == scanned


def test_an_idle_checkout_gives_up_its_watches_and_stays_true(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(checkouts, "LIMITS", Limits(watch_idle_s=0))
    first, second = repo(FILES), repo(FILES)
    let_the_clock_tick()
    with contextlib.closing(Acceptor(tmp_path / "home", watches=8)) as accept:
        for checkout in (first, second, second):
            accept(checkout)
        held = [each.tree.top.files["a.js"] for each in accept.checkouts._held.values()]
        assert [file.watch is not None for file in held] == [False, True]
        os.link(first / "a.js", tmp_path / "outside")
        rewrite_in_place(tmp_path / "outside", ord("z"))
        assert accept(first).source.read("a.js") == b"zzzz"


def edit_at_random(checkout, outside, chance):
    def anywhere():
        return checkout.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))

    def create(path, text):
        write(checkout, {path: text})

    def rules():
        return "\n".join(chance.sample(PATTERNS, chance.randint(0, 2)))

    def nest():
        git(directory, "init")
        commit(directory)

    existing = sorted(path for path in checkout.rglob("*") if ".git" not in path.parts)
    files = [path for path in existing if path.is_file() and not path.is_symlink()]
    folders = [path for path in existing if path.is_dir() and not path.is_symlink()]
    some, file = chance.choice(existing or [anywhere()]), chance.choice(files or [anywhere()])
    directory = chance.choice([checkout, *folders])
    edits = [
        *[lambda: create(anywhere(), str(chance.random()))] * 6,
        *[lambda: rewrite_in_place(file, chance.randint(97, 122))] * 3,
        lambda: some.unlink(),
        lambda: shutil.rmtree(some),
        lambda: some.rename(anywhere()),
        lambda: some.rename(outside / str(chance.random())),
        lambda: chance.choice(sorted(outside.iterdir()) or [some]).rename(anywhere()),
        lambda: file.chmod(chance.choice([0o644, 0o755])),
        lambda: anywhere().symlink_to(chance.choice(["absent", checkout / "absent"])),
        lambda: os.link(file, anywhere()),
        lambda: create(directory / ".gitignore", rules()),
        lambda: create(".git/info/exclude", rules()),
        lambda: git(directory, "add", "--force", "."),
        lambda: git(checkout, "rm", "-rf", "--cached", some),
        lambda: git(checkout, "reset", "--hard"),
        lambda: commit(directory),
        lambda: chance.random() < 0.3 and nest(),
        let_the_clock_tick,
    ]
    # Many edits do not apply, such as a file below a file.
    with contextlib.suppress(OSError, AssertionError):
        chance.choice(edits)()


def listed_by_git(checkout):
    """None when there are submodules, which `ls-files` does not enter."""
    if any(checkout.glob("*/**/.git")) or "160000 " in git(checkout, "ls-files", "--stage"):
        return None
    excluded = "--exclude-standard", "--exclude=.env", "--exclude=node_modules"
    paths = map(checkout.joinpath, git(checkout, "ls-files", "-co", *excluded).splitlines())
    return {
        str(path.relative_to(checkout)) for path in paths if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("watches", [None, 8, 0])
def test_random_edits_give_what_a_first_look_gives(repo, tmp_path, watches):
    checkout, chance = repo(FILES), random.Random(f"{watches} {EDITS}")
    (tmp_path / "outside").mkdir()
    with contextlib.closing(Acceptor(tmp_path / "home", watches)) as accept:
        for step in range(EDITS):
            for _ in range(chance.randint(1, 3)):
                edit_at_random(checkout, tmp_path / "outside", chance)
            include = ["."] if step % 40 > 35 else []
            incremental = accept(checkout, include=include)
            with contextlib.closing(Acceptor(tmp_path / "fresh", 0)) as fresh:
                expected = fresh(checkout, include=include)
                assert contents(incremental.source) == contents(expected.source), step
                assert incremental == expected, step
            shutil.rmtree(tmp_path / "fresh")
            if not include and (listed := listed_by_git(checkout)) is not None:
                assert contents(incremental.source).keys() == listed, step
            if step % 50 == 49:
                accept.close()
                accept.open()
