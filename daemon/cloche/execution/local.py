"""Runs files on this host, each batch in a sandbox of its own."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from math import ceil
from typing import Protocol

from cloche.core.env import Env
from cloche.core.errors import Fault
from cloche.core.groups import Trees, name_of, services_of, trees_of
from cloche.core.limits import LIMITS
from cloche.core.turns import in_turns
from cloche.execution import asked
from cloche.execution.attribution import trace_batch
from cloche.execution.executor import Progress, Work
from cloche.execution.hints import hint
from cloche.execution.measuring import add_measured
from cloche.execution.order import Batch, Order, likely_to_wait
from cloche.execution.parking import Parking
from cloche.execution.pool import WarmPool
from cloche.execution.room import Room, Share
from cloche.execution.root_inputs import with_root_inputs
from cloche.execution.root_reads import verify_root
from cloche.execution.services import Occasion, Serving, Wanted
from cloche.execution.slots import Slots
from cloche.execution.snapshots import check_snapshots
from cloche.execution.spares import Spares
from cloche.execution.spots import Launch
from cloche.execution.trace import Trace
from cloche.execution.views import view_of
from cloche.execution.visits import Visit
from cloche.execution.written import Keeper, reports_in
from cloche.runners.asking import with_env, with_options
from cloche.runners.commands import command_text, launch_command, take_script_events
from cloche.runners.judging import judge
from cloche.runners.known import RUNNERS
from cloche.runners.launching import launch
from cloche.runners.measures import measuring, take_events
from cloche.runners.services import ServiceFailed
from cloche.store.store import Damaged, Missing, Store
from cloche.store.views import View
from cloche.toolchains.images import Image, Images
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE, FrozenDispatch, Group, TestFile
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.job import Boot, Job, Outcome, SandboxError

_PORT_TAKEN = b"EADDRINUSE"


class Shortcuts(Protocol):
    """Gives a batch whatever caches hold for it."""

    async def job(self, dispatch: FrozenDispatch, group: Group, launched: Launch) -> Job: ...

    async def run(
        self,
        dispatch: FrozenDispatch,
        group: Group,
        launched: Launch,
        run: Callable[[Job], Awaitable[Outcome]],
    ) -> Outcome: ...


@dataclass(frozen=True)
class _Run:
    dispatch: FrozenDispatch
    ran: Mapping[str, Outcome]
    progress: Progress
    image: Image
    views: Mapping[Trees, View]
    order: Order
    # The names of files that found a port taken. None where no other file could have had it.
    collided: set[str] | None
    env: Env
    attempt: int
    occasion: Occasion
    visit: Visit

    def view(self, group: Group) -> View:
        return self.views[trees_of(self.dispatch, group)]

    def job(self, group: Group, files: Sequence[TestFile]) -> tuple[Boot, Job]:
        dispatch, view = self.dispatch, self.view(group)
        group, timeout_ms = asked.revealed(group, self.env), dispatch.file_timeout_ms
        if group.command:
            settings = {"run_checks": dispatch.options.checks, "timeout_ms": timeout_ms}
            settings["printed"] = bool(group.report and not group.report_files)
            boot, message = launch_command(
                self.image, group.directory, group.command, group.variables, **settings
            )
            # Its files are not known. It is ended from within when none finishes in time.
            timeout_ms = max(timeout_ms, dispatch.deadline_ms)
        else:
            boot, message = launch(self.image.root, group, files, timeout_ms)
        started = with_env((boot, message), self.env)
        is_whole = bool(group.command)
        started = with_options(started, dispatch.options, self.attempt, is_whole=is_whole)
        boot, message = measuring(started, group)
        return boot, Job(view.layers, view.changes, message, timeout_ms / 1000 * len(files))

    def launch(self, group: Group, files: Sequence[TestFile]) -> Launch:
        paths, view = tuple(file.path for file in files), self.view(group)
        return Launch(self.dispatch.caller, self.image, *self.job(group, files), view, paths)


class LocalExecutor:
    """The executor that starts sandboxes."""

    def __init__(
        self,
        store: Store,
        images: Images,
        pool: WarmPool,
        slots: Slots,
        parking: Parking,
        services: Serving,
    ) -> None:
        self._services = services
        self._parking = parking
        self._store = store
        self._images = images
        self._pool = pool
        self._slots = slots
        self.room = Room()
        self.shortcuts: Shortcuts | None = None
        self.spares: Spares | None = None

    async def execute(self, work: Work, progress: Progress) -> None:
        lanes = min(work.jobs or self._slots.count, self._slots.count)
        try:
            run = await asyncio.to_thread(self._prepare, work, progress, lanes)
            with self._parking.during(work, run.visit, run.launch):
                async with asyncio.TaskGroup() as tasks:
                    count = min(lanes, len(run.order))
                    running = [tasks.create_task(self._lane(run, tasks)) for _ in range(count)]
                    if self.spares and len(run.order) > lanes and _may_crowd(work):
                        watching = tasks.create_task(self._use_spares(run, tasks, self.spares))
                        await asyncio.wait(running)
                        watching.cancel()
            self._stand_by(work, run)
            if run.collided:
                await self.execute(replace(work.only(run.collided), jobs=1), progress)
        except* SandboxError as errors:
            raise Fault("SANDBOX_FAILED", f"{errors.exceptions[0]} Run `cloche doctor`.") from None
        except* (Damaged, Missing) as errors:
            message = f"A stored copy is damaged or missing: {errors.exceptions[0]}. Run again."
            raise Fault("FILE_DAMAGED", message) from None

    def _stand_by(self, work: Work, run: _Run) -> None:
        """Once someone is editing, a runner that is slow to start does so before the next edit."""
        for group, files in work.groups:
            is_slow = RUNNERS[group.runner].loads_modules and not group.coverage
            if self.shortcuts and is_slow and run.visit.edited.get(id(group)):
                with_caches = functools.partial(self.shortcuts.job, run.dispatch, group)
                self._parking.stand_by(run.launch(group, files[:1]), with_caches)
                return

    def _prepare(self, work: Work, progress: Progress, lanes: int) -> _Run:
        dispatch = work.dispatch
        worlds = {trees_of(dispatch, group) for group, _ in work.groups}
        views = {trees: view_of(self._store, trees) for trees in worlds}
        image = self._images.frozen(dispatch)
        # Landlock's sandboxes share the host's ports, where others each have their own.
        may_collide = dispatch.backend == "landlock" and image.profile.replay_safe and lanes > 1
        order, collided = Order(work.only(()), lanes), set[str]() if may_collide else None
        occasion = Occasion(dispatch, image, work.env, work.operation_id)
        given = work.env, work.attempt, occasion, Visit()
        run = _Run(dispatch, work.ran, progress, image, views, order, collided, *given)
        visit = self._parking.visit(work, image, run.launch)
        order = Order(work, lanes, visit.batches, likely_to_wait(work, lanes, self._store.blobs))
        return replace(run, order=order, visit=visit)

    async def _lane(self, run: _Run, tasks: asyncio.TaskGroup) -> None:
        """Runs one batch after another, and reports each while the next is running."""
        reporting = tasks.create_task(asyncio.sleep(0))
        while run.order:
            slot = self._slots.hold(run.dispatch.caller)
            reporting = await self._next_batch(run, tasks, slot, reporting)
            if run.dispatch.options.bail:
                await reporting

    async def _use_spares(self, run: _Run, tasks: asyncio.TaskGroup, spares: Spares) -> None:
        memory_bytes = run.image.profile.limits.memory_bytes

        async def run_one() -> None:
            if run.order and not self._slots.contended:
                earlier = tasks.create_task(asyncio.sleep(0))
                await self._next_batch(run, tasks, spares.hold(memory_bytes), earlier)

        while run.order:
            if await spares.has_room(memory_bytes):
                tasks.create_task(run_one())

    async def _next_batch(
        self,
        run: _Run,
        tasks: asyncio.TaskGroup,
        slot: AbstractAsyncContextManager[None],
        earlier: asyncio.Task[None],
    ) -> asyncio.Task[None]:
        """Returns the task that reports it, which alone holds its outcome."""
        share = Share(self.room)
        try:
            with run.order.take() as (group, files):
                launched = run.launch(group, files)
                if not (outcome := run.ran.get(name_of(files[0]))):
                    async with slot:
                        # A lane never shows two batches as running.
                        earlier.add_done_callback(functools.partial(_announce, run.progress, files))
                        outcome = await run.visit.resume(files, launched.job, share.admit)
                        outcome = outcome or await self._run_cold(
                            run, (group, files), launched, share
                        )
                    run.visit.note(group, files, outcome)
            await earlier
            reporting = tasks.create_task(self._report(run, launched.boot, group, files, outcome))
        except ServiceFailed as failed:
            reporting = tasks.create_task(_report_failed(run, files, failed, earlier))
        except BaseException:
            share.release()
            raise
        reporting.add_done_callback(share.release)
        return reporting

    async def _run_cold(self, run: _Run, batch: Batch, launched: Launch, share: Share) -> Outcome:
        """The job gains its services' data, and then its caches."""
        group, files = batch
        tests = None if group.command else set(launched.paths)
        keeper = Keeper(run.dispatch.options, launched.view.tree, tests, self._store.temporary)
        keeper = replace(keeper, report_files=group.report_files)

        async def start(job: Job) -> Outcome:
            wanted = replace(launched, job=job)
            if outcome := await self._parking.relieve(run.visit, wanted, share.admit):
                return outcome
            sandbox = await self._pool.take(run.image, launched.boot)
            if run.order or self._slots.contended:
                self._pool.refill(run.image, launched.boot)
            return await keeper.run(sandbox, job, share.admit)

        async def with_caches(job: Job) -> Outcome:
            if not self.shortcuts:
                return await start(job)
            return await self.shortcuts.run(run.dispatch, group, replace(launched, job=job), start)

        trees = trees_of(run.dispatch, group)
        wanted = Wanted(services_of(group, files), trees, group.service_data)
        return await self._services.run(run.occasion, wanted, launched.job, with_caches)

    async def _report(
        self, run: _Run, boot: Boot, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> None:
        loop, thread = asyncio.get_running_loop(), self.room.thread_for(outcome)
        judged, traced = await loop.run_in_executor(thread, self._judge, run, group, files, outcome)
        asked.add_kept(judged, outcome)
        for each in judged:
            # A runner's own clock went on while it was parked.
            each.summary.duration_ms = min(each.summary.duration_ms, ceil(outcome.wall_s * 1000))
        port_was_taken = run.collided is not None and _PORT_TAKEN in outcome.report + outcome.output
        # It can be large, and reporting takes memory too.
        del outcome
        paths = {name_of(file): file.path for file in files}
        async for each in in_turns(judged):
            if each.failures and port_was_taken and run.collided is not None:
                run.collided.add(each.summary.path)
                continue
            if each.failures and traced:
                each.failures[0].hint = hint(each, traced, run.dispatch, run.image)
            # A batch that bailed has no proof of its own end, so its passes are not for reuse.
            is_cut_short = len(judged) < len(files) and not each.failures
            # A fault outside the tests may be another file's, and mending that is no flake.
            is_shared = any(not failure.test for failure in each.failures)
            own = traced and traced.of("" if is_shared else paths[each.summary.path])
            run.progress.finished(each, None if is_cut_short else own)
        loop.call_later(LIMITS.warm_refill_delay_s, self._pool.refill, run.image, boot)

    def _judge(
        self, run: _Run, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> tuple[list[FileRun], Trace | None]:
        if not (group.coverage or group.by_function):
            return self._verdicts(run, group, files, outcome)
        outcome, events = take_events(outcome)
        judged, traced = self._verdicts(run, group, files, outcome)
        add_measured(judged, group, files, events, outcome.observations, run.view(group).tree)
        return judged, traced

    def _verdicts(
        self, run: _Run, group: Group, files: Sequence[TestFile], outcome: Outcome
    ) -> tuple[list[FileRun], Trace | None]:
        view, paths = run.view(group), [file.path for file in files]
        seen = outcome.observations
        traced = trace_batch(seen, view.tree, paths) if seen else None
        # A verdict stands only if the bytes that the run read were the frozen ones.
        self._store.verify(view, traced.read if traced else paths)
        verify_root(self._store, run.image, view.tree, seen, traced)
        if seen and traced:
            traced = with_root_inputs(traced, run.image, view.tree, seen)
        if not group.command:
            return judge(group, files, outcome, view.tree), traced
        outcome, events = take_script_events(outcome)
        (whole,) = judge(group, files, outcome, view.tree, reports_in(outcome))
        if not run.dispatch.options.update_snapshots:
            check_snapshots(whole, outcome.observations, view.tree)
        asked.check_taken(whole, run.dispatch.options, outcome, events)
        checks = (command_text(each.get("text")) for each in events if each.get("role") == "check")
        whole.not_run.extend(dict.fromkeys(checks))
        return [whole], traced


def _may_crowd(work: Work) -> bool:
    """Whether more files than slots may run at once. Elsewhere they could meet on the host."""
    dispatch = work.dispatch
    is_safe = dispatch.effect_class == EFFECT_CLASS_REPLAY_SAFE
    return is_safe and dispatch.backend == "bubblewrap" and not (work.jobs or dispatch.options.bail)


async def _report_failed(
    run: _Run, files: Sequence[TestFile], failed: ServiceFailed, earlier: asyncio.Task[None]
) -> None:
    await earlier
    for file in files:
        run.progress.finished(failed.run_of(file), None)


def _announce(progress: Progress, files: Sequence[TestFile], _previous: object) -> None:
    for file in files:
        progress.started(name_of(file))
