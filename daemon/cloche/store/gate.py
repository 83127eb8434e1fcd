"""Tells a collection when the work that began before it has named all that it wants kept."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager


class Gate:
    """Work that stores objects, or chooses among them, passes through it. It never has to wait."""

    def __init__(self, on_entry: Callable[[], None]) -> None:
        self._on_entry = on_entry
        self._changed = threading.Condition()
        self._inside: set[object] = set()

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """The task counts as inside until it next awaits after this, so it can commit first."""
        ticket = self._enter()
        try:
            yield
        finally:
            asyncio.get_running_loop().call_soon(self._leave, ticket)

    @contextmanager
    def passed(self) -> Iterator[None]:
        """The same for a thread."""
        ticket = self._enter()
        try:
            yield
        finally:
            self._leave(ticket)

    def outlast(self) -> None:
        """Waits for those that are inside now, and for none that enter later."""
        with self._changed:
            earlier = set(self._inside)
            self._changed.wait_for(lambda: earlier.isdisjoint(self._inside))

    def _enter(self) -> object:
        self._on_entry()
        with self._changed:
            self._inside.add(ticket := object())
        return ticket

    def _leave(self, ticket: object) -> None:
        with self._changed:
            self._inside.remove(ticket)
            self._changed.notify_all()
