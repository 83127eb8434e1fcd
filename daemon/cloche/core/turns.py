"""Lets other calls in during a long stretch of work on the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from cloche.core.limits import LIMITS

_T = TypeVar("_T")


async def in_turns(items: Iterable[_T]) -> AsyncIterator[_T]:
    started_s = time.monotonic()
    for item in items:
        if time.monotonic() - started_s > LIMITS.turn_s:
            await asyncio.sleep(0)
            started_s = time.monotonic()
        yield item
