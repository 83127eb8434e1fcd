"""Mark and sweep: keeps what is needed, then what was used last, as far as a budget goes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cloche.store.blobs import Blobs, disk_bytes
from cloche.store.directories import Directories, Directory
from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index
from cloche.store.nodes import Mode, Nodes
from cloche.store.uses import Uses

# A directory's files are links to blobs. This stands for its names and folders.
ENTRY_BYTES = 512


@dataclass
class _Marks:
    names: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    blobs: set[str] = field(default_factory=set)
    size_bytes: int = 0


class Collector:
    """Takes stock when it is made, and serves one collection."""

    def __init__(
        self, index: Index, blobs: Blobs, nodes: Nodes, directories: Directories, uses: Uses
    ) -> None:
        self._index = index
        self._blobs = blobs
        self._nodes = nodes
        self._directories = directories
        self._uses = uses
        self._known = {each.key: each for each in directories.recent()}
        self._node_bytes = index.sizes("nodes")
        self._blob_bytes: dict[str, int] = {}
        self._by_inode: dict[int, str] = {}
        for digest, status in blobs.files():
            self._blob_bytes[digest] = self._blob_bytes.get(digest, 0) + disk_bytes(status)
            self._by_inode[status.st_ino] = digest
        self._kept = _Marks()

    @property
    def size_bytes(self) -> int:
        entries = sum(each.entries for each in self._known.values())
        stored = sum(self._blob_bytes.values()) + sum(self._node_bytes.values())
        return stored + entries * ENTRY_BYTES

    def mark(self, budget_bytes: int, needed: Iterable[str]) -> int:
        """With the gate closed, as are the sweeps. Returns the size of what stays."""
        in_use = [directory.key for directory in self._directories.in_use()]
        for name in (*needed, *in_use, *self._uses.promised()):
            self._keep(self._reach(name))
        for name in self._uses.newest_first():
            marks = self._reach(name)
            if marks.size_bytes and self._kept.size_bytes + marks.size_bytes > budget_bytes:
                break
            self._keep(marks)
        return self._kept.size_bytes

    def sweep_files(self) -> list[Directory]:
        """Needs no free space. Returns the directories that are left to delete."""
        self._blobs.unlink(self._blob_bytes.keys() - self._kept.blobs)
        return self._directories.take_unused(self._known.keys() - self._kept.names)

    def sweep_index(self) -> None:
        kept = self._kept
        self._nodes.remove(self._node_bytes.keys() - kept.nodes)
        self._blobs.forget(self._blob_bytes.keys() - kept.blobs)
        self._index.remove("directories", self._known.keys() - kept.names)
        self._uses.forget(set(self._uses.newest_first()) - kept.names)

    def _keep(self, marks: _Marks) -> None:
        self._kept.names |= marks.names
        self._kept.nodes |= marks.nodes
        self._kept.blobs |= marks.blobs
        self._kept.size_bytes += marks.size_bytes

    def _reach(self, name: str) -> _Marks:
        """What keeping `name` adds to what is kept already."""
        marks = _Marks({name})
        if name in self._kept.names:
            return marks
        kind, _, digest = name.partition("-")
        directory = self._known.get(name)
        found: Iterable[str]
        if kind == "blob":
            found = [digest]
        elif kind == "root":
            found = self._linked(directory) if directory else ()
        else:
            found = self._below(digest, marks)
        for blob in found:
            for each in (blob, self._blobs.pack_of(blob)):
                if each and each not in self._kept.blobs and each not in marks.blobs:
                    marks.blobs.add(each)
                    marks.size_bytes += self._blob_bytes.get(each, 0)
        marks.size_bytes += directory.entries * ENTRY_BYTES if directory else 0
        return marks

    def _below(self, top: str, marks: _Marks) -> Iterator[str]:
        stack = [top]
        while stack:
            if (digest := stack.pop()) in self._kept.nodes or digest in marks.nodes:
                continue
            marks.nodes.add(digest)
            marks.size_bytes += self._node_bytes.get(digest, 0)
            with suppress(Damaged, Missing):
                for entry in self._nodes.get(digest).values():
                    if entry.mode is Mode.DIRECTORY:
                        stack.append(entry.digest)
                    elif entry.digest not in self._kept.blobs:
                        yield entry.digest

    def _linked(self, root: Directory) -> Iterator[str]:
        for parent, _, names in os.walk(root.path):
            for name in names:
                if digest := self._by_inode.get(os.lstat(f"{parent}/{name}").st_ino):
                    yield digest
