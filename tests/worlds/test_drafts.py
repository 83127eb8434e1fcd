"""Many new dependencies, which writer processes put straight into their layer."""

import errno
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from cloche.core.errors import Reason
from cloche.core.limits import LIMITS
from cloche.store import drafts
from cloche.store.store import Damaged
from cloche.worlds import sizes, working_tree
from tests.store.shapes import damage, read_shape
from tests.support import git, write
from tests.worlds.accepting import contents, let_the_clock_tick

MODULES = {f"node_modules/p{n // 4}/lib/{n}.js": f"module {n}" for n in range(20)}
ODD = {
    "node_modules/p0/twin.js": "twin",
    "node_modules/z/twin.js": "twin",
    "node_modules/z/triplet.js": "twin",
    "node_modules/z/\udcff\n": "",
    "node_modules/z/source.js": "source",
    "node_modules/z/run": "#!run",
}


@pytest.fixture(autouse=True)
def small_orders(monkeypatch):
    monkeypatch.setattr(working_tree, "DRAFT_FROM_FILES", 2)
    monkeypatch.setattr(drafts, "LIMITS", LIMITS._replace(order_files=4, waiting_orders=2))


@pytest.fixture
def installed(repo):
    def make(files=MODULES):
        checkout = repo({".gitignore": "node_modules\n", "a.js": "source"})
        write(checkout, files)
        return checkout

    return make


def layers(accept):
    return list((accept.home / "store/directories").glob("dependencies-*"))


def writers():
    return [each for each in psutil.Process().children() if "cloche.store" in str(each.cmdline())]


def assert_runs_on(accept, checkout):
    snapshot = accept(checkout)
    view = accept.store.view(snapshot.source, snapshot.installed)
    assert read_shape(view.layers[1]) == {"node_modules": read_shape(checkout / "node_modules")}
    accept.store.verify(view, contents(snapshot.installed))
    return Path(view.layers[1])


def test_each_file_is_made_once_and_lasts(installed, accept):
    checkout = installed(MODULES | ODD)
    (checkout / "node_modules/z/run").chmod(0o755)
    (checkout / "node_modules/z/link").symlink_to("run")
    let_the_clock_tick()
    tree = accept(checkout).installed
    [layer] = layers(accept)
    assert not writers()
    accept.close()
    accept.open()
    for path in MODULES:
        blob = accept.store.blobs.find(accept.store.tree(tree.digest).entry(path).digest)
        assert os.path.samefile(blob, layer / path)
    assert assert_runs_on(accept, checkout) == layer
    found = [path.lstat() for path in (layer, *layer.rglob("*"))]
    assert len({each.st_ino for each in found}) == len(found)
    assert {each.st_mtime for each in found} == {1e9}
    assert {each.st_mode & 0o777 for each in found} == {0o644, 0o755, 0o777}

    damage(layer / "node_modules/p1/lib/5.js")
    with pytest.raises(Damaged):
        accept.store.verify(
            accept.store.view(accept(checkout).source, accept(checkout).installed), MODULES
        )
    assert assert_runs_on(accept, checkout) != layer


def test_an_equal_or_a_near_install_needs_no_layer(installed, accept):
    accept(installed())
    [layer] = layers(accept)
    accept(installed())
    near = accept(installed(MODULES | {"node_modules/new.js": "new"}))
    assert layers(accept) == [layer]
    [change] = accept.store.view(near.source, near.installed).changes
    assert Path(change.source).read_text() == "new"


def test_files_that_a_crash_left_are_not_trusted(installed, accept):
    for text in MODULES.values():
        (accept.home / "store/blobs" / hashlib.sha256(text.encode()).hexdigest()).write_text("cut")
    checkout = installed()
    assert contents(accept(checkout).installed) == MODULES
    assert_runs_on(accept, checkout)


def test_two_checkouts_store_one_install_at_once(installed, accept):
    checkouts = installed(), installed()
    with ThreadPoolExecutor(2) as threads:
        made = set(threads.map(lambda checkout: assert_runs_on(accept, checkout), checkouts))
    assert made == set(layers(accept))


def test_a_draft_with_a_file_that_is_no_dependency_is_not_used(installed, accept):
    checkout = installed()
    # An ignored directory is entered for its tracked file, but is in no world without it.
    write(checkout, {"out/kept": "", "out/node_modules/stray.js": "stray"})
    git(checkout, "add", "out/kept")
    write(checkout, {".gitignore": "node_modules\nout\n"})
    (checkout / "out/kept").unlink()
    assert [assert_runs_on(accept, checkout)] == layers(accept)


@pytest.mark.parametrize("fault", ["killed", "no room"])
def test_a_writer_that_fails_leaves_nothing_and_the_next_accept_works(
    installed, accept, monkeypatch, fault
):
    checkout = installed()
    failing = {
        "killed": "import os; os.kill(os.getpid(), 9)",
        "no room": "import os\ndef fail(*_): raise OSError(28, '')\nos.write = fail\n"
        + drafts._WRITER,
    }
    with monkeypatch.context() as patch:
        patch.setattr(drafts, "_WRITER", failing[fault])
        if fault == "killed":
            assert "has ended. Run again" in accept.refusal(Reason.WORLD_UNREADABLE, checkout)
        else:
            with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
                accept(checkout)
    assert layers(accept) == writers() == []
    assert_runs_on(accept, checkout)


def test_packed_files_reach_their_layer_through_writers(repo, accept, monkeypatch):
    monkeypatch.setattr(working_tree, "PACK_FROM_FILES", 2)
    files = {path.replace("node_modules", "src"): text for path, text in MODULES.items()}
    snapshot = accept(checkout := repo(files | {"src/twin.js": "module 0"}))
    layer = accept.store.view(snapshot.source, snapshot.installed).layers[0]
    assert read_shape(layer) == {"src": read_shape(checkout / "src")}
    assert not os.path.samefile(f"{layer}/src/twin.js", f"{layer}/src/p0/lib/0.js")


@pytest.mark.parametrize("early_files", [3, 100])
def test_too_large_an_install_is_copied_only_up_to_a_bound(
    installed, accept, monkeypatch, early_files
):
    monkeypatch.setattr(working_tree, "EARLY_FILES", early_files)
    monkeypatch.setattr(sizes, "LIMITS", LIMITS._replace(world_files=len(MODULES) - 1))
    accept.refusal(Reason.WORLD_TOO_LARGE, installed())
    assert bool(list((accept.home / "store/blobs").iterdir())) == (early_files == 100)
    assert layers(accept) == writers() == []
