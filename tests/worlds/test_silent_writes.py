"""Writes that make no event in their directory, and may leave a file's times alone."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys

import pytest

from cloche.worlds import working_tree, writers
from tests.support import PROJECT, make_repo, wait_until, write
from tests.worlds.accepting import Acceptor, let_the_clock_tick

PATHS = ["data", "node_modules/m/data"]
# Every file, only the directories, and nothing.
WATCHES = [None, 2, 0]

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p


@contextlib.contextmanager
def mapped(path):
    """Unlike Python's own map, this keeps no descriptor open. It reads before it writes."""
    with open(path, "r+b") as file:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = libc.mmap(None, 4, access, mmap.MAP_SHARED, file.fileno(), 0)
    ctypes.string_at(address, 4)
    try:
        yield lambda data: (ctypes.memmove(address, data, 4), let_the_clock_tick())
    finally:
        libc.munmap(ctypes.c_void_p(address), 4)


class Scene:
    def __init__(self, directory, home, path, watches):
        self.checkout = make_repo(directory, {".gitignore": "node_modules", "data": "good"})
        write(self.checkout, {path: "good"})
        self.path, self.file = path, self.checkout / path
        self.accept = Acceptor(home, watches)
        let_the_clock_tick()

    def seen(self):
        snapshot = self.accept(self.checkout)
        return snapshot.source.over(snapshot.installed).read(self.path)

    def close(self):
        self.accept.close()


def a_map_that_stays_open(scene):
    assert scene.seen() == b"good"
    with mapped(scene.file) as put:
        # A reader that comes and goes must not hide the writer.
        scene.file.read_bytes()
        assert scene.seen() == b"good"
        for data in (b"1111", b"2222"):
            put(data)
            assert scene.seen() == data
        put(b"last")
    assert scene.seen() == b"last"


def a_map_from_before_the_first_look(scene):
    with mapped(scene.file) as put:
        for data in (b"1111", b"2222"):
            put(data)
            assert scene.seen() == data
        scene.accept.close()
        put(b"last")
    scene.accept.open()
    assert scene.seen() == b"last"


def a_map_from_between_two_daemons(scene):
    assert scene.seen() == b"good"
    scene.accept.close()
    with mapped(scene.file) as put:
        scene.accept.open()
        assert scene.seen() == b"good"
        put(b"1111")
        assert scene.seen() == b"1111"


def a_link_that_is_made_later(scene):
    assert scene.seen() == b"good"
    os.link(scene.file, link := scene.checkout.with_suffix(".link"))
    link.write_bytes(b"1111")
    link.unlink()
    assert scene.seen() == b"1111"
    let_the_clock_tick()
    os.link(scene.file, link)
    assert scene.seen() == b"1111"
    with mapped(link) as put:
        put(b"2222")
        assert scene.seen() == b"2222"


WRITES = [
    a_map_that_stays_open,
    a_map_from_before_the_first_look,
    a_map_from_between_two_daemons,
    a_link_that_is_made_later,
]


def try_all(directory, path, watches):
    for each in WRITES:
        place = directory / f"{each.__name__}-{watches}-{len(path)}"
        with contextlib.closing(Scene(place / "repo", place / "home", path, watches)) as scene:
            each(scene)


@pytest.mark.parametrize("watches", WATCHES)
@pytest.mark.parametrize("path", PATHS)
def test_a_silent_write_is_seen(tmp_path, path, watches):
    try_all(tmp_path, path, watches)


def test_a_silent_write_is_seen_where_the_kernel_names_no_writers(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "ask_kernel", lambda _: writers.Writers.UNKNOWN)
    try_all(tmp_path, PATHS[1], None)


@pytest.mark.parametrize(
    "mount", ["-t tmpfs none", "-t overlay none -o lowerdir=lower,upperdir=upper,workdir=work"]
)
def test_a_silent_write_is_seen_in_memory_and_on_an_overlay(tmp_path, mount):
    for name in ("lower", "upper", "work", "mounted"):
        (tmp_path / name).mkdir()
    script = (
        "from pathlib import Path; from tests.worlds.test_silent_writes import *\n"
        "for working_tree.FEW_FILES, watches in (8, None), (0, 100), (0, 2):\n"
        "    try_all(Path('mounted').absolute(), PATHS[1], watches)"
    )
    command = ["sh", "-c", f'mount {mount} mounted && exec "$0" -c "$1"', sys.executable, script]
    env = os.environ | {"PYTHONPATH": str(PROJECT)}
    subprocess.run(["unshare", "-rm", *command], cwd=tmp_path, env=env, check=True)


def test_writes_are_seen_when_other_programs_have_used_up_the_users_watches(tmp_path):
    # A user namespace has limits of its own. The budget stays large, so the kernel refuses.
    script = (
        "from pathlib import Path; from tests.worlds.test_silent_writes import *\n"
        "for name, left in ('watches', 0), ('watches', 2), ('watches', 4), ('instances', 0):\n"
        "    Path(f'/proc/sys/user/max_inotify_{name}').write_text(str(left))\n"
        "    try_all(Path(f'{name}{left}').absolute(), PATHS[1], 1000)"
    )
    env = os.environ | {"PYTHONPATH": str(PROJECT)}
    command = ["unshare", "--map-root-user", sys.executable, "-c", script]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)


def test_a_search_of_the_checkout_leaves_the_next_accept_nothing_to_do(repo, accept, monkeypatch):
    checkout = repo({f"{number}.js": "" for number in range(100)})
    let_the_clock_tick()
    first = accept(checkout)
    asked = []
    monkeypatch.setattr(working_tree, "read_file", None)
    monkeypatch.setattr(
        "cloche.worlds.watcher.ask_kernel", lambda file: asked.append(1) or writers.ask_kernel(file)
    )
    for path in checkout.glob("*.js"):
        path.read_bytes()
    wait_until(lambda: len(asked) == 100)
    assert accept(checkout) == first
    assert len(asked) == 100
