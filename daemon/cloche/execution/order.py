"""The order in which a run's batches start."""

import math
import re
from collections import deque
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from cloche.core.groups import name_of
from cloche.execution.executor import Past, Work
from cloche.runners import launching
from cloche.store.blobs import Blobs
from cloche.v1.dispatch_pb2 import Group, TestFile

Batch = tuple[Group, Sequence[TestFile]]
_WAITS = re.compile(rb"setTimeout|setInterval|sleep|child_process|execa|worker_threads|\.listen\(")


def likely_to_wait(work: Work, lanes: int, blobs: Blobs) -> set[str]:
    """Of the files with no history, those that speak of timers, processes or servers. Blocks."""
    every = (file for group, files in work.groups if not group.command for file in files)
    new = [file for file in every if name_of(file) not in work.past]
    if not 1 < lanes < len(new):
        return set()
    return {name_of(file) for file in new if _WAITS.search(blobs.read(file.digest, file.path))}


class Order:
    """Recent failures first, then files with no history, then the longest.

    Files that mostly wait get only their share of the lanes. Started together they would leave the
    processors idle, and the busy files would then have to compete for them.
    """

    def __init__(
        self, work: Work, lanes: int, ready: Sequence[Batch] = (), slow: Container[str] = ()
    ) -> None:
        """The `ready` batches have sandboxes that wait for them, and stay as they are.

        The `slow` files come first of those with no history.
        """

        def rank(file: TestFile) -> tuple[bool, float, bool]:
            if past := work.past.get(name_of(file)):
                return not past.failed, -past.duration_ms, False
            return True, -math.inf, name_of(file) not in slow

        taken = {name_of(file) for _, files in ready for file in files}
        rest = [(g, [f for f in files if name_of(f) not in taken]) for g, files in work.groups]
        batches = [
            (group, batch)
            for group, files in rest
            for batch in launching.batches(group, sorted(files, key=rank), lanes)
        ]
        self._lanes = lanes
        self._hurried = work.hurried
        self._urgent, self._waiting, self._busy = _Queue(), _Queue(), _Queue()
        for batch in sorted([*ready, *batches], key=lambda batch: min(map(rank, batch[1]))):
            pasts = [past for file in batch[1] if (past := work.past.get(name_of(file)))]
            self._queue_for(pasts, len(batch[1])).add(batch, sum(p.duration_ms for p in pasts))

    def __len__(self) -> int:
        return sum(len(queue.batches) for queue in (self._urgent, self._waiting, self._busy))

    @contextmanager
    def take(self) -> Iterator[Batch]:
        waiting, busy = self._waiting, self._busy
        if self._hurried:
            queues = self._urgent, waiting, busy
            first = [batch for each in queues for batch in each.remove(self._hurried)]
            self._urgent.batches.extendleft(reversed(first))
            self._hurried.clear()
        has_share = waiting.running * (waiting.left_ms + busy.left_ms) >= (
            self._lanes * waiting.left_ms
        )
        choices = (busy, waiting) if has_share else (waiting, busy)
        queue = next(each for each in (self._urgent, *choices) if each.batches)
        batch, duration_ms = queue.batches.popleft()
        queue.left_ms -= duration_ms
        queue.running += 1
        try:
            yield batch
        finally:
            queue.running -= 1

    def _queue_for(self, pasts: list[Past], files: int) -> "_Queue":
        if len(pasts) < files or any(past.failed for past in pasts):
            return self._urgent
        waits = sum(past.duration_ms - 2 * past.cpu_ms for past in pasts) > 0
        return self._waiting if waits else self._busy


class _Queue:
    def __init__(self) -> None:
        self.batches: deque[tuple[Batch, int]] = deque()
        self.left_ms = 0
        self.running = 0

    def add(self, batch: Batch, duration_ms: int) -> None:
        self.batches.append((batch, duration_ms))
        self.left_ms += duration_ms

    def remove(self, names: set[str]) -> list[tuple[Batch, int]]:
        """Takes out the batches that have one of these files."""
        every, taken = self.batches, []
        self.batches = deque()
        for batch, duration_ms in every:
            if names.isdisjoint(map(name_of, batch[1])):
                self.batches.append((batch, duration_ms))
            else:
                taken.append((batch, duration_ms))
                self.left_ms -= duration_ms
        return taken
