"""The methods that both clients have, each typed for the client that it is called on."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from google.protobuf.message import Message

from cloche.client import kept, passes, runs
from cloche.client.session import Reply, Session
from cloche.v1 import archive_pb2
from cloche.v1 import service_pb2 as pb

P = ParamSpec("P")
R = TypeVar("R")


class Blocks:
    """Marks a client whose methods return their answers."""


class Awaits:
    """Marks a client whose methods are awaited."""


class Unary(Generic[P, R]):
    """A method with one answer."""

    def __init__(self, logic: Callable[Concatenate[Session, P], Coroutine[Any, Any, R]]) -> None:
        self._logic = logic
        self.__doc__ = logic.__doc__

    @overload
    def __get__(self, client: Blocks, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Awaits, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self if client is None else client._bind_unary(self._logic)


class Stream(Generic[P, R]):
    """A method whose answers are iterated over."""

    def __init__(self, logic: Callable[Concatenate[Session, P], AsyncGenerator[R, None]]) -> None:
        self._logic = logic
        self.__doc__ = logic.__doc__

    @overload
    def __get__(self, client: Blocks, owner: type) -> Callable[P, Generator[R, None, None]]: ...
    @overload
    def __get__(self, client: Awaits, owner: type) -> Callable[P, AsyncGenerator[R, None]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self if client is None else client._bind_stream(self._logic)


def _rpc(request: Callable[P, Message], reply: type[Reply]) -> Unary[P, Reply]:
    """A method whose keywords are the fields of `request`."""

    async def call(session: Session, /, *none: P.args, **fields: P.kwargs) -> Reply:
        return await session.call(request(*none, **fields), reply)

    return Unary(call)


async def _call(session: Session, request: Message, reply: type[Message]) -> Any:
    """Makes any unary call, given its messages."""
    return await session.call(request, reply)


def _watch_operation(
    session: Session, operation_id: str
) -> AsyncGenerator[pb.WatchOperationResponse, None]:
    """Yields progress, and last the result. Progress starts over when the daemon does."""
    request = pb.WatchOperationRequest(operation_id=operation_id)
    return session.stream(request, pb.WatchOperationResponse)


async def _watch_ledger(
    session: Session, cursor: int = 0, until_caught_up: bool = False, cursor_digest: str = ""
) -> AsyncGenerator[pb.WatchLedgerResponse, None]:
    """Yields each event after `cursor`, once, however often the daemon restarts."""
    request = pb.WatchLedgerRequest(
        cursor=cursor, until_caught_up=until_caught_up, cursor_digest=cursor_digest
    )
    async with aclosing(session.stream(request, pb.WatchLedgerResponse)) as replies:
        async for reply in replies:
            request.cursor, request.cursor_digest = reply.event.sequence, reply.digest
            yield reply


class Methods:
    """Each call of the service, and the conveniences above them."""

    test = Unary(runs.run_tests)
    request = Unary(runs.request)
    submit = Unary(runs.submit)
    follow = Stream(runs.follow)
    plan = Unary(runs.plan)
    cancel = Unary(runs.cancel)
    toolchain = Unary(runs.toolchain)
    upload = Unary(runs.upload)
    kept_files = Unary(kept.kept_files)
    lcov = Unary(kept.lcov)
    write_snapshots = Unary(kept.write_snapshots)
    write_outputs = Unary(kept.write_outputs)
    export_passes = Unary(passes.export_passes)
    import_passes = Unary(passes.import_passes)
    call = Unary(_call)

    describe_daemon = _rpc(pb.DescribeDaemonRequest, pb.DescribeDaemonResponse)
    accept_toolchain = _rpc(pb.AcceptToolchainRequest, pb.AcceptToolchainResponse)
    accept_world = _rpc(pb.AcceptWorldRequest, pb.AcceptWorldResponse)
    admit = _rpc(pb.AdmitRequest, pb.AdmitResponse)
    dispatch = _rpc(pb.DispatchRequest, pb.DispatchResponse)
    get_operation = _rpc(pb.GetOperationRequest, pb.GetOperationResponse)
    cancel_operation = _rpc(pb.CancelOperationRequest, pb.CancelOperationResponse)
    list_operations = _rpc(pb.ListOperationsRequest, pb.ListOperationsResponse)
    archive_read = _rpc(archive_pb2.ArchiveReadRequest, archive_pb2.ArchiveReadResponse)
    collect_garbage = _rpc(pb.CollectGarbageRequest, pb.CollectGarbageResponse)
    list_shares = _rpc(pb.ListSharesRequest, pb.ListSharesResponse)
    set_share = _rpc(pb.SetShareRequest, pb.SetShareResponse)
    watch_operation = Stream(_watch_operation)
    watch_ledger = Stream(_watch_ledger)
