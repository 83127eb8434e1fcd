"""Moves trees between stores: the receiver says what it lacks, and verifies what it gets."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, MutableMapping
from itertools import islice
from typing import IO

from cachetools import FIFOCache

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.store.errors import Damaged
from cloche.store.nodes import EMPTY, Children, Entry, Mode
from cloche.store.store import Store
from cloche.v1.objects_pb2 import NodeEntry, Piece, Want

_NAME_BYTES = 255
_SEPARATORS = set("/\0\\:" if os.name == "nt" else "/\0")
# This says whether an object is a node, and gives its digest.
Key = tuple[bool, str]


def invalid(problem: str) -> Refusal:
    return Refusal(Reason.OBJECT_INVALID, f"An object was refused: {problem}. Send it again.")


def pieces(store: Store, wanted: Iterable[Want]) -> list[Piece]:
    """Answers the first wants, as far as one message goes."""
    answers: list[Piece] = []
    room_bytes = LIMITS.transfer_bytes
    for want in wanted:
        piece = Piece(want=want)
        if want.is_node:
            piece.entries.extend(
                NodeEntry(
                    name=os.fsencode(name), mode=mode, digest=bytes.fromhex(digest), size_bytes=size
                )
                for name, (mode, digest, size) in store.nodes.get(want.digest).items()
            )
        else:
            with open(store.blobs.verified(want.digest, False, ""), "rb") as file:
                left_bytes = max(0, os.fstat(file.fileno()).st_size - want.offset)
                file.seek(want.offset if left_bytes else 0)
                piece.data = file.read(min(left_bytes, room_bytes))
                piece.more = left_bytes > room_bytes
        answers.append(piece)
        if (room_bytes := room_bytes - piece.ByteSize()) <= 0:
            break
    return answers


class Holdings:
    """What a receiver need not ask for."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._whole = FIFOCache[str, None](LIMITS.remembered_nodes)
        self._evictions = store.evictions

    @property
    def whole(self) -> MutableMapping[str, None]:
        """Nodes that are held with all that is below them."""
        if self._evictions != self.store.evictions:
            # A pull that began earlier still has the old one, and adds only to that.
            self._whole = FIFOCache(LIMITS.remembered_nodes)
            self._evictions = self.store.evictions
        return self._whole

    def node(self, digest: str) -> Children | None:
        try:
            return self.store.nodes.find(digest)
        except Damaged:
            return None

    def has_blob(self, digest: str) -> bool:
        return self.store.blobs.has(digest)

    def received(self, sizes: dict[str, int]) -> None:
        """These objects were verified and stored."""


class Pull:
    """One transfer. Used by one thread at a time, inside the store's gate."""

    def __init__(self, held: Holdings, trees: Iterable[str], programs: Iterable[str] = ()) -> None:
        self._held = held
        self._whole = held.whole
        self._seen: set[str] = set()
        self._lacking: dict[Key, Entry] = {}
        self._partial: tuple[str, IO[bytes]] | None = None
        self._entries = self._size_bytes = 0
        self.received_objects = self.received_bytes = 0
        self._need(Entry(Mode.DIRECTORY, digest, 0) for digest in trees)
        self._need(Entry(Mode.EXECUTABLE, digest, LIMITS.program_bytes) for digest in programs)

    def wanted(self) -> list[Want]:
        """Empty once everything is held."""
        if not self._lacking:
            self._whole.update(dict.fromkeys(self._seen))
        begun, offset = (self._partial[0], self._partial[1].tell()) if self._partial else ("", 0)
        return [
            Want(digest=digest, is_node=is_node, offset=offset if digest == begun else 0)
            for is_node, digest in islice(self._lacking, LIMITS.transfer_objects)
        ]

    def receive(self, answers: Iterable[Piece]) -> None:
        sizes: dict[str, int] = {}
        for piece in answers:
            digest = piece.want.digest
            if not (entry := self._lacking.get((piece.want.is_node, digest))):
                continue
            self.received_bytes += piece.ByteSize()
            size_bytes = self._node(piece) if piece.want.is_node else self._content(piece, entry)
            if size_bytes is not None:
                del self._lacking[piece.want.is_node, digest]
                sizes[digest] = size_bytes
        self.received_objects += len(sizes)
        self._held.received(sizes)

    def _need(self, entries: Iterable[Entry]) -> None:
        stack = list(entries)
        while stack:
            entry = stack.pop()
            if entry.mode is not Mode.DIRECTORY:
                if not self._held.has_blob(entry.digest):
                    self._lacking[False, entry.digest] = entry
            elif not (entry.digest in self._seen or entry.digest in self._whole):
                self._seen.add(entry.digest)
                if (children := self._held.node(entry.digest)) is not None:
                    stack += self._counted(children)
                elif entry.digest != EMPTY:
                    self._lacking[True, entry.digest] = entry

    def _counted(self, children: Children) -> Iterable[Entry]:
        """A rough bound for two trees, which ends a transfer before its content is sent."""
        self._entries += len(children)
        self._size_bytes += sum(entry.size_bytes for entry in children.values())
        if self._entries > 4 * LIMITS.world_files or self._size_bytes > 2 * LIMITS.world_bytes:
            message = "This world is past the limits. Remove what the tests do not need."
            raise Refusal(Reason.WORLD_TOO_LARGE, message)
        return children.values()

    def _node(self, piece: Piece) -> int:
        children = dict(map(_child, piece.entries))
        if len(children) != len(piece.entries):
            raise invalid("a directory has a name twice")
        if self._held.store.nodes.put(children) != piece.want.digest:
            raise invalid(f"the directory {piece.want.digest} differs from its digest")
        self._need(self._counted(children))
        return piece.ByteSize()

    def _content(self, piece: Piece, entry: Entry) -> int | None:
        """Its size, once it is whole and stored."""
        blobs, executable = self._held.store.blobs, entry.mode is Mode.EXECUTABLE
        offset, size_bytes = piece.want.offset, piece.want.offset + len(piece.data)
        altered = invalid(f"the content {entry.digest} differs from its digest")
        if size_bytes > entry.size_bytes or (piece.more and not piece.data):
            raise altered
        if not offset and not piece.more:
            if hashlib.sha256(piece.data).hexdigest() != entry.digest:
                raise altered
            blobs.put(piece.data, executable)
            return size_bytes
        if not offset:
            self._partial = entry.digest, tempfile.TemporaryFile(dir=self._held.store.temporary)  # noqa: SIM115
        if not self._partial or (self._partial[0], self._partial[1].tell()) != (
            entry.digest,
            offset,
        ):
            return None  # It is a repeat. The next `wanted` says where to go on.
        file = self._partial[1]
        file.write(piece.data)
        if piece.more:
            return None
        self._partial = None
        with file:
            file.seek(0)
            chunks = iter(lambda: file.read(LIMITS.transfer_bytes), b"")
            if blobs.put_chunks(chunks, executable) != entry.digest:
                raise altered
        return size_bytes


def _child(sent: NodeEntry) -> tuple[str, Entry]:
    name = os.fsdecode(sent.name)
    odd = name.lower() in ("", ".", "..", ".git") or not _SEPARATORS.isdisjoint(name)
    if odd or len(sent.name) > _NAME_BYTES:
        raise invalid(f"{name[:100]!r} cannot be a name in a world")
    sized_directory = sent.mode == Mode.DIRECTORY and sent.size_bytes
    if sent.mode > Mode.DIRECTORY or len(sent.digest) != 32 or sized_directory:
        raise invalid(f"the entry {name!r} is malformed")
    return name, Entry(Mode(sent.mode), sent.digest.hex(), sent.size_bytes)
