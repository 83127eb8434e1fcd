"""Runs files on this host, each batch in a sandbox of its own."""

import asyncio
import math
from collections import deque
from collections.abc import Sequence

from cloche.core.errors import Fault
from cloche.core.limits import LIMITS
from cloche.execution.executor import Progress, Work
from cloche.execution.hints import hint
from cloche.execution.pool import WarmPool
from cloche.execution.rigs import Rig, Rigs
from cloche.execution.runners import runners
from cloche.execution.slots import Slots
from cloche.execution.trace import Trace, trace
from cloche.store.store import Damaged, Missing, Store
from cloche.store.views import View
from cloche.v1.dispatch_pb2 import Group, TestFile
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.job import Job, Outcome, SandboxError

_Batch = tuple[Group, Sequence[TestFile]]


class LocalExecutor:
    def __init__(self, store: Store, rigs: Rigs, pool: WarmPool, slots: Slots) -> None:
        self._store = store
        self._rigs = rigs
        self._pool = pool
        self._slots = slots

    async def execute(self, work: Work, progress: Progress) -> None:
        jobs = min(work.jobs or self._slots.count, self._slots.count)
        try:
            rig, view, queue = await asyncio.to_thread(self._prepare, work, jobs)
            async with asyncio.TaskGroup() as lanes:
                for _ in range(min(jobs, len(queue))):
                    lanes.create_task(self._lane(work, progress, rig, view, queue))
        except* SandboxError as errors:
            raise Fault("SANDBOX_FAILED", f"{errors.exceptions[0]} Run `cloche doctor`.") from None
        except* (Damaged, Missing) as errors:
            message = f"A stored copy is damaged or missing: {errors.exceptions[0]}. Run again."
            raise Fault("FILE_DAMAGED", message) from None

    def _prepare(self, work: Work, jobs: int) -> tuple[Rig, View, deque[_Batch]]:
        dispatch = work.dispatch
        source = self._store.tree(dispatch.world.manifest)
        view = self._store.view(source, self._store.tree(dispatch.dependencies.manifest))

        def rank(file: TestFile) -> tuple[bool, float]:
            """Recent failures first, then files with no history, then the longest."""
            past = work.past.get(file.path)
            return (not past.failed, -past.duration_ms) if past else (True, -math.inf)

        batches = [
            (group, batch)
            for group, files in work.groups
            for batch in runners.batches(group, sorted(files, key=rank), jobs)
        ]
        batches.sort(key=lambda batch: rank(batch[1][0]))
        return self._rigs.frozen(dispatch), view, deque(batches)

    async def _lane(
        self, work: Work, progress: Progress, rig: Rig, view: View, queue: deque[_Batch]
    ) -> None:
        while queue:
            group, files = queue.popleft()
            boot, message = runners.launch(rig.root, group, files, work.dispatch.file_timeout_ms)
            timeout_s = work.dispatch.file_timeout_ms / 1000 * len(files)
            async with self._slots.hold(work.dispatch.caller):
                sandbox = await self._pool.take(rig, boot)
                if queue or self._slots.contended:
                    self._pool.refill(rig, boot)
                for file in files:
                    progress.started(file.path)
                outcome = await sandbox.run(Job(view.layers, view.changes, message, timeout_s))
            runs, traced = await asyncio.to_thread(self._judge, view, group, files, outcome)
            for run in runs:
                if run.failures and traced:
                    run.failures[0].hint = hint(run, traced, work.dispatch, rig.profile)
                progress.finished(run, traced)
            loop = asyncio.get_running_loop()
            loop.call_later(LIMITS.warm_refill_delay_s, self._pool.refill, rig, boot)

    def _judge(
        self, view: View, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> tuple[list[FileRun], Trace | None]:
        paths = [file.path for file in files]
        traced = trace(outcome.observations, view.tree, paths) if outcome.observations else None
        # A verdict stands only if the bytes that the run read were the frozen ones.
        self._store.verify(view, traced.read if traced else paths)
        return runners.judge(group, files, outcome, view.tree), traced
