"""Keeps what a passing file reported, so that deciding on reuse never loads its output."""

import hashlib
from collections.abc import Iterable

from cloche.core.limits import LIMITS
from cloche.reuse import parts
from cloche.store.cache import Cache
from cloche.v1.result_pb2 import FileRun

SPACE = "passes"
# No message starts with this byte.
_APART = b"\0"


class Passes:
    """A small pass is its own ticket. A large one has a row, in one of its key's few places."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def keep(self, key: str, run: FileRun, other_tickets: Iterable[bytes | None]) -> bytes:
        """The ticket, which leaves the rows of the key's other tickets alone."""
        data = run.SerializeToString()
        if len(data) <= LIMITS.reuse_inline_bytes:
            return data
        taken = {ticket[1] for ticket in other_tickets if ticket and ticket.startswith(_APART)}
        place = min(set(range(len(taken) + 1)) - taken)
        self._cache.put(SPACE, {f"{key}:{place}": data})
        return _APART + bytes([place]) + hashlib.sha256(data).digest()

    def load(self, key: str, ticket: bytes) -> FileRun | None:
        """None if the cache has lost it."""
        data = ticket
        if ticket.startswith(_APART):
            data = self._cache.get(SPACE, f"{key}:{ticket[1]}") or b""
            if hashlib.sha256(data).digest() != ticket[2:]:
                return None
        run = FileRun.FromString(data)
        needed = run.measured.parts if run.measured.is_covered else ()
        return run if all(self._cache.has(parts.SPACE, digest) for digest in needed) else None

    def has(self, key: str, ticket: bytes) -> bool:
        return not ticket.startswith(_APART) or self._cache.has(SPACE, f"{key}:{ticket[1]}")
