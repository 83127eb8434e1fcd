"""Keeps work on many files from holding up the event loop, at no cost to a run of few."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from cloche.core.limits import LIMITS

_T = TypeVar("_T")


async def paced(items: Iterable[_T]) -> AsyncIterator[_T]:
    for count, item in enumerate(items, 1):
        yield item
        if count % LIMITS.files_in_one_turn == 0:
            await asyncio.sleep(0)


async def aside(files: int, work: Callable[[], _T]) -> _T:
    return await asyncio.to_thread(work) if files > LIMITS.files_in_one_turn else work()
