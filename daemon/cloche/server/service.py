"""The calls of clients, each for an authenticated caller."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import structlog

from cloche.admission.admission import Admission
from cloche.archive.archive import Archive
from cloche.core.errors import Reason, Refusal
from cloche.core.identities import LOCAL_CALLER
from cloche.core.limits import LIMITS
from cloche.core.version import VERSION, is_older
from cloche.execution.slots import Slots
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.reuse.exports import Exports
from cloche.reuse.imports import Imports
from cloche.runtime.runtime import Runtime
from cloche.server.code import code_stamp
from cloche.server.cursors import Cursors, event_digest
from cloche.server.janitor import Janitor
from cloche.server.requests import check_fields, check_same_file, same_node
from cloche.server.shares import Shares
from cloche.v1 import passes_pb2
from cloche.v1 import service_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest, ArchiveReadResponse
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.objects_pb2 import UploadObjectsRequest, UploadObjectsResponse
from cloche.v1.result_pb2 import FileSummary

log = structlog.get_logger()


@dataclass(frozen=True)
class Service:
    """Each method is the call of the same name, in snake case."""

    runtime: Runtime
    admission: Admission
    forecast: Callable[[FrozenDispatch], list[FileSummary]]
    ledger: Ledger
    keys: Keys
    janitor: Janitor
    address: str
    tcp_address: str
    slots: Slots
    shares: Shares
    # The stamp of the code that it started with is None unless a client started it.
    code: object
    # This answers the calls of workers, and is None without a fleet.
    worker_service: object
    cursors: Cursors
    exports: Exports
    imports: Imports
    # This is done once the daemon has given way to a successor.
    retired: asyncio.Future[None] = field(default_factory=asyncio.Future)

    async def describe_daemon(
        self, caller: str, request: pb.DescribeDaemonRequest
    ) -> pb.DescribeDaemonResponse:
        local, active = caller == LOCAL_CALLER, self.runtime.active.values()
        auto_started = self.code is not None
        identity = self.admission.identities.limiting(caller)
        replaceable = local and auto_started and not self.runtime.busy
        outdated = replaceable and self.code != code_stamp()
        successor = replaceable and not self.retired.done() and request.successor
        if successor and (outdated or is_older(VERSION, successor)):
            self.retired.set_result(None)
            # With nothing to wait for, this shuts out new runs before any other call is served.
            await self.runtime.drain()
        return pb.DescribeDaemonResponse(
            version=VERSION,
            pid=os.getpid() if local else 0,
            address=self.address if local else self.tcp_address,
            tcp_address=self.tcp_address,
            caller=caller,
            capabilities=self.runtime.capabilities,
            public_key=self.keys.public_pem,
            slots=self.slots.count,
            active_operations=sum(local or each.dispatch.caller == caller for each in active),
            auto_started=auto_started,
            outdated=outdated,
            retiring=self.retired.done(),
            has_roots=bool(identity and identity.roots),
            toolchains=identity.toolchains if identity else (),
        )

    async def upload_objects(
        self, caller: str, request: UploadObjectsRequest
    ) -> UploadObjectsResponse:
        async with self.admission.store.gate.entered():
            wanted = await asyncio.to_thread(self.admission.worlds.uploads.receive, caller, request)
        return UploadObjectsResponse(wanted=wanted)

    async def accept_toolchain(
        self, caller: str, request: pb.AcceptToolchainRequest
    ) -> pb.AcceptToolchainResponse:
        profile = request.profile or self.admission.default_profile
        identity = self.admission.identities.limiting(caller)
        if request.sha256 and not identity:
            await asyncio.to_thread(check_same_file, request.path, request.sha256)
        digest, version = await self.admission.toolchains.accept(request.path, profile, identity)
        return pb.AcceptToolchainResponse(digest=digest, node_version=version)

    async def accept_world(
        self, caller: str, request: pb.AcceptWorldRequest
    ) -> pb.AcceptWorldResponse:
        accepted = await self.runtime.accept_world(caller, request)
        return pb.AcceptWorldResponse(
            world_digest=accepted.world_digest,
            epoch=accepted.epoch,
            world=accepted.world,
            dependencies=accepted.dependencies,
        )

    async def admit(self, caller: str, request: pb.AdmitRequest) -> pb.AdmitResponse:
        check_fields(request)
        dispatch = await self.runtime.admit(caller, request.dispatch)
        files = await asyncio.to_thread(self.forecast, dispatch) if request.forecast else ()
        return pb.AdmitResponse(dispatch=dispatch, files=files)

    async def dispatch(self, caller: str, request: pb.DispatchRequest) -> pb.DispatchResponse:
        check_fields(request)
        try:
            operation_id = await self.runtime.dispatch(caller, request)
        except Refusal as refusal:
            if refusal.reason is not Reason.REQUEST_CONFLICT:
                raise
            # An upgrade gives the same Node another digest, and a retry across it must still join.
            first = self.ledger.request(caller, request.request_id)
            images = self.admission.images
            if not first or not same_node(
                images, first.prepared.dispatch, request.toolchain_digest
            ):
                raise
            request.toolchain_digest = first.prepared.dispatch.toolchain_digest
            operation_id = await self.runtime.dispatch(caller, request)
        answer = pb.DispatchResponse(operation_id=operation_id)
        if request.wait or operation_id not in self.runtime.active:
            answer.result.CopyFrom(await self.runtime.result(caller, operation_id))
        return answer

    async def get_operation(
        self, caller: str, request: pb.GetOperationRequest
    ) -> pb.GetOperationResponse:
        stored = self.runtime.find(caller, request.operation_id)
        operation = pb.Operation(
            operation_id=stored.called.operation_id,
            caller=stored.called.caller,
            request_id=stored.called.request_id,
            workspace=stored.prepared.dispatch.workspace,
            prepared_unix_ms=stored.prepared_unix_ms,
        )
        plan = stored.planned.plan if stored.planned else None
        if not stored.settled:
            dispatch = stored.prepared.dispatch
            return pb.GetOperationResponse(operation=operation, dispatch=dispatch, plan=plan)
        result = stored.settled.result
        operation.verdict = result.verdict
        operation.counts.CopyFrom(result.counts)
        if request.hydrate and result.archives:
            result = await asyncio.to_thread(self._archive().hydrate, caller, result)
        return pb.GetOperationResponse(
            operation=operation,
            dispatch=stored.prepared.dispatch,
            result=result,
            receipt=stored.settled.receipt,
            plan=plan,
        )

    async def watch_operation(
        self, caller: str, request: pb.WatchOperationRequest
    ) -> AsyncIterator[pb.WatchOperationResponse]:
        operation_id = self.runtime.find(caller, request.operation_id).called.operation_id
        operation = self.runtime.active.get(operation_id)
        sent, last = 0, None
        while operation and not operation.settled.done():
            waiting_for = str(operation.blocked_by or "")
            if (state := (len(operation.summaries), list(operation.running), waiting_for)) != last:
                finished, sent, last = operation.summaries[sent:], state[0], state
                yield pb.WatchOperationResponse(
                    finished=finished,
                    running=state[1],
                    counts=operation.builder.counts,
                    waiting_for=waiting_for,
                )
            await asyncio.wait([operation.settled], timeout=LIMITS.progress_interval_s)
        result = await (
            operation.settled if operation else self.runtime.result(caller, operation_id)
        )
        finished = operation.summaries[sent:] if operation else []
        yield pb.WatchOperationResponse(finished=finished, counts=result.counts, result=result)

    async def cancel_operation(
        self, caller: str, request: pb.CancelOperationRequest
    ) -> pb.CancelOperationResponse:
        name, owner = request.operation_id, caller
        # An admin's own request may be named after another's operation.
        is_any = caller == LOCAL_CALLER and not self.ledger.request(caller, name)
        if is_any and (stored := self.ledger.operation(name)):
            owner = stored.called.caller
        cancelled = await self.runtime.cancel(owner, name)
        if cancelled and owner != caller:
            log.info("cancelled", operation=name, owner=owner)
        return pb.CancelOperationResponse(cancelled=cancelled)

    async def list_operations(
        self, caller: str, request: pb.ListOperationsRequest
    ) -> pb.ListOperationsResponse:
        check_fields(request)
        whose = None if request.all_callers else request.caller or caller
        if caller not in (whose, LOCAL_CALLER):
            message = "Only an admin, on the daemon's Unix socket, may list others' operations."
            raise Refusal(Reason.NOT_ALLOWED, message)
        token = request.page_token
        if token and not (token.isascii() and token.isdigit() and len(token) < 19):
            message = "`page_token` must be the `next_page_token` of an earlier answer."
            raise Refusal(Reason.INVALID_REQUEST, message)
        size = min(request.page_size or LIMITS.default_page_size, LIMITS.page_size)
        before = int(token) if token else None
        found = self.ledger.operations(whose, before, size + 1, running=request.running)
        return pb.ListOperationsResponse(
            operations=[operation for _, operation in found[:size]],
            next_page_token=str(found[size - 1][0]) if len(found) > size else "",
        )

    async def watch_ledger(
        self, caller: str, request: pb.WatchLedgerRequest
    ) -> AsyncIterator[pb.WatchLedgerResponse]:
        cursor = request.cursor
        self.cursors.check(caller, cursor, request.cursor_digest)
        while True:
            head = self.ledger.head
            events = self.ledger.events(caller, cursor, LIMITS.default_page_size)
            if events:
                await self.cursors.sending(caller, events[-1].sequence)
            for event in events:
                yield pb.WatchLedgerResponse(event=event, digest=event_digest(event))
                cursor = event.sequence
            if not events:
                if request.until_caught_up:
                    return
                await self.runtime.ledger_grew(head)

    async def archive_read(self, caller: str, request: ArchiveReadRequest) -> ArchiveReadResponse:
        return await asyncio.to_thread(self._archive().read, caller, request)

    async def export_passes(
        self, caller: str, request: passes_pb2.ExportPassesRequest
    ) -> passes_pb2.ExportPassesResponse:
        check_fields(request)
        return await asyncio.to_thread(self.exports.write, caller, request.workspace)

    async def import_passes(
        self, caller: str, request: passes_pb2.ImportPassesRequest
    ) -> passes_pb2.ImportPassesResponse:
        check_fields(request)
        return await asyncio.to_thread(self.imports.add, caller, request.file, request.keys)

    async def collect_garbage(
        self, _caller: str, request: pb.CollectGarbageRequest
    ) -> pb.CollectGarbageResponse:
        answer = pb.CollectGarbageResponse()
        budget_bytes = (
            request.store_budget_bytes if request.HasField("store_budget_bytes") else None
        )
        answer.store_bytes, answer.store_freed_bytes = await self.janitor.collect(budget_bytes)
        # This comes second, since on a full disk an expiry needs room for its marks.
        if request.HasField("archive_age_s") and (archive := self.runtime.archive):
            before_unix_ms = round((time.time() - request.archive_age_s) * 1000)
            expired = await asyncio.to_thread(archive.expire, before_unix_ms)
            answer.archives_expired, answer.archives_freed_bytes = expired
        return answer

    async def list_shares(
        self, _caller: str, _request: pb.ListSharesRequest
    ) -> pb.ListSharesResponse:
        return pb.ListSharesResponse(shares=self.shares.listed())

    async def set_share(self, _caller: str, request: pb.SetShareRequest) -> pb.SetShareResponse:
        check_fields(request)
        share = self.shares.set(request.caller, request.weight)
        log.info("share", identity=share.caller, weight=share.weight)
        return pb.SetShareResponse(share=share)

    def _archive(self) -> Archive:
        if not self.runtime.archive:
            message = "This daemon has no archive, and so has issued no reference."
            raise Refusal(Reason.ARCHIVE_UNKNOWN, message)
        return self.runtime.archive
