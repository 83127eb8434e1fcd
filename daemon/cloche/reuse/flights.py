"""Lets equal requests share one run of a script, a listing or a report, while it is in flight."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cloche.core.groups import Trees
from cloche.reuse.records import Record, Records
from cloche_sandbox.job import Outcome

_T = TypeVar("_T")


class JoinedOutcome(Outcome):
    """How a script ended that another run's planning has run in full."""


@dataclass(frozen=True)
class Made(Generic[_T]):
    """What some work gave in one world. Without inputs, it serves no other request."""

    value: _T
    trees: Trees
    inputs: bytes | None

    def holds_in(self, trees: Trees, records: Records) -> bool:
        if self.inputs is None:
            return False
        return not records.difference(Record("", 0, self.trees, self.inputs, None), trees)


@dataclass
class _Flight:
    task: asyncio.Task[Made[Any]]
    waiters: int = 0

    async def wait(self) -> Made[Any]:
        """The work belongs to no one request, and ends when the last of them leaves."""
        self.waiters += 1
        try:
            await asyncio.wait([self.task])
        finally:
            self.waiters -= 1
            if not self.waiters and self.task.cancel():
                await asyncio.wait([self.task])
        return self.task.result()


class Flights:
    """The work that is being done, by its key and its world."""

    def __init__(self) -> None:
        self._flights: dict[tuple[str, ...], _Flight] = {}

    async def once(
        self,
        key: str,
        trees: Trees,
        work: Callable[[], Coroutine[Any, Any, Made[_T]]],
        adopt: Callable[[Made[_T]], _T | None],
        waiting: Callable[[], AbstractContextManager[None]],
    ) -> _T:
        """Does the work, or waits for another's. `adopt` blocks, and may turn that down."""
        # Worktrees differ in their `.git`, and most work never looks there.
        for place in ((key, *trees[:2]), (key, *trees)):
            flight = self._flights.get(place)
            if not flight or flight.task.cancelling():
                flight = self._flights[place] = _Flight(asyncio.create_task(work()))
                flight.task.add_done_callback(functools.partial(self._landed, place))
                made: Made[_T] = await flight.wait()
                return made.value
            # Another request's error may be its own. If it is not, this one meets it again.
            with waiting(), suppress(Exception):
                if (value := await asyncio.to_thread(adopt, await flight.wait())) is not None:
                    return value
        return (await work()).value

    def _landed(self, place: tuple[str, ...], task: asyncio.Task[Made[Any]]) -> None:
        if (flight := self._flights.get(place)) and flight.task is task:
            del self._flights[place]
        if not task.cancelled():
            # Its waiters may have left, and asyncio would log an error that nobody asked for.
            task.exception()
