"""Lets the archive of a reused file point to the bytes that an earlier archive already holds."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cloche.archive.layout import Span, mark_path, read_borrowed
from cloche.store.cache import Cache

SPACE = "archived"
# Fewer bytes than this take less room than a reference to them.
LEAST_BYTES = 200
_ROWS_AT_ONCE = 500


@dataclass(eq=False)
class Loans:
    """What one archive borrows and offers. Losing the cache only stores some bytes once more."""

    directory: Path
    operation_id: str
    cache: Cache
    is_settled: Callable[[str], bool]
    # An expiry keeps the files of these. The value says whether each can lend.
    lenders: dict[str, bool] = field(default_factory=dict)
    _offers: list[tuple[str, bytes]] = field(default_factory=list)

    def borrow(self, data: bytes) -> Span | None:
        if len(data) < LEAST_BYTES:
            return None
        digest = hashlib.sha256(data).hexdigest()
        if not (row := self.cache.get(SPACE, digest)):
            return None
        lender, offset = row.decode().split()
        if lender not in self.lenders:
            # It is listed before its mark is looked for, and an expiry does the reverse.
            self.lenders[lender] = False
            is_expired = mark_path(self.directory, lender).exists()
            self.lenders[lender] = not is_expired and self.is_settled(lender)
        span = Span(int(offset), len(data), lender, digest)
        return span if self.lenders[lender] and read_borrowed(self.directory, span) else None

    def offer(self, data: bytes, span: Span) -> None:
        if len(data) >= LEAST_BYTES:
            place = f"{self.operation_id} {span.offset}".encode()
            self._offers.append((hashlib.sha256(data).hexdigest(), place))

    def publish(self) -> None:
        """Called once the archive is durable."""
        while self._offers:
            self.cache.put(SPACE, dict(self._offers[-_ROWS_AT_ONCE:]))
            del self._offers[-_ROWS_AT_ONCE:]
