"""The client for asyncio. Tasks of one event loop may share one."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any, Self, Unpack

import grpc.aio

from cloche.client.methods import Awaits, Methods
from cloche.client.session import Session, Settings, T


class _AsyncSession(Session):
    """Each call suspends the task that makes it."""

    library = grpc.aio

    async def resolve(self, outcome: Any) -> Any:
        # Awaited directly, grpc.aio swaps a cancellation for a new one of its own. anyio then
        # takes that for a stranger's, and ends the caller's whole task group.
        waiting = asyncio.ensure_future(outcome)
        try:
            return await asyncio.shield(waiting)
        finally:
            waiting.cancel()

    async def replies(self, call: Any) -> AsyncGenerator[Any, None]:
        async for message in call:
            yield message

    async def offload(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.to_thread(function, *arguments)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class AsyncClient(Methods, Awaits):
    """What `connect_async` returns."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._session = _AsyncSession(**settings)

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _bind_unary(self, logic: Callable[..., T]) -> Callable[..., T]:
        return partial(logic, self._session)

    _bind_stream = _bind_unary


def connect_async(**settings: Unpack[Settings]) -> AsyncClient:
    """As `connect`, with methods to await."""
    return AsyncClient(**settings)
