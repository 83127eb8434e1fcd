"""Keeps the head and the tail of a stream, in bounded space."""

import io
from typing import IO


class HeadAndTail:
    """The head comes first in `space`, and the tail goes round and round in the rest."""

    def __init__(self, limit_bytes: int, space: IO[bytes] | None = None) -> None:
        self._space = space or io.BytesIO()
        self._limit_bytes = limit_bytes
        self._head_bytes = limit_bytes - limit_bytes // 2
        self._added_bytes = 0

    @property
    def kept_bytes(self) -> int:
        return min(self._added_bytes, self._limit_bytes)

    @property
    def omitted_bytes(self) -> int:
        return self._added_bytes - self.kept_bytes

    def add(self, data: bytes) -> None:
        self._added_bytes += len(data)
        rest = memoryview(data)
        while rest and self._space.tell() < self._limit_bytes:
            rest = rest[self._space.write(rest[: self._limit_bytes - self._space.tell()]) :]
            if self._space.tell() == self._limit_bytes:
                self._space.seek(self._head_bytes)

    def kept(self) -> bytes:
        """Nothing may be added after this."""
        oldest = self._space.tell()
        self._space.seek(0)
        if not self.omitted_bytes:
            return self._space.read()
        head = self._space.read(self._head_bytes)
        newer = self._space.read(oldest - self._head_bytes)
        return b"".join((head, self._space.read(), newer))
