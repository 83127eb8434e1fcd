"""Tells edits from logs among a checkout's changes. It stores nothing, and asks no daemon."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cloche.core.errors import Refusal
from cloche.core.limits import LIMITS
from cloche.v1.service_pb2 import DispatchRequest
from cloche.worlds import layout
from cloche.worlds.dependencies import LOCKFILES, NODE_MODULES, TOOL_CACHES
from cloche.worlds.git import Git
from cloche.worlds.siblings import Siblings

# A path's stamp is its inode, mode, size and time of change.
Stamps = dict[str, tuple[object, ...]]

# After a scan, it rests this many times as long. Installed packages are many, and seldom change.
SOURCE_REST = 5
PACKAGES_REST = 20
# What is added to the end of one of these is an edit, however often that happens.
CODE = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx", ".vue", ".svelte")
SEAM_BYTES = 64
PATIENCE_FACTOR = 4


@dataclass
class _Changing:
    """A file that has changed during this watch."""

    # Its size and last bytes show whether the next change only adds to it.
    size_bytes: int = 0
    seam: bytes = b""
    changed_s: float = 0
    # It starts a run once it has been quiet for this long.
    patience_s: float = 0


class Changes:
    """Decides when changes call for a run."""

    def __init__(self) -> None:
        # A file with one of these near its end receives this command's own output.
        self.printed: list[bytes] = []
        self._outputs: set[str] = set()
        self._files: dict[str, _Changing] = {}
        self._untested: set[str] = set()

    def due(self, changed: Iterable[str], now_s: float) -> bool:
        """Takes the paths that changed since the last call. True counts them all as tested."""
        before = len(self._untested)
        for path in {*changed} - self._outputs:
            self._note(path, now_s)
        # A burst of writes, such as a change of branch, is one edit.
        if len(self._untested) > before:
            return False
        files = [self._files[path] for path in self._untested]
        due = [file for file in files if now_s - file.changed_s > file.patience_s]
        for file in due:
            file.patience_s *= PATIENCE_FACTOR
        if due:
            self._untested.clear()
        return bool(due)

    def _note(self, path: str, now_s: float) -> None:
        file = self._files.setdefault(path, _Changing())
        size_bytes, tail = 0, b""
        grew = False
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as opened:
                    opened.seek(file.size_bytes - len(file.seam))
                    same_start = opened.read(len(file.seam)) == file.seam
                    opened.seek(max(opened.seek(0, os.SEEK_END) - LIMITS.watch_tail_bytes, 0))
                    tail = opened.read(LIMITS.watch_tail_bytes)
                    size_bytes = opened.tell()
                grew = bool(file.seam) and same_start and size_bytes >= file.size_bytes
        is_code = path.endswith(CODE)
        if not is_code and any(mark in tail for mark in self.printed):
            self._outputs.add(path)
            self._untested.discard(path)
            return
        is_log = grew and not is_code
        file.patience_s = max(file.patience_s, LIMITS.watch_quiet_s) if is_log else 0
        file.size_bytes, file.seam, file.changed_s = size_bytes, tail[-SEAM_BYTES:], now_s
        self._untested.add(path)


class _Scanner:
    """Compares stamps with those of its last scan, and takes a bounded share of one core."""

    def __init__(self, scan: Callable[[], Stamps], rest: int) -> None:
        self._scan = scan
        self._rest = rest
        self._next_s = 0.0
        self.stamps: Stamps = {}
        self.changed()

    def is_rested(self) -> bool:
        return time.monotonic() >= self._next_s

    def changed(self) -> set[str]:
        started_s = time.monotonic()
        before = self.stamps
        # Git fails for a moment while a repository is moved or repaired.
        with suppress(Refusal):
            self.stamps = self._scan()
        self._next_s = time.monotonic() + self._rest * (time.monotonic() - started_s)
        return {path for path, _ in before.items() ^ self.stamps.items()}


class Checkout:
    """The files that a request's world is made of."""

    def __init__(self, request: DispatchRequest) -> None:
        self._root, place = layout.locate(request.workspace)
        self._rev = request.rev
        self._excludes = [
            f"--exclude={rule}"
            for rule in request.global_ignore.splitlines()
            if rule.strip() and not rule.startswith("#")
        ]
        # These directories, from the root, have a package.json.
        self._places: set[str] = set()
        self._lenders: set[str] = set()
        self._included = {
            os.path.normpath(os.path.join(self._root, place, path)) for path in request.include
        }
        self._source = _Scanner(self._scan_source, SOURCE_REST)
        self._installed = _Scanner(self._scan_installed, PACKAGES_REST)

    def include(self, paths: Iterable[str]) -> None:
        """Adds ignored paths, from the root, that the daemon remembered."""
        new = {os.path.join(self._root, path) for path in paths} - self._included
        self._included |= new
        self._source.stamps |= _stamps(_walk(new))

    def follow(self, lenders: Iterable[str]) -> None:
        """Watches the installs of these checkouts too, in place of those that it followed."""
        before, self._lenders = self._lenders, set(lenders)
        for path in _walk(self._installs(before - self._lenders, LOCKFILES)):
            self._installed.stamps.pop(path, None)
        self._installed.stamps |= _stamps(_walk(self._installs(self._lenders - before, LOCKFILES)))

    def follow_siblings(self) -> None:
        """An install in any other checkout of the repo may end a refusal."""
        if git_directory := layout.git_directory_of(self._root):
            self.follow(Siblings(self._root, git_directory))

    def changed(self) -> set[str]:
        """Waits for the next scan, and returns the paths that differ from the last one."""
        time.sleep(LIMITS.watch_poll_s)
        while not self._source.is_rested():
            time.sleep(LIMITS.watch_poll_s)
        changed = self._source.changed()
        return changed | self._installed.changed() if self._installed.is_rested() else changed

    def _scan_installed(self) -> Stamps:
        tops = *self._installs([self._root]), *self._installs(self._lenders, LOCKFILES)
        return _stamps(_walk(tops))

    def _installs(self, roots: Iterable[str], beside: Iterable[str] = ()) -> list[str]:
        paths = itertools.product(roots, self._places, (NODE_MODULES, *beside))
        return [os.path.normpath(os.path.join(*path)) for path in paths]

    def _scan_source(self) -> Stamps:
        git_directory = layout.git_directory_of(self._root)
        paths = list(self._listed(self._root)) if git_directory else []
        manifests = (path for path in paths if os.path.basename(path) == "package.json")
        self._places = {".", *(os.path.relpath(os.path.dirname(m), self._root) for m in manifests)}
        included = _stamps(_walk(self._included))
        if not self._rev:
            return _stamps(paths) | included
        naming = "rev-parse", "--verify", "--quiet", "--end-of-options", self._rev
        commit = Git(git_directory or self._root).run(*naming, absent_code=1)
        return included | {self._root: (commit,)}

    def _listed(self, root: str) -> Iterator[str]:
        """Tracked files, and others that are not ignored, with those of nested checkouts."""
        if not (git_directory := layout.git_directory_of(root)):
            return
        listing = Git(git_directory, root).run(
            *("ls-files", "-z", "--cached", "--others", "--exclude-standard"),
            *(f"--exclude={NODE_MODULES}", *self._excludes),
        )
        for name in filter(None, os.fsdecode(listing).split("\0")):
            path = os.path.join(root, name)
            if os.path.isdir(path) and not os.path.islink(path):
                yield from self._listed(path.rstrip("/"))
            else:
                yield path


def _walk(tops: Iterable[str]) -> Iterator[str]:
    for top in tops:
        if not os.path.isdir(top):
            yield top
        for directory, inner, names in os.walk(top):
            if os.path.basename(directory) == NODE_MODULES:
                inner[:] = set(inner) - TOOL_CACHES
            paths = (os.path.join(directory, name) for name in inner)
            yield from filter(os.path.islink, paths)
            yield from (os.path.join(directory, name) for name in names)


def _stamps(paths: Iterable[str]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            stamps[path] = status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns
    return stamps
