"""Keeps a collection apart from the work that stores objects or chooses among them."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

# A collection waits this long for a lull before it makes new admissions wait.
LULL_S = 2.0
POLL_S = 0.005


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = 0
        self._wanted = False
        self._collector: int | None = None

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """Nothing is collected until the task next awaits after this, so it can commit first."""
        while not self._try_enter():
            await asyncio.sleep(POLL_S)
        try:
            yield
        finally:
            asyncio.get_running_loop().call_soon(self._leave)

    @contextmanager
    def passed(self) -> Iterator[None]:
        """For a thread. It waits only for a collection that has begun, so it may nest."""
        with self._changed:
            self._changed.wait_for(lambda: self._collector in (None, threading.get_ident()))
            self._inside += 1
        try:
            yield
        finally:
            self._leave()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """For one thread at a time."""
        with self._changed:
            self._changed.wait_for(lambda: not self._inside, LULL_S)
            self._wanted = True
            self._changed.wait_for(lambda: not self._inside)
            self._collector = threading.get_ident()
        try:
            yield
        finally:
            with self._changed:
                self._wanted, self._collector = False, None
                self._changed.notify_all()

    def _try_enter(self) -> bool:
        with self._changed:
            self._inside += not self._wanted
            return not self._wanted

    def _leave(self) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify_all()
