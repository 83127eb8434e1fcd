"""The daemon's places to run a sandbox, shared fairly between callers."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Slots:
    """A free slot goes to the waiting caller who holds the fewest, and to its longest waiter."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        # This is called whenever someone asks for a slot.
        self.on_use: Callable[[], None] = lambda: None

    @property
    def is_idle(self) -> bool:
        return not self._held.total()

    @property
    def contended(self) -> bool:
        return bool(self._waiting)

    @asynccontextmanager
    async def hold(self, caller: str) -> AsyncIterator[None]:
        self.on_use()
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(granted)
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._held[caller] -= 1
                self._grant()

    def _grant(self) -> None:
        while self._waiting and self._held.total() < self.count:
            caller = min(self._waiting, key=self._held.__getitem__)
            waiters = self._waiting.pop(caller)
            granted = waiters.popleft()
            if waiters:
                # Back in last place, so that callers who hold equally many take turns.
                self._waiting[caller] = waiters
            if not granted.cancelled():
                self._held[caller] += 1
                granted.set_result(None)
