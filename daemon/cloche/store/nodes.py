"""The nodes of Merkle manifests: one directory each, named by the SHA-256 of its encoding."""

import hashlib
import os
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from cachetools import LRUCache

from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index

CACHED_ENTRIES = 200_000


class Mode(IntEnum):
    """The kind of an entry. The numbers are part of a node's encoding."""

    FILE = 0
    EXECUTABLE = 1
    LINK = 2
    DIRECTORY = 3


class Entry(NamedTuple):
    """What a name in a directory stands for."""

    mode: Mode
    # This names a file's content, a link's target or a directory's node.
    digest: str
    # This is zero for a directory.
    size_bytes: int


Children = Mapping[str, Entry]

_TAG = b"cloche.tree.v1\0"
_FIELDS = struct.Struct(">BQ32s")
_ROW = re.compile(rb"([^\0]+)\0(.{%d})" % _FIELDS.size, re.DOTALL)
_MODES = tuple(Mode)
# Python 3.11 takes longer to find a member of an enum than to call a function.
FILE, EXECUTABLE, LINK, DIRECTORY = _MODES
_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
EMPTY = hashlib.sha256(_TAG).hexdigest()


def encode_row(name: str, entry: Entry) -> bytes:
    mode, digest, size_bytes = entry
    return b"%s\0%s" % (name.encode(*_NAMES), _FIELDS.pack(mode, size_bytes, bytes.fromhex(digest)))


def node_digest(children: Children) -> str:
    """What `Nodes.put` would return."""
    rows = sorted(encode_row(name, entry) for name, entry in children.items())
    return hashlib.sha256(_TAG + b"".join(rows)).hexdigest()


def _decode(data: bytes) -> Children:
    children = {}
    for name, fields in _ROW.findall(data, len(_TAG)):
        mode, size_bytes, digest = _FIELDS.unpack(fields)
        children[os.fsdecode(name)] = Entry(_MODES[mode], digest.hex(), size_bytes)
    return children


class Nodes:
    """Thread-safe. Keeps the nodes that were used last in memory."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._recent = LRUCache[str, Children](
            CACHED_ENTRIES, lambda children: min(len(children) + 1, CACHED_ENTRIES)
        )

    def put(self, children: Children, rows: Iterable[bytes] | None = None) -> str:
        """Store a directory. A caller that kept the `encode_row` of each child may pass them."""
        if rows is None:
            rows = (encode_row(name, entry) for name, entry in children.items())
        data = _TAG + b"".join(sorted(rows))
        digest = hashlib.sha256(data).hexdigest()
        self._index.sweep.want(f"tree-{digest}")
        if self._index.get("nodes", digest) != data:
            self._index.put("nodes", digest, data)
        self._keep(digest, {name: children[name] for name in sorted(children)})
        return digest

    def get(self, digest: str) -> Children:
        """For a node that must be there, so that its absence is damage."""
        if (children := self.find(digest)) is None:
            self._index.evict("nodes", digest)
            raise Missing(digest)
        return children

    def find(self, digest: str) -> Children | None:
        if digest == EMPTY:
            return {}
        if not self._index.sweep.use(f"tree-{digest}"):
            return None
        with self._lock:
            if (children := self._recent.get(digest)) is not None:
                return children
        if (data := self._index.get("nodes", digest)) is None:
            return None
        if hashlib.sha256(data).hexdigest() != digest:
            self._index.evict("nodes", digest)
            raise Damaged(digest)
        return self._keep(digest, _decode(data))

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Drops these from memory."""
        with self._lock:
            for digest in [*filter(is_gone, self._recent)]:
                del self._recent[digest]

    def _keep(self, digest: str, children: Children) -> Children:
        with self._lock:
            self._recent[digest] = children
        return children
