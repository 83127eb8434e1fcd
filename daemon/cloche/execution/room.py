"""Bounds the memory that sandboxes' outcomes take, however many slots end at once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from cloche.core.limits import LIMITS
from cloche_sandbox.job import Outcome
from cloche_sandbox.limits import SMALL_OUTCOME_BYTES


class Room:
    """The daemon's memory for large outcomes. Judging one takes several times its size."""

    def __init__(self) -> None:
        self._free_bytes = LIMITS.outcomes_bytes
        # Only the first in line waits for room, so small outcomes cannot starve a large one.
        self._line = asyncio.Lock()
        self._freed = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "judging")

    def thread_for(self, outcome: Outcome) -> ThreadPoolExecutor | None:
        """malloc keeps freed memory for each thread, so one thread judges all large outcomes."""
        is_large = len(outcome.report) + len(outcome.output) > SMALL_OUTCOME_BYTES
        return self._thread if is_large else None

    async def take(self, size_bytes: int) -> int:
        """Returns what must be given back."""
        size_bytes = min(size_bytes, LIMITS.outcomes_bytes)
        async with self._line:
            while self._free_bytes < size_bytes:
                self._freed.clear()
                await self._freed.wait()
            self._free_bytes -= size_bytes
        return size_bytes

    def give_back(self, size_bytes: int) -> None:
        self._free_bytes += size_bytes
        self._freed.set()


class Share:
    """One outcome's part of the room, from its arrival until it has been reported."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._size_bytes = 0

    async def admit(self, size_bytes: int) -> None:
        # A job that starts again has no more use for its first outcome.
        self.release()
        self._size_bytes = await self._room.take(size_bytes)

    def release(self, _task: object = None) -> None:
        self._room.give_back(self._size_bytes)
        self._size_bytes = 0
