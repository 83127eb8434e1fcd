"""Storing thousands of new files. Each is made once, where its layer needs it, and is a blob too.

Making a file costs more than all else that is done to one, and threads would take turns at the
interpreter's lock for each system call. So processes make them, while the caller reads on.
"""

import contextlib
import errno
import hashlib
import pickle
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cloche.core.limits import LIMITS
from cloche.store.blobs import Blobs, Content
from cloche.store.nodes import EXECUTABLE, FILE, Entry
from cloche.store.writing import Order, Owner, Written, carry_out

_WRITER = (
    "import sys; sys.path.append(sys.argv[1]); from cloche.store.writing import serve; serve()"
)


class Draft:
    """A layer that has its first files, for one thread. Nothing is stored before `finish`."""

    def __init__(self, path: str, blobs: Blobs, owner: Owner) -> None:
        self.path = path
        # It has these files, with their folders. Content that was stored before is not among them.
        self.files: dict[str, Entry] = {}
        self._blobs = blobs
        self._owner = owner
        self._new: set[tuple[str, bool]] = set()
        self._waiting: list[Content] = []
        self._waiting_bytes = 0
        self._sent: deque[tuple[list[Content], Order, Future[list[Written]]]] = deque()
        self._threads = ThreadPoolExecutor(LIMITS.writers)
        self._writers: dict[int, subprocess.Popen[bytes]] = {}
        self._flushing = ThreadPoolExecutor(1)
        self._flush: Future[None] | None = None
        self._flushed_files = 0

    def put(self, path: str, data: bytes, executable: bool) -> str:
        self.add((path, data, digest := hashlib.sha256(data).hexdigest(), executable))
        return digest

    def add(self, content: Content) -> None:
        self._waiting.append(content)
        self._waiting_bytes += len(content[1])
        if len(self._waiting) >= LIMITS.order_files or self._waiting_bytes >= LIMITS.order_bytes:
            self._send()

    def finish(self) -> None:
        if self._waiting:
            files, order = self._order()
            self._receive(files, order, carry_out(order))
        self._collect(0)
        if self._flush:
            self._flush.result()

    def close(self) -> None:
        """After this, nothing writes to the directory."""
        self._threads.shutdown(cancel_futures=True)
        self._flushing.shutdown()
        while self._writers:
            with contextlib.suppress(BrokenPipeError), self._writers.popitem()[1] as writer:
                writer.kill()

    def _order(self) -> tuple[list[Content], Order]:
        """Takes the waiting files whose content is new to the store."""
        wanted = {(digest, executable) for _, _, digest, executable in self._waiting}
        vacant = self._blobs.vacancies(wanted - self._new)
        self._new.update(vacant)
        files, order = [], Order(self.path, self._owner, [])
        for file in self._waiting:
            path, data, digest, executable = file
            if (digest, executable) in self._new:
                files.append(file)
                # Only the first file of each content becomes its blob.
                order.files.append((path, data, executable, vacant.pop((digest, executable), "")))
            else:
                self._blobs.ensure(digest, data, executable)
        self._waiting, self._waiting_bytes = [], 0
        return files, order

    def _send(self) -> None:
        files, order = self._order()
        if files:
            self._sent.append((files, order, self._threads.submit(self._ask_writer, order)))
            self._collect(LIMITS.waiting_orders)

    def _collect(self, most_waiting: int) -> None:
        while self._sent and (len(self._sent) > most_waiting or self._sent[0][2].done()):
            files, order, answer = self._sent[0]
            self._receive(files, order, answer.result())
            # An order that failed stays, so that `finish` fails too.
            self._sent.popleft()
            self._flush_ahead()

    def _receive(self, files: list[Content], order: Order, written: list[Written]) -> None:
        self._blobs.adopt(zip(files, written, strict=True))
        for file, (*_, blob), (*_, is_blob) in zip(files, order.files, written, strict=True):
            path, data, digest, executable = file
            if blob and not is_blob:
                # Another accept or a crash has left a file there, or the disk has no hard links.
                self._blobs.ensure(digest, data, executable)
            self.files[path] = Entry(EXECUTABLE if executable else FILE, digest, len(data))

    def _flush_ahead(self) -> None:
        """The disk works meanwhile, which leaves little for the sync that counts."""
        is_free = self._flush is None or (self._flush.done() and not self._flush.exception())
        if is_free and len(self.files) >= self._flushed_files + LIMITS.flushed_files:
            self._flushed_files = len(self.files)
            self._flush = self._flushing.submit(self._blobs.flush_all)

    def _ask_writer(self, order: Order) -> list[Written]:
        if (writer := self._writers.get(thread := threading.get_ident())) is None:
            python = sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"
            writer = self._writers[thread] = subprocess.Popen(
                [*python, "-c", _WRITER, Path(__file__).parents[2]],
                bufsize=LIMITS.order_bytes,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        assert writer.stdin
        assert writer.stdout
        try:
            pickle.dump(order, writer.stdin)
            writer.stdin.flush()
            answer: list[Written] | OSError = pickle.load(writer.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            why = "the process that stored its files has ended"
            raise ChildProcessError(errno.EIO, why) from error
        if isinstance(answer, OSError):
            raise answer
        return answer
