"""Real directories made of stored files: the layers of worlds, and the roots of sandboxes."""

import functools
import json
import os
import shutil
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cloche.store.blobs import Blobs, fsync
from cloche.store.drafts import Draft
from cloche.store.index import Index
from cloche.store.nodes import Entry, Mode
from cloche.store.stamps import disk_bytes
from cloche.store.writing import FIXED_TIMES_NS, Owner, folders_of

Contents = Iterable[tuple[str, Entry]]


# This is what a folder takes on most file systems, for the estimate between collections.
_FOLDER_BYTES = 4096


@dataclass
class Directory:
    """One real directory, under the key of what it holds."""

    key: str
    path: str
    entries: int
    # This was the store's count of losses when all of it was last found sound.
    checked_at: int | None = None

    @functools.cached_property
    def own_bytes(self) -> int:
        """The room that it takes beside the blobs that it links to: its folders and its copies."""
        size_bytes = 0
        with suppress(OSError):  # It was deleted.
            size_bytes += disk_bytes(os.lstat(self.path))
            for entry in _below(self.path):
                status = entry.stat(follow_symlinks=False)
                if status.st_nlink <= 1 or entry.is_dir(follow_symlinks=False):
                    size_bytes += disk_bytes(status)
        return size_bytes


class Directories:
    """Thread-safe. A directory never changes: a bad one is retired, and its name is not used again.

    Sandboxes may still be running on a retired directory, so it stays while anything holds it.
    """

    def __init__(self, parent: Path, index: Index, blobs: Blobs, owner: Owner) -> None:
        self._parent = parent
        self._index = index
        self._blobs = blobs
        self._owner = owner
        self._lock = threading.Lock()
        self._build_locks: dict[str, threading.Lock] = {}
        self._retired: list[Directory] = []
        self._holders = weakref.WeakValueDictionary[tuple[int, str], object]()
        self.added_bytes = 0
        found = {path.name: path for path in parent.iterdir()}
        stored = []
        for key, row in index.rows("directories"):
            with suppress(ValueError, TypeError, KeyError):  # The row is damaged, or outdated.
                same_key, name, entries = json.loads(row)
                if same_key == key:
                    stored.append(Directory(key, str(found.pop(name)), +entries))
        stored.sort(key=lambda directory: os.lstat(directory.path).st_ctime_ns)
        # The least recently used comes first.
        self._known = {directory.key: directory for directory in stored}
        for path in found.values():
            shutil.rmtree(path, ignore_errors=True)

    def recent(self) -> list[Directory]:
        with self._lock:
            return list(reversed(self._known.values()))

    def retired(self) -> list[Directory]:
        with self._lock:
            return list(self._retired)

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

    def delete(self, path: str) -> None:
        for parent, _, names in os.walk(path):
            for name in names:
                with suppress(FileNotFoundError):
                    self._blobs.unlink_copy(f"{parent}/{name}")
        shutil.rmtree(path, ignore_errors=True)

    def sound(self, key: str, contents: Callable[[], Contents], always: bool) -> Directory | None:
        """The directory for `key`, checked in full at first use, after a loss, or `always`."""
        self._index.sweep.use(key)
        with self._lock:
            directory = self._known.pop(key, None)
            if directory is None:
                return None
            self._known[key] = directory
        losses = self._index.losses
        is_due = always or directory.checked_at != losses
        if not os.path.isdir(directory.path) or (
            is_due and not all(self.holds(directory, path, entry) for path, entry in contents())
        ):
            self.retire(directory)
            return None
        directory.checked_at = losses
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

    @contextmanager
    def draft(self, role: str) -> Iterator[Draft]:
        """It is deleted afterwards, unless `build` has made a directory of it."""
        path = str(self._parent / f"{role}-{uuid.uuid4().hex}")
        os.mkdir(path)
        try:
            with closing(Draft(path, self._blobs, self._owner)) as draft:
                yield draft
        finally:
            if all(each.path != path for each in (*self.recent(), *self.retired())):
                self.delete(path)

    def build(
        self,
        key: str,
        contents: Contents,
        prepare: Callable[[Path], None] | None = None,
        share: bool = False,
        draft: Draft | None = None,
    ) -> Directory:
        """Makes the directory for `key`, unless another thread has. Parents come first.

        With `share`, equal files are one inode, which suits only a directory that is read-only.
        It goes on from a finished `draft`, unless that has a file too many.
        """
        with self._build_locks.setdefault(key, threading.Lock()), ExitStack() as stack:
            if existing := self._known.get(key):
                return existing
            self._index.sweep.want(key)
            entries = dict(contents)
            if not (draft and draft.files.items() <= entries.items()):
                draft = stack.enter_context(self.draft(key.partition("-")[0]))
            directory = Directory(key, draft.path, len(entries), self._index.losses)
            self._unpack(draft, entries)
            self._fill(draft, entries, prepare, share)
            row = [key, os.path.basename(draft.path), directory.entries]
            self._index.put("directories", key, json.dumps(row).encode())
            self._blobs.sync()
            with self._lock:
                self._known[key] = directory
            self._build_locks.pop(key, None)
            return directory

    def _unpack(self, draft: Draft, entries: dict[str, Entry]) -> None:
        files = [
            (path, digest, mode is Mode.EXECUTABLE)
            for path, (mode, digest, _) in entries.items()
            if path not in draft.files and mode in (Mode.FILE, Mode.EXECUTABLE)
        ]
        for content in self._blobs.only_packed(files):
            draft.add(content)
        draft.finish()

    def _fill(
        self,
        draft: Draft,
        entries: dict[str, Entry],
        prepare: Callable[[Path], None] | None,
        share: bool,
    ) -> None:
        folders, drafted = [draft.path], folders_of(draft.files)
        # Two paths with one inode would break `fs.cp` between them.
        linked = {entry.digest for entry in draft.files.values()}
        for path, entry in entries.items():
            if path in draft.files:
                continue
            target = f"{draft.path}/{path}"
            if entry.mode is Mode.DIRECTORY:
                if path not in drafted:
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
            prepare(Path(draft.path))
            for made in _below(draft.path):
                if made.path.removeprefix(f"{draft.path}/") not in entries:
                    self._settle(made.path)
                    # No digest covers it, so no later check would find it cut short by a crash.
                    if made.is_file(follow_symlinks=False):
                        fsync(made.path)
        self.added_bytes += len(folders) * _FOLDER_BYTES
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
