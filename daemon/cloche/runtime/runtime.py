"""Takes each operation from its request to its one result. The only caller of the writers."""

import asyncio
import errno
import functools
import uuid
from collections.abc import Callable
from typing import TypeVar

import structlog

from cloche.admission.admission import Admission
from cloche.archive.archive import Archive
from cloche.core.errors import Fault, Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest
from cloche.execution.executor import Executor, Work
from cloche.ledger.ledger import Ledger, Stored
from cloche.runtime.operation import Operation
from cloche.runtime.recovery import check_replay
from cloche.v1 import service_pb2 as pb
from cloche.v1.dispatch_pb2 import Capabilities, FrozenDispatch
from cloche.v1.ledger_pb2 import Called, WorldAccepted
from cloche.v1.result_pb2 import VERDICT_CANCELLED, Result, Verdict

_T = TypeVar("_T")
# How a caller waits, and the state of its machine, are no part of what it asked to run.
_NOT_ASKED = ("request_id", "wait", "jobs", "global_ignore")

log = structlog.get_logger()


class Runtime:
    def __init__(
        self, ledger: Ledger, archive: Archive | None, admission: Admission, executor: Executor
    ) -> None:
        self._ledger = ledger
        self._admission = admission
        self._executor = executor
        self.archive = archive
        self.capabilities = Capabilities(archive=archive is not None)
        self.active: dict[str, Operation] = {}
        self._admitting: dict[tuple[str, str], asyncio.Task[str]] = {}
        self._executing: dict[str, asyncio.Task[None]] = {}
        self._settling: set[asyncio.Task[None]] = set()
        self._grown = asyncio.Event()
        self._draining = False

    def recover(self) -> None:
        for stored in self._ledger.unsettled():
            self._begin(stored, jobs=0, replay=True)

    async def accept_world(self, caller: str, request: pb.AcceptWorldRequest) -> WorldAccepted:
        accepted = await self._admission.world(caller, request)
        if accepted != self._ledger.accepted(caller, accepted.workspace):
            self._ledger.accept_world(accepted)
            self._announce()
        self._admission.remember(caller, request)
        return accepted

    async def admit(self, caller: str, request: pb.DispatchRequest) -> FrozenDispatch:
        return await self._admission.admit(caller, request, self.capabilities)

    async def dispatch(self, caller: str, request: pb.DispatchRequest) -> str:
        """The id of the one operation for this request, once its T1 is durable."""
        if not 0 < len(request.request_id.encode()) <= LIMITS.request_id_bytes:
            message = (
                f"Give a `request_id` of 1 to {LIMITS.request_id_bytes} bytes, such as a UUID."
            )
            raise Refusal(Reason.INVALID_REQUEST, message)
        key = caller, request.request_id
        await self._admitted(key)
        digest = _request_digest(request)
        if stored := self._ledger.request(*key):
            if stored.called.request_digest != digest:
                message = (
                    f"The request id {request.request_id!r} already names a different run,"
                    f" {stored.called.operation_id}. Repeat that request exactly, or use a new id."
                )
                raise Refusal(Reason.REQUEST_CONFLICT, message)
            return stored.called.operation_id
        if self._draining:
            raise Refusal(Reason.SHUTTING_DOWN, "The daemon is stopping. Send the request again.")
        if len(self.active) + len(self._admitting) >= LIMITS.active_operations:
            message = f"{LIMITS.active_operations} runs are waiting. Send it again when some end."
            raise Refusal(Reason.QUEUE_FULL, message)
        # A task of its own, since a caller that goes away cancels nothing.
        task = self._admitting[key] = asyncio.create_task(self._prepare(caller, request, digest))
        return await asyncio.shield(task)

    def find(self, caller: str, name: str) -> Stored:
        stored = self._ledger.operation(name)
        if not stored or stored.called.caller != caller:
            stored = self._ledger.request(caller, name)
        if not stored:
            message = f"There is no operation {name[:300]!r}. `cloche log` lists them."
            raise Refusal(Reason.OPERATION_UNKNOWN, message)
        return stored

    async def result(self, caller: str, operation_id: str) -> Result:
        if operation := self.active.get(operation_id):
            return await asyncio.shield(operation.settled)
        if not (settled := self.find(caller, operation_id).settled):
            message = f"Operation {operation_id} could not be settled. Run `cloche verify`."
            raise Refusal(Reason.LEDGER_DAMAGED, message)
        return settled.result

    async def cancel(self, caller: str, name: str) -> bool:
        await self._admitted((caller, name))
        stored = self.find(caller, name)
        if stored.settled:
            return stored.settled.result.verdict == VERDICT_CANCELLED
        operation_id = stored.called.operation_id
        if not stored.cancelled:
            self._ledger.commit_cancel(operation_id)
            self._announce()
        if operation := self.active.get(operation_id):
            operation.cancelled = True
        if execution := self._executing.pop(operation_id, None):
            execution.cancel()
        return True

    async def ledger_grew(self, head: int) -> None:
        while self._ledger.head <= head:
            await self._grown.wait()

    async def drain(self) -> None:
        """Lets runs finish for a bounded time. The next daemon recovers those that do not."""
        self._draining = True
        try:
            async with asyncio.timeout(LIMITS.drain_s):
                while tasks := {*self._admitting.values(), *self._settling}:
                    await asyncio.wait(tasks)
        except TimeoutError:
            tasks = {*self._admitting.values(), *self._settling}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _admitted(self, key: tuple[str, str]) -> None:
        while task := self._admitting.get(key):
            await asyncio.wait([task])

    async def _prepare(self, caller: str, request: pb.DispatchRequest, digest: str) -> str:
        called = Called(
            operation_id=uuid.uuid4().hex,
            caller=caller,
            request_id=request.request_id,
            request_digest=digest,
        )
        try:
            stored = self._ledger.commit_prepared(called, await self.admit(caller, request))
        finally:
            del self._admitting[caller, request.request_id]
        self._announce()
        self._begin(stored, request.jobs, replay=False)
        self._admission.remember(caller, request)
        return called.operation_id

    def _begin(self, stored: Stored, jobs: int, *, replay: bool) -> None:
        operation_id = stored.called.operation_id
        writer = self.archive.writer(operation_id) if self.archive else None
        operation = self.active[operation_id] = Operation(stored.prepared, writer)
        operation.cancelled = stored.cancelled
        execution = asyncio.create_task(self._execute(operation, stored if replay else None, jobs))
        self._executing[operation_id] = execution
        settling = asyncio.create_task(self._settle(operation, execution))
        self._settling.add(settling)
        settling.add_done_callback(self._settling.discard)

    async def _execute(self, operation: Operation, replayed: Stored | None, jobs: int) -> None:
        if operation.cancelled:
            return
        if replayed:
            await check_replay(replayed, self.capabilities, self._admission)
            await _when_there_is_room(functools.partial(self._ledger.commit_attempt, operation.id))
            self._announce()
        dispatch = operation.dispatch
        groups = [(group, group.files) for group in dispatch.groups]
        deadline = asyncio.timeout(dispatch.deadline_ms / 1000)
        try:
            async with deadline:
                work = Work(operation.id, dispatch, groups, jobs)
                await self._executor.execute(work, operation.progress)
        except TimeoutError:
            if not deadline.expired():
                raise
            operation.expire()

    async def _settle(self, operation: Operation, execution: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([execution])
            error = None if execution.cancelled() else execution.exception()
            operation.close(_as_fault(error) if error else None)
            result = await _when_there_is_room(functools.partial(self._commit, operation))
        except Exception as error:
            log.exception("unsettled", operation=operation.id)
            operation.settled.set_exception(error)
        else:
            operation.settled.set_result(result)
            self._announce()
            log.info("settled", operation=operation.id, verdict=Verdict.Name(result.verdict))
        finally:
            execution.cancel()
            operation.abandon_archive()
            self._executing.pop(operation.id, None)
            del self.active[operation.id]

    def _commit(self, operation: Operation) -> Result:
        try:
            return self._ledger.commit_outcome(operation.result()).result
        except Exception as error:
            if is_disk_full(error):
                raise
            # Even a result that cannot be stored ends in a T2, one that says so.
            operation.abandon_archive()
            operation.close(_as_fault(error))
            return self._ledger.commit_outcome(operation.result()).result

    def _announce(self) -> None:
        self._grown.set()
        self._grown.clear()


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, Refusal):
        return error.reason == Reason.DISK_FULL
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


async def _when_there_is_room(commit: Callable[[], _T]) -> _T:
    while True:
        try:
            return commit()
        except Exception as error:
            if not is_disk_full(error):
                raise
        await asyncio.sleep(LIMITS.full_disk_retry_s)


def _request_digest(request: pb.DispatchRequest) -> str:
    asked = {field.name: value for field, value in request.ListFields()}
    if not request.pins.ByteSize():
        asked.pop("pins", None)
    asked = {name: value for name, value in asked.items() if name not in _NOT_ASKED}
    return record_digest("request", pb.DispatchRequest(**asked))


def _as_fault(error: BaseException) -> Fault:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Fault):
        return error
    if isinstance(error, Refusal):
        return Fault(error.reason, str(error))
    if is_disk_full(error):
        return Fault(Reason.DISK_FULL, "The disk filled up. Make room, and run again.")
    log.error("fault", exc_info=error)
    return Fault("INTERNAL", f"Cloche failed: {error!r}. The daemon's log has more.")
