"""Room for more sandboxes than there are slots, while those that run leave a processor unused."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from cloche.core.limits import LIMITS
from cloche_sandbox.linux.cgroups import own_groups

# These have a cgroup's limit, its use and the part of that which is cache, in versions 2 and 1.
_MEMORY = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class Spares:
    """There are as many as cores. A file that sleeps then keeps no other from running."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        # This has the memory limit of each that is held.
        self._held: list[int] = []
        # One run watches at a time, so that a long queue costs nothing and no two take one core.
        self._watching = asyncio.Lock()

    async def has_room(self, memory_bytes: int) -> bool:
        """Watches the host for a moment. Its idle time would mislead under a container's quota."""
        async with self._watching:
            before_s, busy_before_s = time.monotonic(), _busy_s()
            await asyncio.sleep(LIMITS.spare_watch_s)
            busy_cores = (_busy_s() - busy_before_s) / (time.monotonic() - before_s)
        is_unused = self._cores - busy_cores >= LIMITS.spare_cores and len(self._held) < self._cores
        # The spares that have just started have yet to take their memory.
        return is_unused and min(_free_bytes()) > memory_bytes + sum(self._held)

    @asynccontextmanager
    async def hold(self, memory_bytes: int) -> AsyncIterator[None]:
        self._held.append(memory_bytes)
        try:
            yield
        finally:
            self._held.remove(memory_bytes)


def _busy_s() -> float:
    times = psutil.cpu_times()
    return float(sum(times) - times.idle - getattr(times, "iowait", 0))


def _free_bytes() -> Iterator[int]:
    """On the host, and under each limit of a container or a service."""
    yield psutil.virtual_memory().available
    try:
        groups = own_groups()
    except FileNotFoundError:
        return
    own = Path(groups.get("memory") or groups.get("") or "/")
    for group in (own, *own.parents):
        for limit, used, cache in _MEMORY:
            with suppress(OSError, ValueError):
                free_bytes = int((group / limit).read_text()) - int((group / used).read_text())
                words = (group / "memory.stat").read_text().split()
                yield free_bytes + int(words[words.index(cache) + 1])
