"""The nodes of Merkle manifests: one directory each, named by the SHA-256 of its encoding."""

import hashlib
import os
import re
import struct
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index

CACHED_ENTRIES = 200_000


class Mode(IntEnum):
    FILE = 0
    EXECUTABLE = 1
    LINK = 2
    DIRECTORY = 3


class Entry(NamedTuple):
    mode: Mode
    # Of a file's content, a link's target or a directory's node.
    digest: str
    # Zero for a directory.
    size_bytes: int


Children = Mapping[str, Entry]

_TAG = b"cloche.tree.v1\0"
_FIELDS = struct.Struct(">BQ32s")
_ROW = re.compile(rb"([^\0]+)\0(.{%d})" % _FIELDS.size, re.DOTALL)
_MODES = tuple(Mode)
EMPTY = hashlib.sha256(_TAG).hexdigest()


def encode_row(name: str, entry: Entry) -> bytes:
    fields = _FIELDS.pack(entry.mode, entry.size_bytes, bytes.fromhex(entry.digest))
    return os.fsencode(name) + b"\0" + fields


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
        self._recent: OrderedDict[str, Children] = OrderedDict()
        self._recent_entries = 0
        self.added_bytes = 0

    def put(self, children: Children, rows: Iterable[bytes] | None = None) -> str:
        """Store a directory. A caller that kept the `encode_row` of each child may pass them."""
        if rows is None:
            rows = (encode_row(name, entry) for name, entry in children.items())
        data = _TAG + b"".join(sorted(rows))
        digest = hashlib.sha256(data).hexdigest()
        if self._index.get("nodes", digest) != data:
            self._index.put("nodes", digest, data)
            self.added_bytes += len(data)
        self._keep(digest, {name: children[name] for name in sorted(children)})
        return digest

    def get(self, digest: str) -> Children:
        with self._lock:
            if (children := self._recent.get(digest)) is not None:
                self._recent.move_to_end(digest)
                return children
        data = _TAG if digest == EMPTY else self._index.get("nodes", digest)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            self._index.evict("nodes", digest)
            raise Missing(digest) if data is None else Damaged(digest)
        return self._keep(digest, _decode(data))

    def remove(self, digests: Collection[str]) -> None:
        self._index.evictions += bool(digests)
        self._index.remove("nodes", digests)
        with self._lock:
            self._recent_entries -= sum(len(self._recent.pop(each, ())) for each in digests)

    def _keep(self, digest: str, children: Children) -> Children:
        with self._lock:
            if digest not in self._recent:
                self._recent[digest] = children
                self._recent_entries += len(children)
            while self._recent_entries > CACHED_ENTRIES and len(self._recent) > 1:
                self._recent_entries -= len(self._recent.popitem(last=False)[1])
        return children
