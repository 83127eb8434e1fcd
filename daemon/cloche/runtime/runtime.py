"""Takes each operation from its request to its one result. The only caller of the writers."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import structlog

from cloche.admission.admission import Admission
from cloche.archive.archive import Archive
from cloche.core.env import Env
from cloche.core.errors import Fault, Reason, Refusal
from cloche.core.groups import all_manifests
from cloche.core.limits import LIMITS
from cloche.core.proto_json import Json
from cloche.coverage.gathering import Gathering
from cloche.execution.executor import Executor, Work
from cloche.ledger.drafts import Draft, planned_body, prepared_body
from cloche.ledger.ledger import Ledger, Stored
from cloche.plans.planner import Planner
from cloche.runtime.bases import Bases
from cloche.runtime.faults import as_fault, is_disk_full
from cloche.runtime.operation import Operation
from cloche.runtime.recovery import check_replay
from cloche.runtime.requests import request_digest
from cloche.v1 import service_pb2 as pb
from cloche.v1.dispatch_pb2 import Capabilities, FrozenDispatch
from cloche.v1.ledger_pb2 import Called, WorldAccepted
from cloche.v1.result_pb2 import VERDICT_CANCELLED, Result, Verdict
from cloche_sandbox.job import Outcome

_T = TypeVar("_T")

log = structlog.get_logger()


class Runtime:
    def __init__(
        self,
        ledger: Ledger,
        archive: Archive | None,
        admission: Admission,
        planner: Planner,
        executor: Executor,
    ) -> None:
        self._ledger = ledger
        self._admission = admission
        self._planner = planner
        self._executor = executor
        self.archive = archive
        self.capabilities = Capabilities(archive=archive is not None)
        self._bases = Bases(ledger, archive, admission, self._start, self.result)
        self.active: dict[str, Operation] = {}
        self._admitting: dict[tuple[str, str], asyncio.Task[str]] = {}
        self._settling: set[asyncio.Task[None]] = set()
        self._grown = asyncio.Event()
        self._draining = False

    @property
    def busy(self) -> bool:
        """Whether any run is being admitted or has yet to settle."""
        return bool(self.active or self._admitting)

    def recover(self) -> None:
        unsettled = self._ledger.unsettled()
        self._ledger.vault.erase_all_but({each.called.operation_id for each in unsettled})
        for stored in unsettled:
            self._begin(stored, jobs=0, replay=True)

    async def accept_world(self, caller: str, request: pb.AcceptWorldRequest) -> WorldAccepted:
        accepted = await self._admission.world(caller, request)
        if accepted != self._ledger.accepted(caller, accepted.workspace):
            self._ledger.accept_world(accepted)
            self._announce()
        self._admission.worlds.remember(caller, request)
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
        digest = request_digest(caller, request, self._ledger.keys)
        if stored := self._ledger.request(*key):
            if stored.called.request_digest != digest:
                message = (
                    f"The request id {request.request_id!r} already names a different run,"
                    f" {stored.called.operation_id}. Repeat that request exactly, or use a new id."
                )
                raise Refusal(Reason.REQUEST_CONFLICT, message)
            return stored.called.operation_id
        if self._draining:
            raise _stopping()
        if len(self.active) + len(self._admitting) >= LIMITS.active_operations:
            message = f"{LIMITS.active_operations} runs are waiting. Send it again when some end."
            raise Refusal(Reason.QUEUE_FULL, message)
        # A task of its own, since a caller that goes away cancels nothing.
        task = self._admitting[key] = asyncio.create_task(self._prepare(caller, request, digest))
        task.add_done_callback(_heard)
        await asyncio.wait([task])
        if task.cancelled():
            raise _stopping()
        return task.result()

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
            raise self._unsettled(operation_id)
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
            operation.cancel()
            base = operation.dispatch.base.operation_id
            waiting = (each for each in self.active.values() if not each.closed.done())
            if base and all(each.dispatch.base.operation_id != base for each in waiting):
                await self.cancel(caller, base)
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
            if tasks:
                await asyncio.wait(tasks, timeout=LIMITS.drain_s)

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
            self._ledger.vault.keep(called.operation_id, request.options.env)
            stored = await self._commit_prepared(called, request)
        except BaseException:
            self._ledger.vault.erase(called.operation_id)
            raise
        finally:
            del self._admitting[caller, request.request_id]
        self._start(stored, request.jobs)
        try:
            self._admission.worlds.remember(caller, request)
        except Exception:
            # After T1 the caller must hear of its operation: a refusal says that there is none.
            log.exception("not remembered", operation=called.operation_id)
        return called.operation_id

    async def _commit_prepared(self, called: Called, request: pb.DispatchRequest) -> Stored:
        dispatch, base = await self.admit(called.caller, request), ""
        if dispatch.ByteSize() > LIMITS.large_event_bytes or dispatch.HasField("base"):
            workspace = called.caller, dispatch.workspace
            last = self._ledger.accepted(*workspace)
            async with self._admission.store.pinned() as pins:
                records = dispatch.toolchain_digest, dispatch.profile_digest
                recipes = (each.manifest for each in dispatch.recipes)
                pins.add((*all_manifests(dispatch), *recipes), records)
                if dispatch.HasField("base"):
                    base = dispatch.base.operation_id = await self._bases.run(request, dispatch)
                draft = await _drafted(lambda: prepared_body(called.operation_id, dispatch))
            if self._ledger.accepted(*workspace) == last:
                return self._ledger.commit_prepared(called, dispatch, draft)
            # Another call accepted a world meanwhile, so the epoch no longer holds.
            compared, dispatch = dispatch.base, await self.admit(called.caller, request)
            if base:
                dispatch.base.CopyFrom(compared)
        return self._ledger.commit_prepared(called, dispatch)

    def _start(self, stored: Stored, jobs: int) -> None:
        self._announce()
        self._begin(stored, jobs, replay=False)

    def _begin(self, stored: Stored, jobs: int, *, replay: bool) -> None:
        operation = Operation(stored, self.archive)
        self.active[operation.id] = operation
        operation.settled.add_done_callback(_heard)
        if stored.cancelled:
            operation.cancel()
        settling = asyncio.create_task(self._settle(operation, stored if replay else None, jobs))
        self._settling.add(settling)
        settling.add_done_callback(self._settling.discard)

    async def _settle(self, operation: Operation, replayed: Stored | None, jobs: int) -> None:
        dispatch = operation.dispatch
        try:
            if replayed:
                await _supervise(operation, lambda: self._attempt(operation, replayed), None)
            deadline_s = dispatch.deadline_ms / 1000
            await _supervise(operation, lambda: self._execute(operation, jobs), deadline_s)
            operation.close()
            await operation.finish_large_archive()
            result = await _when_there_is_room(operation, lambda: self._commit(operation))
            if dispatch.options.env:
                self._ledger.vault.erase(operation.id)
            operation.settled.set_result(result)
            self._announce()
            verdict, files = Verdict.Name(result.verdict), operation.files_by_source()
            log.info("settled", operation=operation.id, verdict=verdict, files=files)
        except Exception:
            log.exception("unsettled", operation=operation.id)
        finally:
            if not operation.settled.done():
                operation.settled.set_exception(self._unsettled(operation.id))
            del self.active[operation.id]
            operation.release()

    async def _attempt(self, operation: Operation, stored: Stored) -> None:
        await check_replay(stored, self.capabilities, self._admission)
        await _when_there_is_room(operation, lambda: self._ledger.commit_attempt(operation.id))
        self._announce()

    async def _execute(self, operation: Operation, jobs: int) -> None:
        env = self._ledger.vault.load(operation.id, operation.dispatch)
        if operation.dispatch.HasField("base"):
            await self._bases.wait(operation)
        ran = await self._plan(operation, env) if operation.awaits_plan else {}
        if operation.closed.done():
            return None
        # The ledger's own copy is out of the executor's reach.
        dispatch = FrozenDispatch()
        dispatch.CopyFrom(operation.dispatch)
        groups = [(group, group.files) for group in dispatch.groups]
        work = Work(operation.id, dispatch, groups, jobs, ran=ran, env=env)
        if not operation.awaits_coverage:
            return await self._executor.execute(work, operation.progress)
        gathering = Gathering(dispatch)
        await self._executor.execute(work, gathering.following(operation.progress))
        async with self._planner.after_t1(dispatch, env, operation.stepping) as sandboxes:
            return operation.cover(await gathering.conclude(sandboxes))

    async def _plan(self, operation: Operation, env: Env) -> Mapping[str, Outcome]:
        """Runs the script's steps, and commits the plan that they lead to."""

        def commit() -> None:
            if not operation.closed.done():
                operation.follow(
                    self._ledger.commit_plan(operation.id, planned.plan, draft).dispatch
                )

        async with self._planner.with_steps(operation.dispatch, env, operation.stepping) as planned:
            draft = None
            if planned.plan.ByteSize() > LIMITS.large_event_bytes:
                draft = await _drafted(lambda: planned_body(operation.id, planned.plan))
            await _when_there_is_room(operation, commit)
        self._announce()
        return planned.ran

    def _commit(self, operation: Operation) -> Result:
        try:
            return self._ledger.commit_outcome(operation.result()).result
        except Exception as error:
            if is_disk_full(error):
                raise
            # Even a result that cannot be stored ends in a T2, one that says so.
            return self._ledger.commit_outcome(operation.bare_result(as_fault(error))).result

    def _unsettled(self, operation_id: str) -> Refusal:
        if self._draining:
            return _stopping()
        message = (
            f"The outcome of {operation_id} could not be stored, and the daemon's log says why."
            " Run `cloche stop` and `cloche verify`. The next daemon recovers it."
        )
        return Refusal(Reason.LEDGER_DAMAGED, message)

    def _announce(self) -> None:
        self._grown.set()
        self._grown.clear()


