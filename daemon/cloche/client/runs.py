"""Turns "test this checkout" into a dispatch, with what only the caller's side knows."""

import os
import time
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypedDict, Unpack

from cloche.client import kept
from cloche.client.ignore import global_ignore
from cloche.client.lcov_files import check_place, write_lcov
from cloche.client.node import find_node
from cloche.client.session import Session, T
from cloche.core.errors import Reason, Refusal
from cloche.v1 import dispatch_pb2, result_pb2
from cloche.v1 import service_pb2 as pb
from cloche.worlds.file_view import file_sha256

Location = str | os.PathLike[str]

# A Node's libraries can change while its own file does not.
TOOLCHAIN_MEMORY_S = 10

# An eviction, a restart or an upgrade can come between the calls that make up one run.
_TOOLCHAIN_LOST = (Reason.TOOLCHAIN_UNKNOWN, Reason.ENTRYPOINT_DAMAGED)
_UPLOAD_LOST = (Reason.WORLD_NOT_ACCEPTED, Reason.FILE_DAMAGED)


class Options(TypedDict, total=False):
    """The keywords of `test`. Most are fields of `DispatchRequest` or of its `RunOptions`."""

    patterns: Iterable[Location]
    include: Iterable[Location]
    node: Location | None
    toolchain_digest: str
    request_id: str
    rev: str
    remember: bool
    use_accepted_world: bool
    pins: pb.Pins | None
    profile: str
    runner: str | None
    fresh: bool
    timeout_s: float | None
    deadline_s: float | None
    jobs: int
    fleet: bool
    script: str | None
    checks: bool
    name: str | None
    failed: bool
    bail: bool
    # This is (K, N), for the Kth of N shards.
    shard: tuple[int, int] | None
    retries: int
    repeat: int
    force_exit: bool
    update_snapshots: bool
    outputs: Iterable[str]
    output_dir: Location | None
    env: Mapping[str, str] | None
    runner_arguments: Iterable[str]
    inspect_port: int | None
    base: str | None
    coverage: bool
    # The merged lcov is written to this file. It implies `coverage`.
    lcov: Location | None
    # This is "files" or "functions".
    reuse: str | None


async def request(
    session: Session, repo: Location, files: Iterable[Location] = (), **options: Unpack[Options]
) -> pb.DispatchRequest:
    """The request that `test` would send, with its toolchain accepted and a `request_id`."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if options.get("output_dir") and not options.get("outputs"):
        raise Refusal(Reason.INVALID_REQUEST, "--output-dir needs an --output, to say which files.")
    workspace = os.path.abspath(repo)
    session.directories.add(workspace)
    runner = options.get("runner")
    try:
        message = pb.DispatchRequest(
            request_id=options.get("request_id") or os.urandom(16).hex(),
            workspace=workspace,
            files=_relative(files, workspace),
            patterns=_relative(options.get("patterns", ()), workspace),
            include=_relative(options.get("include", ()), workspace),
            rev=options.get("rev"),
            remember=options.get("remember"),
            use_accepted_world=options.get("use_accepted_world"),
            pins=options.get("pins"),
            profile=options.get("profile"),
            runner=f"RUNNER_{runner.upper()}" if runner else None,
            fresh=options.get("fresh"),
            file_timeout_ms=_milliseconds(options.get("timeout_s")),
            deadline_ms=_milliseconds(options.get("deadline_s")),
            jobs=options.get("jobs"),
            fleet=options.get("fleet"),
        )
        if (how := _run_options(options)).ByteSize():
            message.options.CopyFrom(how)
    except UnicodeError:
        advice = "Rename the file, or give an argument that is."
        raise Refusal(Reason.INVALID_REQUEST, f"A path or id is not UTF-8. {advice}") from None
    except (ValueError, OverflowError) as error:
        raise Refusal(Reason.INVALID_REQUEST, f"An option is not valid: {error}.") from None
    message.global_ignore = await session.offload(global_ignore, workspace)
    message.toolchain_digest = options.get("toolchain_digest") or await toolchain(
        session, options.get("node"), workspace, message.profile
    )
    return message


def _run_options(options: Options) -> dispatch_pb2.RunOptions:
    """Each keyword that is named as a field of `RunOptions` is that field."""
    names = dispatch_pb2.RunOptions.DESCRIPTOR.fields_by_name
    fields: dict[str, Any] = {name: value for name, value in options.items() if name in names}
    for name, value in fields.items():
        if names[name].is_repeated and isinstance(value, str):
            raise TypeError(f"{name} takes a collection, and not one string")
    fields["shard"], fields["shards"] = options.get("shard") or (0, 0)
    fields["coverage"] = bool(options.get("coverage") or options.get("lcov"))
    fields["reuse"] = f"REUSE_{reuse.upper()}" if (reuse := options.get("reuse")) else None
    return dispatch_pb2.RunOptions(**fields)


async def toolchain(
    session: Session, node: Location | None = None, directory: str = ".", profile: str = ""
) -> str:
    """Have the daemon accept `node`, or the caller's own, and return its digest."""
    session.directories.add(os.path.abspath(directory))
    if not node and await session.uploads() and (allowed := session.daemon.toolchains):
        # The caller's own Node is on another host.
        if not os.path.isabs(allowed[0]):
            return allowed[0]
        node = allowed[0]
    if session.remote and node and os.path.isabs(node):
        # The path is on the daemon's host.
        return await _accept(session, os.fspath(node), None, profile)
    path = await session.offload(find_node, node, directory)
    status = os.stat(path)
    stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
    known_stamp, accepted_s, digest = session.toolchains.get(path, (None, 0, ""))
    if known_stamp == stamp and time.monotonic() - accepted_s < TOOLCHAIN_MEMORY_S:
        return digest
    return await _accept(session, path, stamp, profile)


