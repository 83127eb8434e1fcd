"""Runs an operation's files on workers. Temporal delivers batches; outcomes come to the daemon."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import structlog
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from cloche.core.errors import Fault, Reason
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest
from cloche.execution.executor import Executor, Progress, Work
from cloche.fleet.batches import plan_batches
from cloche.fleet.run import Run
from cloche.fleet.worker_service import WorkerService
from cloche.fleet.workflow import BatchList, Operation, connect

_PATIENCE = timedelta(seconds=LIMITS.temporal_call_s)

log = structlog.get_logger()


class FleetExecutor:
    """Hands to `local` only the dispatches that did not ask for the fleet."""

    def __init__(self, address: str, worker_service: WorkerService, local: Executor) -> None:
        self._address = address
        self._worker_service = worker_service
        self._local = local
        self._client: Client | None = None
        self._hosting = asyncio.create_task(self._host_workflows())

    async def close(self) -> None:
        self._hosting.cancel()
        await asyncio.wait([self._hosting], timeout=LIMITS.fleet_check_s)

    async def execute(self, work: Work, progress: Progress) -> None:
        if not work.dispatch.fleet:
            return await self._local.execute(work, progress)
        slots = max(1, min(self._worker_service.slots, work.jobs or self._worker_service.slots))
        run = Run(work, progress, await asyncio.to_thread(plan_batches, work, slots))
        digest = await asyncio.to_thread(record_digest, "dispatch", work.dispatch)
        quiet_s = min(LIMITS.fleet_check_s, work.dispatch.deadline_ms / 2000)
        try:
            async with asyncio.TaskGroup() as tasks:
                # Workers lose their access first, however long Temporal's calls take to end.
                with self._worker_service.serving(run) as queue:
                    steering = tasks.create_task(self._steer(run, queue, digest))
                    with suppress(TimeoutError):
                        async with asyncio.timeout(quiet_s):
                            await run.done.wait()
                    if not run.taken:
                        progress.blocked(_no_worker(work) if run.starts else self._no_temporal())
                    await run.done.wait()
                    steering.cancel()
        finally:
            if self._client and not run.done.is_set():
                # Workers hear of it at their next heartbeat, or when the daemon refuses a report.
                with suppress(RPCError, TimeoutError):
                    async with asyncio.timeout(LIMITS.fleet_check_s):
                        await self._client.get_workflow_handle(work.operation_id).terminate()
        return None

    async def _steer(self, run: Run, queue: str, digest: str) -> None:
        """Keeps one workflow going, and says why nothing runs. It ends only by raising."""
        started = False
        while True:
            try:
                if not self._client:
                    await asyncio.sleep(LIMITS.progress_interval_s)
                    continue
                if started:
                    async with asyncio.timeout(LIMITS.temporal_call_s):
                        started = await self._check(self._client, run)
                if not started:
                    if run.starts >= LIMITS.attempts:
                        message = (
                            f"Temporal lost this run's workflow {run.starts} times. Run again."
                        )
                        raise Fault("ATTEMPTS_SPENT", message)
                    await self._start(self._client, run, queue, digest)
                    started, run.starts = True, run.starts + 1
            except (RPCError, TimeoutError):
                run.progress.blocked(self._no_temporal())
            await asyncio.sleep(LIMITS.fleet_check_s)

    async def _start(self, client: Client, run: Run, queue: str, digest: str) -> None:
        work = run.work
        plan = BatchList(
            operation_id=work.operation_id,
            plan_id=run.plan_id,
            dispatch_digest=digest,
            queue=queue,
            batches=run.open_batches(),
            at_once=min(work.jobs or LIMITS.batches_at_once, LIMITS.batches_at_once),
            attempts=LIMITS.batch_attempts if run.replay_safe else 1,
            deadline_ms=work.dispatch.deadline_ms + round(LIMITS.drain_s * 1000),
        )
        await client.start_workflow(
            Operation.run,
            plan,
            id=work.operation_id,
            task_queue=self._worker_service.name,
            # That of a daemon that died. What it had heard from workers died with it.
            id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
            execution_timeout=timedelta(milliseconds=plan.deadline_ms),
            rpc_timeout=_PATIENCE,
        )

    async def _check(self, client: Client, run: Run) -> bool:
        """Whether the workflow is still there."""
        handle = client.get_workflow_handle(run.work.operation_id)
        try:
            found = await handle.describe(rpc_timeout=_PATIENCE)
            if found.status is WorkflowExecutionStatus.RUNNING:
                states = {each.state for each in found.raw_description.pending_activities}
                busy = not states or PendingActivityState.PENDING_ACTIVITY_STATE_STARTED in states
                if busy and run.taken:
                    run.progress.blocked(None)
                else:
                    run.progress.blocked(_no_worker(run.work))
                return True
            await handle.result(rpc_timeout=_PATIENCE)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        except WorkflowFailureError as error:
            if not run.done.is_set():
                raise _failed(run, error) from None
        return run.done.is_set()

    async def _host_workflows(self) -> None:
        while True:
            try:
                self._client = await connect(self._address)
                await Worker(
                    self._client, task_queue=self._worker_service.name, workflows=[Operation]
                ).run()
            except Exception as error:
                log.warning("no temporal", address=self._address, cause=str(error))
            await asyncio.sleep(LIMITS.fleet_check_s)

    def _no_temporal(self) -> Fault:
        message = f"Temporal does not answer at {self._address}. Check that it is running."
        return Fault(Reason.FLEET_UNAVAILABLE, message)


def _no_worker(work: Work) -> Fault:
    message = (
        f"No worker for {work.dispatch.platform} with the frozen guarantees is free."
        " Start one with `cloche worker`, or see in its log why it takes no work."
    )
    return Fault("NO_WORKER", message)


def _failed(run: Run, error: BaseException) -> Fault:
    while error.__cause__:
        error = error.__cause__
    if run.replay_safe:
        return Fault("WORKER_FAILED", f"The fleet gave up on a batch. Its last error: {error}")
    message = "Its profile has effects outside the sandbox, so it was not run again."
    return Fault("AT_MOST_ONCE", f"A worker did not finish a batch ({error}). {message}")
