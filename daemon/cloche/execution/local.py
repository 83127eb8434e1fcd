"""Runs files on this host, each batch in a sandbox of its own."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from cloche.core.errors import Fault
from cloche.core.limits import LIMITS
from cloche.execution.executor import Progress, Work
from cloche.execution.hints import hint
from cloche.execution.order import Order
from cloche.execution.pool import WarmPool
from cloche.execution.slots import Slots
from cloche.execution.trace import Trace, trace
from cloche.runners import launching
from cloche.store.store import Damaged, Missing, Store
from cloche.store.views import View
from cloche.toolchains.images import Image, Images
from cloche.v1.dispatch_pb2 import FrozenDispatch, Group, TestFile
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.job import Boot, Job, Outcome, SandboxError


@dataclass(frozen=True)
class _Run:
    dispatch: FrozenDispatch
    progress: Progress
    image: Image
    view: View
    order: Order


class LocalExecutor:
    def __init__(self, store: Store, images: Images, pool: WarmPool, slots: Slots) -> None:
        self._store = store
        self._images = images
        self._pool = pool
        self._slots = slots

    async def execute(self, work: Work, progress: Progress) -> None:
        lanes = min(work.jobs or self._slots.count, self._slots.count)
        try:
            run = await asyncio.to_thread(self._prepare, work, progress, lanes)
            async with asyncio.TaskGroup() as tasks:
                for _ in range(min(lanes, len(run.order))):
                    tasks.create_task(self._lane(run, tasks))
        except* SandboxError as errors:
            raise Fault("SANDBOX_FAILED", f"{errors.exceptions[0]} Run `cloche doctor`.") from None
        except* (Damaged, Missing) as errors:
            message = f"A stored copy is damaged or missing: {errors.exceptions[0]}. Run again."
            raise Fault("FILE_DAMAGED", message) from None

    def _prepare(self, work: Work, progress: Progress, lanes: int) -> _Run:
        dispatch = work.dispatch
        source = self._store.tree(dispatch.world.manifest)
        view = self._store.view(source, self._store.tree(dispatch.dependencies.manifest))
        return _Run(dispatch, progress, self._images.frozen(dispatch), view, Order(work, lanes))

    async def _lane(self, run: _Run, tasks: asyncio.TaskGroup) -> None:
        """Runs one batch after another, and reports each while the next is running."""
        reporting = tasks.create_task(asyncio.sleep(0))
        timeout_ms = run.dispatch.file_timeout_ms
        while run.order:
            with run.order.take() as (group, files):
                boot, message = launching.launch(run.image.root, group, files, timeout_ms)
                job = Job(
                    run.view.layers, run.view.changes, message, timeout_ms / 1000 * len(files)
                )
                async with self._slots.hold(run.dispatch.caller):
                    sandbox = await self._pool.take(run.image, boot)
                    if run.order or self._slots.contended:
                        self._pool.refill(run.image, boot)
                    # So that a lane never shows two batches as running.
                    reporting.add_done_callback(functools.partial(_announce, run.progress, files))
                    outcome = await sandbox.run(job)
            await reporting
            reporting = tasks.create_task(self._report(run, boot, group, files, outcome))

    async def _report(
        self, run: _Run, boot: Boot, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> None:
        judged, traced = await asyncio.to_thread(self._judge, run.view, group, files, outcome)
        for each in judged:
            if each.failures and traced:
                each.failures[0].hint = hint(each, traced, run.dispatch, run.image.profile)
            run.progress.finished(each, traced)
        loop = asyncio.get_running_loop()
        loop.call_later(LIMITS.warm_refill_delay_s, self._pool.refill, run.image, boot)

    def _judge(
        self, view: View, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> tuple[list[FileRun], Trace | None]:
        paths = [file.path for file in files]
        traced = trace(outcome.observations, view.tree, paths) if outcome.observations else None
        # A verdict stands only if the bytes that the run read were the frozen ones.
        self._store.verify(view, traced.read if traced else paths)
        return launching.judge(group, files, outcome, view.tree), traced


def _announce(progress: Progress, files: Sequence[TestFile], _previous: object) -> None:
    for file in files:
        progress.started(file.path)
