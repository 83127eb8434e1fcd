"""Storing many small blobs at once. Making a file costs more than all else that is done to one."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor

from cloche.core.limits import KIB, MIB
from cloche.store.blobs import Blobs

PACKED_BLOB_BYTES = 4 * KIB
PACK_BYTES = 4 * MIB


class Packer:
    """Like `Blobs.put`, for one thread. Nothing is stored for certain before `finish`."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        # To hash, write and flush a pack takes no interpreter's lock, so the caller reads on.
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def put(self, data: bytes, executable: bool = False) -> str:
        if len(data) > PACKED_BLOB_BYTES:
            return self._blobs.put(data, executable)
        digest = hashlib.sha256(data).hexdigest()
        self._waiting[digest] = data
        self._waiting_bytes += len(data)
        if self._waiting_bytes >= PACK_BYTES:
            self._send()
        return digest

    def finish(self) -> None:
        self._send()
        if self._last:
            self._last.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _send(self) -> None:
        if self._last:
            self._last.result()
        if self._waiting:
            self._last = self._thread.submit(self._blobs.put_pack, self._waiting)
        self._waiting, self._waiting_bytes = {}, 0
