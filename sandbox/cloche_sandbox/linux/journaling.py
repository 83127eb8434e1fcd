"""Keeps the journal of a job, while each of its threads waits in one of its calls."""

import contextlib
import functools
import os
from collections.abc import Mapping

from cloche_sandbox.job import Access
from cloche_sandbox.journal import NOTE, TURN, Journal, Looks, Segment
from cloche_sandbox.limits import JOURNAL_BYTES
from cloche_sandbox.linux.tracker import leader_and_parent

_TURN = TURN.encode()
PREFIXES = (NOTE.encode(), _TURN)
_READ = int(Access.READ)
# A path's text is kept once, and each further mention costs about this much.
_ENTRY_BYTES = 32
# A process's start time is this field of its stat file, counted from after its name.
_START_TIME = 19


class Journaling:
    """A journal that outgrows its room is dropped, which leaves the plain observations whole."""

    def __init__(self, earlier: Mapping[bytes, int]) -> None:
        self._text = functools.cache(os.fsdecode)
        before = Looks({self._text(path): access for path, access in earlier.items()})
        self._segments = [Segment("", {0: before})]
        self._parents: list[int | None] = [None]
        # The kernel reuses ids, so a process is known by its id and its start time.
        self._processes: dict[tuple[int, bytes], int] = {}
        self._by_thread: dict[int, Looks] = {}
        self._room_bytes = JOURNAL_BYTES

    def journal(self) -> Journal | None:
        if self._room_bytes < 0:
            return None
        return Journal(tuple(self._segments), tuple(self._parents))

    def hear(self, thread: int, path: bytes) -> None:
        """Takes a path that starts with one of `PREFIXES`."""
        self._room_bytes -= len(path) + _ENTRY_BYTES
        if self._room_bytes < 0:
            return
        text = os.fsdecode(path.split(b"/", 2)[2])
        if path.startswith(_TURN):
            self._segments.append(Segment(text))
            self._by_thread.clear()
        else:
            (self._by_thread.get(thread) or self._adopt(thread)).notes.add(text)

    def record(self, thread: int, path: bytes, access: int, is_change: bool) -> None:
        if self._room_bytes < 0 or path[:1] != b"/":
            return
        looks, text = self._by_thread.get(thread) or self._adopt(thread), self._text(path)
        if not (known := looks.paths.get(text, 0)):
            self._room_bytes -= _ENTRY_BYTES
        looks.paths[text] = known | access
        if access & _READ:
            looks.opens[text] = looks.opens.get(text, 0) + 1
        if is_change:
            looks.changed.add(text)

    def _adopt(self, thread: int) -> Looks:
        leader, parent = leader_and_parent(thread)
        if (process := _identity(leader)) not in self._processes:
            self._processes[process] = len(self._parents)
            self._parents.append(None)
            self._room_bytes -= _ENTRY_BYTES
            with contextlib.suppress(OSError):
                self._parents[-1] = self._processes.get(_identity(parent))
        looks = self._segments[-1].looks.setdefault(self._processes[process], Looks())
        self._by_thread[thread] = looks
        return looks


def _identity(pid: int) -> tuple[int, bytes]:
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return pid, file.readall().rpartition(b")")[2].split()[_START_TIME]
