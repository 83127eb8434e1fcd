"""Keeps the head and the tail of a stream, in bounded memory."""


class HeadAndTail:
    """Drops the middle of what is added, once that passes its limit."""

    def __init__(self, limit_bytes: int) -> None:
        self._tail_bytes = limit_bytes // 2
        self._head_bytes = limit_bytes - self._tail_bytes
        self._head = bytearray()
        self._tail = bytearray()
        self.omitted_bytes = 0

    def add(self, data: bytes) -> None:
        room = self._head_bytes - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._tail_bytes)
        del self._tail[:excess]
        self.omitted_bytes += excess

    def kept(self) -> bytes:
        return b"".join((self._head, self._tail))
