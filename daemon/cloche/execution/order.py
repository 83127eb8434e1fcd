"""The order in which a run's batches start."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cloche.core.groups import name_of
from cloche.execution.executor import Past, Work
from cloche.runners import launching
from cloche.v1.dispatch_pb2 import Group, TestFile

Batch = tuple[Group, Sequence[TestFile]]


class Order:
    """Recent failures first, then files with no history, then the longest.

    Files that mostly wait get only their share of the lanes. Started together they would leave the
    processors idle, and the busy files would then have to compete for them.
    """

    def __init__(self, work: Work, lanes: int, ready: Sequence[Batch] = ()) -> None:
        """The `ready` batches have sandboxes that wait for them, and stay as they are."""

        def rank(file: TestFile) -> tuple[bool, float]:
            past = work.past.get(name_of(file))
            return (not past.failed, -past.duration_ms) if past else (True, -math.inf)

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
