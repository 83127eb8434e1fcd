"""The daemon's places to run a sandbox, shared between callers by their weights."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from cloche.core.limits import LIMITS


@dataclass
class _Demand:
    """What one caller holds and wants."""

    held: int = 0
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    # Its time in slots, divided by its weight, exceeds the lowest such time by this much.
    ahead_s: float = 0


class Slots:
    """A free slot goes to the caller who is furthest below its share, and to its longest waiter.

    A share counts in whole slots. What is left over goes by the time that each has had in them.
    """

    def __init__(self, count: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.count = count
        self.weights: dict[str, int] = {}
        self._demands: dict[str, _Demand] = {}
        self._clock = clock
        self._counted_s = clock()
        # This is called whenever someone asks for a slot.
        self.on_use: Callable[[], None] = lambda: None
        # This is told how many seconds each slot was waited for.
        self.on_wait: Callable[[float], None] = lambda _: None

    @property
    def is_idle(self) -> bool:
        return not any(each.held for each in self._demands.values())

    @property
    def contended(self) -> bool:
        return any(each.waiting for each in self._demands.values())

    def weight(self, caller: str) -> int:
        return self.weights.get(caller, 1)

    def load(self, caller: str) -> tuple[int, int]:
        """How many slots the caller holds, and how many more it waits for."""
        demand = self._demands.get(caller, _Demand())
        return demand.held, sum(not each.cancelled() for each in demand.waiting)

    @asynccontextmanager
    async def hold(self, caller: str) -> AsyncIterator[None]:
        self.on_use()
        loop, asked_s = asyncio.get_running_loop(), self._count_time()
        demand, granted = self._demands.setdefault(caller, _Demand()), loop.create_future()
        demand.waiting.append(granted)
        self._grant()
        try:
            await granted
            self.on_wait(self._clock() - asked_s)
            yield
        finally:
            if not granted.cancelled():
                self._count_time()
                demand.held -= 1
            # A run asks for its next slot in this same turn, and must be among those considered.
            loop.call_soon(self._grant)

    def _count_time(self) -> float:
        before_s, self._counted_s = self._counted_s, self._clock()
        for caller, demand in self._demands.items():
            demand.ahead_s += (self._counted_s - before_s) * demand.held / self.weight(caller)
        least_s = min((each.ahead_s for each in self._demands.values()), default=0)
        for demand in self._demands.values():
            demand.ahead_s = min(demand.ahead_s - least_s, LIMITS.slot_lead_s)
        return self._counted_s

    def _grant(self) -> None:
        self._count_time()
        while (caller := self._next()) is not None:
            # Back in last place, so that callers who are level take turns.
            demand = self._demands[caller] = self._demands.pop(caller)
            demand.held += 1
            demand.waiting.popleft().set_result(None)

    def _next(self) -> str | None:
        for caller, demand in list(self._demands.items()):
            while demand.waiting and demand.waiting[0].cancelled():
                demand.waiting.popleft()
            if not (demand.held or demand.waiting):
                del self._demands[caller]
        wanting = {caller: each for caller, each in self._demands.items() if each.waiting}
        free = self.count - sum(each.held for each in self._demands.values())
        if not (free and wanting):
            return None
        # What the others leave unused is shared too.
        shared = free + sum(each.held for each in wanting.values())
        weights = sum(map(self.weight, wanting))

        def rank(caller: str) -> tuple[int, float]:
            demand = wanting[caller]
            return demand.held - shared * self.weight(caller) // weights, demand.ahead_s

        return min(wanting, key=rank)
