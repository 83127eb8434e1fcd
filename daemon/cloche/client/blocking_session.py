"""A session whose transport never suspends, so that its coroutines run with no event loop."""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

import grpc

from cloche.client.session import Session, T


class BlockingSession(Session):
    """Each call blocks the thread that makes it."""

    library = grpc

    async def resolve(self, outcome: Any) -> Any:
        return outcome

    async def replies(self, call: Any) -> AsyncGenerator[Any, None]:
        for message in call:
            yield message

    async def offload(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The value of a coroutine that awaits only a blocking session."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call was suspended")