async def _drafted(body: Callable[[], Json]) -> Draft:
    return await asyncio.to_thread(lambda: Draft.of(body()))


async def _supervise(
    operation: Operation, step: Callable[[], Awaitable[None]], deadline_s: float | None
) -> None:
    """Runs a step of an open operation, and returns in bounded time whatever the step does."""

    async def guarded() -> None:
        try:
            await step()
        except BaseException as error:
            if not operation.closed.done():
                operation.close(as_fault(error))

    if operation.closed.done():
        return
    task = asyncio.create_task(guarded())
    try:
        ends = [task, operation.closed]
        done, _ = await asyncio.wait(ends, timeout=deadline_s, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            operation.expire()
    finally:
        stopping = task.cancel()
    if stopping:
        # So that its processes have ended before anyone sees the result.
        await asyncio.wait([task], timeout=LIMITS.drain_s)


async def _when_there_is_room(operation: Operation, commit: Callable[[], _T]) -> _T:
    while True:
        try:
            operation.blocked_by = None
            return commit()
        except Exception as error:
            if not is_disk_full(error):
                raise
        operation.blocked_by = Fault(Reason.DISK_FULL, "The state directory's disk is full.")
        await asyncio.sleep(LIMITS.full_disk_retry_s)


def _stopping() -> Refusal:
    return Refusal(Reason.SHUTTING_DOWN, "The daemon is stopping. Send the request again.")


def _heard(future: asyncio.Future[_T]) -> None:
    """Keeps asyncio from logging a refusal whose caller has gone."""
    if not future.cancelled():
        future.exception()
