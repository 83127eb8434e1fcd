"""Room for more sandboxes than there are slots, while those that run leave a processor unused."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil

from cloche.core.limits import LIMITS


class Spares:
    """There are as many as cores. A file that sleeps then keeps no other from running."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._held = 0

    async def has_room(self, memory_bytes: int) -> bool:
        """Watches the host for a moment. Its idle time would mislead under a container's quota."""
        before_s, busy_before_s = time.monotonic(), _busy_s()
        await asyncio.sleep(LIMITS.spare_watch_s)
        busy_cores = (_busy_s() - busy_before_s) / (time.monotonic() - before_s)
        is_unused = self._cores - busy_cores >= LIMITS.spare_cores and self._held < self._cores
        return is_unused and psutil.virtual_memory().available > memory_bytes

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1


def _busy_s() -> float:
    times = psutil.cpu_times()
    return float(sum(times) - times.idle - getattr(times, "iowait", 0))
