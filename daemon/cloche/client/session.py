"""A connection that outlives daemons: it starts one, reconnects, and repeats calls.

The logic is written once, as coroutines. The blocking client's transport never suspends, so it
runs them with no event loop.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import grpc
from google.protobuf.message import Message

from cloche.client.errors import NotServing, Unavailable, explain, may_retry
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.signing import KEY_HEADER, KEY_VARIABLES, check_signer, header_value
from cloche.core.version import VERSION, is_older
from cloche.v1 import service_pb2 as pb
from cloche.worlds import file_view

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)

OUTAGES_PER_CALL = 30
GREETING_TIMEOUT_S = 10
# An older daemon ignores the fields that it does not know, and does not retire when asked.
FIRST_STRICT_VERSION = "0.2.0"
CHANNEL_OPTIONS = (
    # Each connection gets a new channel. A shared subchannel would keep a dead daemon's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
    # A refusal's message travels in the trailers, twice.
    ("grpc.max_metadata_size", 1 << 20),
)
# A proxy drops a silent connection, and a host that dies closes none.
TCP_OPTIONS = (
    *CHANNEL_OPTIONS,
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Settings(TypedDict, total=False):
    """The keywords of `connect`."""

    home: str | os.PathLike[str] | None
    address: str | None
    certs: str | os.PathLike[str] | None
    upload: bool | None
    start: bool
    patience_s: float


class Session(ABC):
    """The state and the logic that both clients share. A subclass gives it a transport."""

    def __init__(
        self,
        *,
        home: str | os.PathLike[str] | None = None,
        address: str | None = None,
        certs: str | os.PathLike[str] | None = None,
        upload: bool | None = None,
        start: bool = True,
        patience_s: float = 30,
    ) -> None:
        self.home = Home(home)
        self.address = address
        self.certs = certs
        self._upload = upload
        self.daemon = pb.DescribeDaemonResponse()
        self.remote = address is not None and not address.startswith("unix:")
        self._credentials = _credentials(certs) if self.remote else None
        self._start = start and address is None
        self._patience_s = patience_s
        self._channel: Any = None
        self._closed = False
        # A daemon that this session starts runs nothing that these directories' checkouts hold.
        self.directories: set[str] = set()
        # The daemon has said that it sees other files than this process does.
        self.apart = False
        # The header goes with each call, since a channel may reconnect to another daemon unseen.
        shares_paths = not self.remote and upload is not False
        self._headers = {file_view.HEADER: file_view.file_view()} if shares_paths else {}
        # A client that only looks at a daemon, or stops it, must reach one with any key.
        self._private_pem, public_pem = _supplied_halves() if start else ("", "")
        if public_pem:
            self._headers[KEY_HEADER] = header_value(public_pem)
        # This maps a Node's path to its stamp, the time when it was accepted, and its digest.
        self.toolchains: dict[str, tuple[object, float, str]] = {}

    @property
    @abstractmethod
    def library(self) -> Any:
        """`grpc` or `grpc.aio`, which make channels alike."""

    @abstractmethod
    async def resolve(self, outcome: Any) -> Any:
        """The value of what a channel's method returned."""

    @abstractmethod
    def replies(self, call: Any) -> AsyncGenerator[Any, None]: ...

    @abstractmethod
    async def offload(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that may block."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    async def uploads(self) -> bool:
        """Whether checkouts are sent. Only an identity's roots say that a disk is shared."""
        if self._upload is None and self.address is None:
            return self.apart
        await self._connection()
        return not self.daemon.has_roots if self._upload is None else self._upload

    async def call(self, request: Message, reply: type[Reply]) -> Reply:
        """Every call of the API is safe to repeat, `Dispatch` thanks to its `request_id`."""
        outages = 0
        while True:
            channel = await self._connection()
            _check_understood(request, self.daemon.version)
            try:
                return await self._send(channel, request, reply)
            except grpc.RpcError as error:
                if not may_retry(error):
                    raise explain(error) from None
            await self._outwait(channel, outages)
            outages += 1

    async def stream(self, request: Message, reply: type[Reply]) -> AsyncGenerator[Reply, None]:
        """After an outage `request` is sent again, so its owner can keep a cursor in it."""
        outages = 0
        while True:
            channel = await self._connection()
            call = _method(channel.unary_stream, request, reply)(request)
            message = reply()
            try:
                async for message in self.replies(call):
                    outages = 0
                    yield message
                if _may_end(request, message):
                    return
            except grpc.RpcError as error:
                if not may_retry(error):
                    raise explain(error) from None
            finally:
                call.cancel()
            await self._outwait(channel, outages)
            outages += 1

    async def close(self) -> None:
        self._closed = True
        if channel := self._channel:
            self._channel = None
            await self.resolve(channel.close())

    async def _send(
        self, channel: Any, request: Message, reply: type[Reply], timeout_s: float | None = None
    ) -> Reply:
        method = _method(channel.unary_unary, request, reply)
        answer: Reply = await self.resolve(
            method(request, timeout=timeout_s, metadata=tuple(self._headers.items()))
        )
        return answer

    async def _outwait(self, channel: Any, outages: int) -> None:
        if outages >= OUTAGES_PER_CALL:
            raise Unavailable(f"The daemon went away {outages} times during one call. See its log.")
        # Other calls may still be draining on the channel. It closes when they let go of it.
        if self._channel is channel:
            self._channel = None
        await self.sleep(min(0.01 * 2**outages, 1))

    async def _connection(self) -> Any:
        deadline_s = time.monotonic() + self._patience_s
        launch = None
        replaced = False
        pause_s = 0.01
        while not self._channel:
            if self._closed:
                raise Unavailable("The client is closed.")
            try:
                channel, daemon = await self._greet(succeed=self._start and not replaced)
            except Unavailable:
                if self._start and launch is None:
                    from cloche.client.launch import Launch

                    launch = Launch(self.home, [*self.directories], self._private_pem)
                if launch and not self._channel:
                    launch.advance()
                if time.monotonic() >= deadline_s:
                    raise
                await self.sleep(pause_s)
                pause_s = min(pause_s * 1.1, 0.5)
                continue
            if launch:
                launch.finish(daemon.pid)
            if self._start and daemon.retiring and time.monotonic() < deadline_s:
                replaced = True
                await self.sleep(pause_s)
            elif self._start and not replaced and _needs_a_signal(daemon):
                from cloche.client.launch import stop_daemon

                await self.offload(stop_daemon, self.home, daemon.pid)
                replaced, deadline_s = True, time.monotonic() + self._patience_s
            else:
                check_signer(daemon.public_key, self._headers.get(KEY_HEADER))
                self._channel, self.daemon = self._channel or channel, daemon
                return self._channel
        return self._channel

    async def _greet(self, *, succeed: bool) -> tuple[Any, pb.DescribeDaemonResponse]:
        try:
            target = self.address or self.home.address.read_text(encoding="utf-8").strip()
        except OSError:
            raise NotServing(f"No daemon is serving {self.home.root}.") from None
        if self._credentials:
            channel = self.library.secure_channel(target, self._credentials, TCP_OPTIONS)
        else:
            channel = self.library.insecure_channel(target, CHANNEL_OPTIONS)
        try:
            request = pb.DescribeDaemonRequest(successor=VERSION if succeed else "")
            reply = pb.DescribeDaemonResponse
            return channel, await self._send(channel, request, reply, GREETING_TIMEOUT_S)
        except grpc.RpcError as error:
            await self.resolve(channel.close())
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise Unavailable(f"The daemon at {target} does not answer.") from None
            if may_retry(error):
                advice = " If it is running, check the certificates." if self.remote else ""
                message = f"No daemon answers at {target}: {error.details()}{advice}"
                raise NotServing(message) from None
            raise explain(error) from None


def _method(kind: Any, request: Message, reply: type[Message]) -> Any:
    name = request.DESCRIPTOR.name.removesuffix("Request")
    service = next(iter(request.DESCRIPTOR.file.services_by_name), "ClocheService")
    path = f"/cloche.v1.{service}/{name}"
    return kind(path, type(request).SerializeToString, reply.FromString)


def _may_end(request: Message, last: Message) -> bool:
    """Any other end of a stream is a daemon that is stopping."""
    if isinstance(request, pb.WatchLedgerRequest):
        return request.until_caught_up
    return not isinstance(last, pb.WatchOperationResponse) or last.HasField("result")


def _needs_a_signal(daemon: pb.DescribeDaemonResponse) -> bool:
    """Whether it is due to be replaced, and too old to retire by itself. Its runs come first."""
    idle = daemon.auto_started and not daemon.active_operations
    return idle and is_older(daemon.version, FIRST_STRICT_VERSION)


def _check_understood(request: Message, version: str) -> None:
    if isinstance(request, pb.AdmitRequest):
        is_new = request.forecast or request.dispatch.HasField("options")
    else:
        is_new = isinstance(request, pb.DispatchRequest) and request.HasField("options")
    if is_new and is_older(version, FIRST_STRICT_VERSION):
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"The daemon is version {version}, and would ignore part of this request."
            " Try again when its runs have ended, or upgrade it.",
        )


def _supplied_halves() -> tuple[str, str]:
    """The private and the public PEM of the key that a variable supplies, if one does."""
    if any(map(os.environ.get, KEY_VARIABLES)):
        from cloche.client.signing_key import supplied_key
        from cloche.ledger.halves import private_half, public_half

        if key := supplied_key():
            return private_half(key), public_half(key)
    return "", ""


def _credentials(certs: str | os.PathLike[str] | None) -> grpc.ChannelCredentials:
    directory = certs or os.environ.get("CLOCHE_CERTS")
    advice = (
        "Name a directory that holds ca.pem, cert.pem and key.pem with --certs or CLOCHE_CERTS."
    )
    if not directory:
        raise Unavailable(f"A daemon on TCP needs mutual TLS. {advice}")
    try:
        pems = [Path(directory, name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]
    except OSError as error:
        raise Unavailable(f"Cannot read {error.filename}: {error.strerror}. {advice}") from None
    return grpc.ssl_channel_credentials(*pems)
