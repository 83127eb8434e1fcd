"""Real directories made of stored files: the layers of worlds, and the roots of sandboxes."""

import json
import os
import shutil
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cloche.store.blobs import FIXED_TIMES_NS, Blobs, fsync
from cloche.store.index import Index
from cloche.store.nodes import Entry, Mode

Contents = Iterable[tuple[str, Entry]]


@dataclass
class Directory:
    key: str
    path: str
    entries: int
    # The store's count of evictions when all of it was last found sound.
    checked_at: int | None = None


class Directories:
    """Thread-safe. A directory never changes: a bad one is retired, and its name is not used again.

    Sandboxes may still be running on a retired directory, so it stays while anything holds it.
    """

    def __init__(
        self, parent: Path, index: Index, blobs: Blobs, owner: tuple[int, int] | None
    ) -> None:
        self._parent = parent
        self._index = index
        self._blobs = blobs
        self._owner = owner
        self._lock = threading.Lock()
        self._build_locks: dict[str, threading.Lock] = {}
        self._retired: list[Directory] = []
        self._holders = weakref.WeakValueDictionary[tuple[int, str], object]()
        self.added_entries = 0
        parent.mkdir(exist_ok=True)
        found = {path.name: path for path in parent.iterdir()}
        records = [json.loads(row) for row in index.values("directories")]
        records = [record for record in records if record[1] in found]
        records.sort(key=lambda record: found[record[1]].stat().st_ctime_ns)
        # The least recently used comes first.
        self._known = {
            key: Directory(key, str(found.pop(name)), entries) for key, name, entries in records
        }
        for path in found.values():
            shutil.rmtree(path, ignore_errors=True)

    def recent(self) -> list[Directory]:
        with self._lock:
            return list(reversed(self._known.values()))

    def hold(self, holder: object, path: str) -> None:
        with self._lock:
            self._holders[id(holder), path] = holder

    def in_use(self) -> list[Directory]:
        with self._lock:
            held = {path for _, path in self._holders}
            return [each for each in (*self._known.values(), *self._retired) if each.path in held]

    def take_unused(self, keys: Iterable[str]) -> list[Directory]:
        """For a collection: retires these, and gives up the retired that nothing holds."""
        in_use = self.in_use()
        with self._lock:
            self._retired += [self._known.pop(key) for key in keys if key in self._known]
            unused = [each for each in self._retired if each not in in_use]
            self._retired = [each for each in self._retired if each in in_use]
        return unused

    def delete(self, directory: Directory) -> None:
        for parent, _, names in os.walk(directory.path):
            for name in names:
                self._blobs.unlink_copy(f"{parent}/{name}")
        shutil.rmtree(directory.path, ignore_errors=True)

    def sound(self, key: str, contents: Callable[[], Contents], always: bool) -> Directory | None:
        """The directory for `key`, checked in full at first use, after an eviction, or `always`."""
        with self._lock:
            directory = self._known.pop(key, None)
            if directory is None:
                return None
            self._known[key] = directory
        evictions = self._index.evictions
        if always or directory.checked_at != evictions:
            if not all(self.holds(directory, path, entry) for path, entry in contents()):
                self.retire(directory)
                return None
            directory.checked_at = evictions
        return directory

    def holds(self, directory: Directory, path: str, entry: Entry) -> bool:
        copy = f"{directory.path}/{path}"
        if entry.mode is Mode.DIRECTORY:
            return os.path.isdir(copy)
        if entry.mode is Mode.LINK:
            target = os.fsdecode(self._blobs.read(entry.digest, path))
            return os.path.islink(copy) and os.readlink(copy) == target
        return self._blobs.holds(copy, entry.digest, entry.mode is Mode.EXECUTABLE)

    def retire(self, directory: Directory) -> None:
        with self._lock:
            if self._known.get(directory.key) is directory:
                self._retired.append(self._known.pop(directory.key))
                self._index.evict("directories", directory.key)

    def build(
        self,
        key: str,
        contents: Contents,
        prepare: Callable[[Path], None] | None = None,
        share: bool = False,
    ) -> Directory:
        """Makes the directory for `key`, unless another thread has. Parents come first.

        With `share`, equal files are one inode, which suits only a directory that is read-only.
        """
        with self._build_locks.setdefault(key, threading.Lock()):
            if existing := self._known.get(key):
                return existing
            name = f"{key[:21]}-{uuid.uuid4().hex[:12]}"
            directory = Directory(key, str(self._parent / name), 0, self._index.evictions)
            try:
                self._fill(directory, contents, prepare, share)
                self._index.put(
                    "directories", key, json.dumps([key, name, directory.entries]).encode()
                )
                self._blobs.sync()
            except BaseException:
                shutil.rmtree(directory.path, ignore_errors=True)
                raise
            with self._lock:
                self._known[key] = directory
                self.added_entries += directory.entries
            self._build_locks.pop(key, None)
            return directory

    def _fill(
        self,
        directory: Directory,
        contents: Contents,
        prepare: Callable[[Path], None] | None,
        share: bool,
    ) -> None:
        os.mkdir(directory.path)
        folders = [directory.path]
        # Two paths with one inode would break `fs.cp` between them.
        linked: set[str] = set()
        placed: set[str] = set()
        for path, entry in contents:
            directory.entries += 1
            placed.add(target := f"{directory.path}/{path}")
            if entry.mode is Mode.DIRECTORY:
                os.mkdir(target)
                folders.append(target)
            elif entry.mode is Mode.LINK:
                os.symlink(os.fsdecode(self._blobs.read(entry.digest, path)), target)
                self._settle(target)
            else:
                executable = entry.mode is Mode.EXECUTABLE
                self._blobs.place(
                    entry.digest, executable, target, path, share or entry.digest not in linked
                )
                linked.add(entry.digest)
        if prepare:
            prepare(Path(directory.path))
            for made in _below(directory.path):
                if made.path not in placed:
                    self._settle(made.path)
                    # No digest covers it, so no later check would find it cut short by a crash.
                    if made.is_file(follow_symlinks=False):
                        fsync(made.path)
        for folder in folders:
            os.chmod(folder, 0o755)
            self._settle(folder)

    def _settle(self, path: str) -> None:
        if sys.platform != "win32" and self._owner:
            os.lchown(path, *self._owner)
        os.utime(path, ns=FIXED_TIMES_NS, follow_symlinks=os.name != "posix")


def _below(directory: str) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(directory)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path)
