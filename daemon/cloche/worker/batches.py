"""The activity: runs one batch on the local executor, and reports each file to the daemon."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import replace

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from cloche.client.asynchronous import AsyncClient
from cloche.core.env import Env
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.trace import Trace
from cloche.fleet.workflow import RUN_BATCH, Batch
from cloche.runtime.faults import as_fault
from cloche.v1 import fleet_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche.worker.fetcher import Fetcher

log = structlog.get_logger()


class Batches:
    def __init__(
        self,
        name: str,
        daemon: AsyncClient,
        fetcher: Fetcher,
        executor: Executor,
        running: dict[str, FrozenDispatch],
    ) -> None:
        self._name = name
        self._daemon = daemon
        self._fetcher = fetcher
        self._executor = executor
        # By claim. A collection keeps what these need.
        self._running = running

    @activity.defn(name=RUN_BATCH)
    async def run(self, batch: Batch) -> None:
        claim = uuid.uuid4().hex
        beating = asyncio.create_task(_beat())
        try:
            await self._run(batch, claim)
        except Exception as error:
            fault = as_fault(error)
            log.info("refused", operation=batch.operation_id, reason=fault.reason, cause=str(fault))
            final = fault.reason in (Reason.OPERATION_UNKNOWN, Reason.NOT_ALLOWED)
            if not final:
                # Holds the slot, or a broken worker would use up the attempts of every batch.
                await asyncio.sleep(LIMITS.worker_rest_s)
            # Only the reason, since a message may name the caller's files.
            said = f"{fault.reason} on {self._name}, whose log has more"
            raise ApplicationError(said, non_retryable=final) from None
        finally:
            beating.cancel()
            self._running.pop(claim, None)

    async def _run(self, batch: Batch, claim: str) -> None:
        operation_id = batch.operation_id
        dispatch = self._running[claim] = await self._fetcher.dispatch(batch)
        request = pb.TakeBatchRequest(
            operation_id=operation_id,
            plan_id=batch.plan_id,
            batch=batch.number,
            claim=claim,
            worker=self._name,
        )
        taken = await self._daemon.call(request, pb.TakeBatchResponse)
        if not (paths := set(taken.paths)):
            return
        whole = Work(operation_id, dispatch, [(each, each.files) for each in dispatch.groups], 1)
        work = replace(whole.only(paths), env=Env(taken.env), attempt=taken.attempt)
        await self._supply(work)
        # Holds at most the batch's files.
        outbox: asyncio.Queue[pb.ReportFilesRequest | None] = asyncio.Queue()
        started: list[str] = []

        def finished(run: FileRun, traced: Trace | None) -> None:
            inputs = traced.inputs if traced else None
            outbox.put_nowait(pb.ReportFilesRequest(finished=run, inputs=inputs))

        async def report() -> None:
            while True:
                # With no news it still calls, and so learns of an operation that has ended.
                message: pb.ReportFilesRequest | None = pb.ReportFilesRequest()
                with suppress(TimeoutError):
                    async with asyncio.timeout(LIMITS.worker_report_s):
                        message = await outbox.get()
                if message is None:
                    return
                message.operation_id, message.claim = operation_id, claim
                message.started.extend(started)
                started.clear()
                await self._daemon.call(message, pb.ReportFilesResponse)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(report())
            await self._executor.execute(work, Progress(started.append, finished, lambda _: None))
            outbox.put_nowait(None)

    async def _supply(self, work: Work) -> None:
        """A damaged copy is evicted when it is found, so the next round fetches it again."""
        for left in reversed(range(LIMITS.attempts)):
            try:
                await self._fetcher.meet(work.operation_id, work.dispatch)
                return await self._fetcher.worlds(work)
            except Refusal as refusal:
                if not left or not refusal.reason.endswith("_DAMAGED"):
                    raise
                log.info("refused", operation=work.operation_id, reason=refusal.reason)
        return None


async def _beat() -> None:
    while True:
        await asyncio.sleep(LIMITS.fleet_check_s)
        activity.heartbeat()
