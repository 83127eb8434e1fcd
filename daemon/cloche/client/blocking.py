"""The client for code with no event loop. Threads may share one."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Self, Unpack

from cloche.client.blocking_session import BlockingSession, finish
from cloche.client.methods import Blocks, Methods
from cloche.client.session import Settings, T


class Client(Methods, Blocks):
    """What `connect` returns."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._session = BlockingSession(**settings)

    def close(self) -> None:
        finish(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _bind_unary(self, logic: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
        return lambda *arguments, **keywords: finish(logic(self._session, *arguments, **keywords))

    def _bind_stream(
        self, logic: Callable[..., AsyncGenerator[T, None]]
    ) -> Callable[..., Iterator[T]]:
        def iterate(*arguments: object, **keywords: object) -> Iterator[T]:
            replies = logic(self._session, *arguments, **keywords)
            try:
                while True:
                    yield finish(replies.asend(None))
            except StopAsyncIteration:
                return
            finally:
                finish(replies.aclose())

        return iterate


def connect(**settings: Unpack[Settings]) -> Client:
    """A client of the daemon of `home` (or `CLOCHE_HOME`), which its first call starts if need be.

    With `address` it uses that daemon, over TCP by the mutual TLS files in `certs`. With
    `start=False` it starts none. A call waits `patience_s` for a daemon to answer.
    """
    return Client(**settings)
