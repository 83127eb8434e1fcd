"""A worker's process: polls the task queues whose demands this host has proved that it meets."""

import asyncio
import dataclasses
import gc
import logging
import platform
import time
import uuid
from contextlib import AsyncExitStack, ExitStack, suppress
from datetime import timedelta

import structlog
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from cloche.client.asynchronous import AsyncClient
from cloche.client.errors import Unavailable
from cloche.core.errors import Reason, Refusal
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.fleet.workflow import connect
from cloche.server import state
from cloche.server.config import Config, load_config
from cloche.server.logs import configure_logs
from cloche.server.machine import assemble_machine
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.fleet_pb2 import ListQueuesRequest, ListQueuesResponse
from cloche.worker.batches import Batches
from cloche.worker.fetcher import Fetcher

_WORKERS_OF_A_HOME = 256

log = structlog.get_logger()


def work(home: Home, daemon: AsyncClient, temporal: str, name: str, slots: int) -> None:
    config = load_config(home.config)
    config = dataclasses.replace(config, slots=slots or config.slots)
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The first that is free, so that a daemon and several workers can share `CLOCHE_HOME`.
    for number in range(1, _WORKERS_OF_A_HOME + 1):
        own = Home(home.root / "workers" / str(number))
        with ExitStack() as stack, suppress(state.HomeTaken):
            stack.enter_context(state.hold(own))
            asyncio.run(_work(own, config, daemon, temporal, name or f"{platform.node()}-{number}"))
            return
    raise OSError(f"{_WORKERS_OF_A_HOME} workers use {home.root}. Set another CLOCHE_HOME.")


async def _work(home: Home, config: Config, daemon: AsyncClient, temporal: str, name: str) -> None:
    configure_logs(None)
    # It would repeat each refusal and cancel, with a traceback.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    stop = asyncio.Event()
    state.on_stop(home, stop.set)
    running: dict[str, FrozenDispatch] = {}
    async with AsyncExitStack() as stack:
        machine = assemble_machine(stack, home, config, lambda: [*running.values()], parks=False)
        stack.callback(asyncio.create_task(machine.janitor.watch()).cancel)
        fetcher = Fetcher(daemon, machine)
        batches = Batches(name, daemon, fetcher, machine.local, running)
        queues = _Queues(temporal, name, config.slots, fetcher, batches)
        stack.push_async_callback(queues.close)
        gc.freeze()
        following = asyncio.create_task(queues.follow(daemon))
        following.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if not following.cancel():
            following.result()


class _Queues:
    def __init__(
        self, temporal: str, name: str, slots: int, fetcher: Fetcher, batches: Batches
    ) -> None:
        self._temporal = temporal
        self._name = name
        self._slots = slots
        self._fetcher = fetcher
        self._batches = batches
        # By name: the task that polls it, and when it last had work.
        self._polled: dict[str, tuple[asyncio.Task[None], float]] = {}

    async def follow(self, daemon: AsyncClient) -> None:
        """Outwaits a daemon that is away. One that refuses this worker ends it."""
        request = ListQueuesRequest(worker_id=uuid.uuid4().hex, slots=self._slots)
        while True:
            try:
                answer = await daemon.call(request, ListQueuesResponse)
            except Unavailable as error:
                log.warning("no daemon", cause=str(error))
                await self.close()
                await asyncio.sleep(LIMITS.fleet_check_s)
                continue
            except Refusal as refusal:
                if refusal.reason is not Reason.SHUTTING_DOWN:
                    raise
                continue
            if not request.version:
                log.info("working", name=self._name, slots=self._slots)
            request.version, now_s = answer.version, time.monotonic()
            for queue in answer.queues:
                task = self._polled[queue.name][0] if queue.name in self._polled else None
                if not task or task.done():
                    task = asyncio.create_task(self._poll(queue))
                self._polled[queue.name] = task, now_s
            for name, (task, listed_s) in [*self._polled.items()]:
                if now_s - listed_s > LIMITS.warm_idle_s:
                    task.cancel()
                    del self._polled[name]

    async def close(self) -> None:
        tasks = [task for task, _ in self._polled.values() if task.cancel()]
        self._polled.clear()
        if tasks:
            await asyncio.wait(tasks, timeout=LIMITS.temporal_call_s)

    async def _poll(self, queue: ListQueuesResponse.Queue) -> None:
        """After a failure it is tried again, the next time that the daemon lists the queue."""
        try:
            await self._fetcher.meet(queue.operation_id, queue.demands)
            beat = timedelta(seconds=LIMITS.fleet_check_s)
            await Worker(
                await connect(self._temporal),
                task_queue=queue.name,
                identity=self._name,
                activities=[self._batches.run],
                max_concurrent_activities=self._slots,
                # Each open poll of a worker that is cut off costs some batch an attempt.
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                max_heartbeat_throttle_interval=beat,
            ).run()
        except Exception as error:
            log.warning("takes no work", queue=queue.name, cause=str(error))