async def upload(session: Session, message: pb.DispatchRequest) -> pb.UploadedWorld | None:
    """Send what the daemon lacks of the request's checkout. None when the daemon reads it."""
    if not await session.uploads():
        return None
    from cloche.client.upload import send_checkout

    return await session.offload(send_checkout, session, message)


async def submit(session: Session, message: pb.DispatchRequest) -> pb.DispatchResponse:
    """Dispatch what `request` made."""
    return await _send(session, message, lambda sent: session.call(sent, pb.DispatchResponse))


async def plan(
    session: Session, repo: Location, files: Iterable[Location] = (), **options: Unpack[Options]
) -> pb.AdmitResponse:
    """What `test` would run, and which files it would reuse. No step and no test runs."""

    def admit(sent: pb.DispatchRequest) -> Awaitable[pb.AdmitResponse]:
        return session.call(pb.AdmitRequest(dispatch=sent, forecast=True), pb.AdmitResponse)

    return await _send(session, await request(session, repo, files, **options), admit)


async def follow(
    session: Session, message: pb.DispatchRequest, operation_id: str
) -> AsyncGenerator[pb.WatchOperationResponse, None]:
    """Yields the progress of what `submit` started, and last its result."""
    watching = pb.WatchOperationRequest(operation_id=operation_id)
    try:
        async with aclosing(session.stream(watching, pb.WatchOperationResponse)) as updates:
            async for update in updates:
                yield update
    except Refusal as refusal:
        if refusal.reason is not Reason.NOT_ALLOWED:
            raise
        # An identity that may dispatch and not watch can still wait for its result.
        result = (await submit(session, _waiting(message, True))).result
        yield pb.WatchOperationResponse(counts=result.counts, result=result)


def _waiting(message: pb.DispatchRequest, wait: bool) -> pb.DispatchRequest:
    repeat = pb.DispatchRequest()
    repeat.CopyFrom(message)
    repeat.wait = wait
    return repeat


