"""Mark and sweep: keeps what is needed, then what was used last, as far as a budget goes."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from cloche.store.blobs import Blobs
from cloche.store.directories import Directories, Directory
from cloche.store.errors import Damaged
from cloche.store.gate import Gate
from cloche.store.index import Index
from cloche.store.nodes import Mode, Nodes
from cloche.store.stamps import disk_bytes
from cloche.store.uses import Uses


class Collector:
    """Takes stock when it is made, and serves one collection. Names are those of `sweep.py`."""

    def __init__(
        self, index: Index, blobs: Blobs, nodes: Nodes, directories: Directories, uses: Uses
    ) -> None:
        self._index = index
        self._blobs = blobs
        self._nodes = nodes
        self._directories = directories
        self._uses = uses
        self._known = {each.key: each for each in directories.recent()}
        # Nodes take their room inside the index.
        self._node_bytes = {f"tree-{key}": len(row) for key, row in index.rows("nodes")}
        self._file_bytes = Counter({key: each.own_bytes for key, each in self._known.items()})
        self._by_inode: dict[int, str] = {}
        for digest, status in blobs.files():
            self._file_bytes[f"blob-{digest}"] += disk_bytes(status)
            self._by_inode[status.st_ino] = digest
        self._kept: set[str] = set()

    @property
    def file_bytes(self) -> int:
        """What the blobs and the directories take on the disk."""
        return self._file_bytes.total() + sum(
            each.own_bytes for each in self._directories.retired()
        )

    def collect(self, budget_bytes: int, needed: Callable[[], Iterable[str]], gate: Gate) -> None:
        """The budget is for the files and the index together. Other work goes on meanwhile."""
        sweep, used = self._index.sweep, self._uses.newest_first()
        self._keep(self._reach(self._roots(needed)))
        # The rest of the index only shrinks, so it is safe to count it as it is now.
        room_bytes = budget_bytes - self._index.size_bytes() + sum(self._node_bytes.values())
        room_bytes -= self._size_bytes(self._kept)
        for name in used:
            names = self._reach([name])
            if (size_bytes := self._size_bytes(names)) > max(room_bytes, 0):
                break
            room_bytes -= size_bytes
            self._keep(names)
        stock = {*self._node_bytes, *self._file_bytes}
        sweep.condemn({*stock, *used} - self._kept)
        # Work that begins after this trusts nothing that it remembers, and so spares what it uses.
        self._index.sweeps += not stock <= self._kept
        gate.outlast()
        for name in self._roots(needed):
            sweep.keep(name)
        unused: list[Directory] = []
        sweep.finish(
            lambda names: self._keep(self._reach(names)),
            lambda: unused.extend(self._directories.take_unused(self._known.keys() - self._kept)),
        )
        self._remove(unused)

    def _roots(self, needed: Callable[[], Iterable[str]]) -> list[str]:
        in_use = (directory.key for directory in self._directories.in_use())
        return [*needed(), *in_use, *self._uses.promised()]

    def _remove(self, directories: list[Directory]) -> None:
        """Files go first, since on a full disk the index cannot be written."""
        is_gone = self._index.sweep.is_condemned
        self._nodes.forget(lambda digest: is_gone(f"tree-{digest}"))
        self._blobs.unlink_condemned(self._by_inode.values())
        for directory in directories:
            self._directories.delete(directory.path)
        self._index.purge("nodes", lambda digest, _: is_gone(f"tree-{digest}"))
        self._blobs.forget_condemned()
        self._index.purge("directories", lambda key, _: is_gone(key))
        self._uses.forget_condemned()

    def _size_bytes(self, names: Iterable[str]) -> int:
        return sum(self._file_bytes[name] + self._node_bytes.get(name, 0) for name in names)

    def _keep(self, names: set[str]) -> set[str]:
        self._kept |= names
        return names

    def _reach(self, names: Iterable[str]) -> set[str]:
        """What keeping these adds to what is kept already."""
        reached: set[str] = set()
        stack = list(names)
        while stack:
            if (name := stack.pop()) not in self._kept and name not in reached:
                reached.add(name)
                stack += self._needs(name)
        return reached

    def _needs(self, name: str) -> list[str]:
        kind, _, digest = name.partition("-")
        if kind == "blob":
            pack = None if name in self._file_bytes else self._blobs.pack_of(digest)
            return [f"blob-{pack}"] if pack else []
        if kind == "root":
            roots = (each for each in self._directories.recent() if each.key == name)
            return [f"blob-{each}" for root in roots for each in self._linked(root)]
        if kind != "tree":
            return [f"tree-{digest}"]
        with suppress(Damaged):
            return [
                f"{'tree' if entry.mode is Mode.DIRECTORY else 'blob'}-{entry.digest}"
                for entry in (self._nodes.find(digest) or {}).values()
            ]
        return []

    def _linked(self, root: Directory) -> Iterable[str]:
        for parent, _, names in os.walk(root.path):
            for name in names:
                with suppress(FileNotFoundError, KeyError):
                    yield self._by_inode[os.lstat(f"{parent}/{name}").st_ino]
