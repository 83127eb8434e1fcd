"""The client for code with no event loop. Threads may share one."""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Self, Unpack

import grpc

from cloche.client.methods import Methods
from cloche.client.session import Session, Settings, T


class _BlockingSession(Session):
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


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call was suspended")


class Client(Methods):
    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._session = _BlockingSession(**settings)

    def close(self) -> None:
        _finish(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _bind_unary(self, logic: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
        return lambda *arguments, **keywords: _finish(logic(self._session, *arguments, **keywords))

    def _bind_stream(
        self, logic: Callable[..., AsyncGenerator[T, None]]
    ) -> Callable[..., Iterator[T]]:
        def iterate(*arguments: object, **keywords: object) -> Iterator[T]:
            replies = logic(self._session, *arguments, **keywords)
            try:
                while True:
                    yield _finish(replies.asend(None))
            except StopAsyncIteration:
                return
            finally:
                _finish(replies.aclose())

        return iterate


def connect(**settings: Unpack[Settings]) -> Client:
    """A client of the daemon of `home` (or `CLOCHE_HOME`), which its first call starts if need be.

    With `address` it uses that daemon, over TCP by the mutual TLS files in `certs`. With
    `start=False` it starts none. A call waits `patience_s` for a daemon to answer.
    """
    return Client(**settings)