async def _send(
    session: Session,
    message: pb.DispatchRequest,
    call: Callable[[pb.DispatchRequest], Awaitable[T]],
) -> T:
    """Sends the checkout first if need be, and mends each refusal that the client can, once."""
    reads_checkout = not (message.use_accepted_world or message.HasField("upload"))
    mended = set()
    while True:
        try:
            if reads_checkout and (uploaded := await upload(session, message)):
                sent = pb.DispatchRequest(upload=uploaded)
                sent.MergeFrom(message)
                return await call(sent)
            return await call(message)
        except Refusal as refusal:
            reason = refusal.reason
            # The refusal may have evicted a stored copy, which accepting again repairs.
            paths = _expire_toolchains(session, message.toolchain_digest)
            if reason in mended:
                raise
            mended.add(reason)
            if reason in _TOOLCHAIN_LOST and paths:
                message.toolchain_digest = await _accept(session, paths[0], None, message.profile)
            elif reason is Reason.OTHER_FILE_VIEW and reads_checkout:
                session.apart = True
                if paths:
                    message.toolchain_digest = await _accept(
                        session, paths[0], None, message.profile
                    )
            elif not (reason in _UPLOAD_LOST and reads_checkout and await session.uploads()):
                raise


def _expire_toolchains(session: Session, digest: str) -> list[str]:
    """The paths of this toolchain. They stay known, as another thread may be refused likewise."""
    accepted = {path: (None, 0.0, known[2]) for path, known in [*session.toolchains.items()]}
    session.toolchains.update(accepted)
    return [path for path, known in accepted.items() if known[2] == digest]


async def cancel(session: Session, message: pb.DispatchRequest) -> None:
    """Cancel what `submit` was sending, even if the daemon is still admitting it."""
    # A repeat joins the first sending at its T1.
    prepared = await submit(session, _waiting(message, False))
    cancelling = pb.CancelOperationRequest(operation_id=prepared.operation_id)
    await session.call(cancelling, pb.CancelOperationResponse)


async def run_tests(
    session: Session, repo: Location, files: Iterable[Location] = (), **options: Unpack[Options]
) -> result_pb2.Result:
    """Run tests of the checkout at `repo`, and wait for the result.

    Snapshots and outputs are written if that was asked for. Each that is refused gives a warning.
    """
    message = await request(session, repo, files, **options)
    message.wait = True
    if lcov := os.fspath(options.get("lcov") or ""):
        await session.offload(check_place, lcov)
    result = (await submit(session, message)).result
    refused: dict[str, str] = {}
    if message.options.update_snapshots:
        refused |= (await kept.write_snapshots(session, result, repo)).refused
    if directory := options.get("output_dir"):
        refused |= (await kept.write_outputs(session, result, directory)).refused
    if lcov and result.HasField("coverage"):
        await session.offload(write_lcov, lcov, await kept.lcov(session, result))
    for path, reason in refused.items():
        warnings.warn(f"{path!r} was not written, because {reason}.", stacklevel=1)
    return result


async def _accept(session: Session, path: str, stamp: object, profile: str) -> str:
    message = pb.AcceptToolchainRequest(path=path, profile=profile)
    try:
        reply = await session.call(message, pb.AcceptToolchainResponse)
    except Refusal as refusal:
        if refusal.reason is not Reason.OTHER_FILE_VIEW:
            raise
        session.apart = True
        message.sha256 = await session.offload(file_sha256, path)
        reply = await session.call(message, pb.AcceptToolchainResponse)
    session.toolchains[path] = (stamp, time.monotonic(), reply.digest)
    return reply.digest


def _relative(paths: Iterable[Location], workspace: str) -> list[str]:
    if isinstance(paths, str):
        raise TypeError(f"expected a list of paths, such as [{paths!r}]")
    names = []
    for location in paths:
        path = os.fspath(location)
        if os.path.isabs(path):
            # The shell and the kernel may spell the same directory through different links.
            if path.startswith(workspace + os.sep):
                path = os.path.relpath(path, workspace)
            else:
                path = os.path.relpath(os.path.realpath(path), os.path.realpath(workspace))
        names.append(path.replace(os.sep, "/"))
    return names


def _milliseconds(seconds: float | None) -> int:
    if seconds is not None and seconds <= 0:
        raise ValueError("a time must be above zero")
    return 0 if seconds is None else max(1, round(seconds * 1000))
