"""Stores many host files as one manifest, and tells cheaply that it still describes the host."""

import hashlib
import json
import os
import posixpath
import stat
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloche.store.blobs import Blobs
from cloche.store.cache import Cache
from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index
from cloche.store.nodes import Children, Entry, Mode, Nodes, node_digest
from cloche.store.stamps import stamp
from cloche.store.trees import Tree

_SPACE = "host-trees"
_Stamps = dict[str, str]


@dataclass
class HostFiles:
    """What goes where in a sandbox's root. Places are relative to that root."""

    # Each place gets a copy of a host file.
    files: dict[str, str] = field(default_factory=dict)
    # These small files come from no host file. The scripts can be executed.
    texts: dict[str, bytes] = field(default_factory=dict)
    scripts: dict[str, bytes] = field(default_factory=dict)
    # Each link has a relative target.
    links: dict[str, str] = field(default_factory=dict)
    # An installer changes one of these few host paths when it adds or replaces any of these files.
    landmarks: _Stamps = field(default_factory=dict)

    def watch(self, *paths: str) -> None:
        """Called before the paths are read, so that a change meanwhile is seen later."""
        self.landmarks = _stamps(paths) | self.landmarks

    def link(self, place: str, target: str) -> None:
        """A link is relative, since some backends show the root beneath another path."""
        self.links[place] = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{place}"))

    def manifest(
        self,
        put_blob: Callable[[bytes, bool], str] = lambda data, _: hashlib.sha256(data).hexdigest(),
        put_node: Callable[[Children], str] = node_digest,
    ) -> str:
        """The digest of the tree. By default nothing is stored."""
        entries: dict[str, Entry] = {}
        # Some hosts have one large program under a hundred names.
        read: dict[bytes, Entry] = {}
        for place, source in self.files.items():
            status = os.stat(source)
            if (seen := stamp(status)) not in read:
                data, executable = Path(source).read_bytes(), bool(status.st_mode & stat.S_IXUSR)
                read[seen] = Entry(Mode(executable), put_blob(data, executable), len(data))
            entries[place] = read[seen]
        for place, data in self.texts.items():
            entries[place] = Entry(Mode.FILE, put_blob(data, False), len(data))
        for place, data in self.scripts.items():
            entries[place] = Entry(Mode.EXECUTABLE, put_blob(data, True), len(data))
        for place, target in self.links.items():
            data = os.fsencode(target)
            entries[place] = Entry(Mode.LINK, put_blob(data, False), len(data))
        return _put_directory(entries, put_node)


def _put_directory(entries: dict[str, Entry], put_node: Callable[[Children], str]) -> str:
    children: dict[str, Entry] = {}
    below = defaultdict[str, dict[str, Entry]](dict)
    for path, entry in entries.items():
        name, _, rest = path.partition("/")
        (below[name] if rest else children)[rest or name] = entry
    for name, each in below.items():
        children[name] = Entry(Mode.DIRECTORY, _put_directory(each, put_node), 0)
    return put_node(children)


class _Stored(NamedTuple):
    digest: str
    landmarks: _Stamps
    files: _Stamps


class HostTrees:
    """Thread-safe. Each call looks at a tree's landmarks.

    All its files are looked at only at first use and after an eviction. A change that is seen late
    costs no truth, since the digest names the bytes that were stored.
    """

    def __init__(self, cache: Cache, index: Index, blobs: Blobs, nodes: Nodes) -> None:
        self._cache = cache
        self._index = index
        self._blobs = blobs
        self._nodes = nodes
        # Each is kept with the count of evictions at which it was found whole.
        self._whole: dict[str, tuple[int, str, _Stamps]] = {}
        self._locks = defaultdict[str, threading.Lock](threading.Lock)

    def put(self, key: str, gather: Callable[[], HostFiles]) -> str:
        """The digest of what `gather` finds. `key` names its inputs, apart from the host."""
        with self._locks[key]:
            evictions = self._index.evictions
            whole_at, digest, landmarks = self._whole.get(key, (None, "", {}))
            if whole_at == evictions and _unchanged(landmarks):
                return digest
            row = self._cache.get(_SPACE, key)
            stored = _Stored(*json.loads(row)) if row else None
            if not stored or not self._is_current(stored):
                found = gather()
                files = _stamps(found.files.values())
                digest = found.manifest(self._blobs.put, self._nodes.put)
                stored = _Stored(digest, found.landmarks, files)
                self._cache.put(_SPACE, {key: json.dumps(stored).encode()})
            self._whole[key] = evictions, stored.digest, stored.landmarks
            return stored.digest

    def _is_current(self, stored: _Stored) -> bool:
        if not _unchanged(stored.landmarks) or not _unchanged(stored.files):
            return False
        try:
            entries = Tree(stored.digest, self._nodes, self._blobs).walk()
            return all(self._blobs.has(entry.digest) for _, entry in entries)
        except (Damaged, Missing):
            return False


def _stamps(paths: Iterable[str]) -> _Stamps:
    stamps = {}
    for path in paths:
        try:
            stamps[path] = stamp(os.stat(path)).hex()
        except OSError:
            stamps[path] = ""
    return stamps


def _unchanged(stamps: _Stamps) -> bool:
    return _stamps(stamps) == stamps
