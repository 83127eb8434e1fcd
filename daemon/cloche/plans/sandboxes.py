"""The sandboxes of one request's planning: short probes, and after T1 the script's steps."""

import asyncio
import functools
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cloche.core.env import Env
from cloche.core.groups import Trees
from cloche.core.verdict import is_observed_and_safe
from cloche.execution.attribution import inherited_by
from cloche.execution.inputs import UNSEEN
from cloche.execution.room import Room, Share
from cloche.execution.root_inputs import with_root_inputs
from cloche.execution.root_reads import verify_root
from cloche.execution.services import Occasion, Wanted
from cloche.execution.slots import Slots
from cloche.execution.trace import Trace, merged, trace
from cloche.execution.views import view_of
from cloche.reuse.carried import CarriedProbes
from cloche.reuse.flights import Flights, Made
from cloche.reuse.records import Records
from cloche.reuse.services import PreparedServices
from cloche.runners.asking import with_env
from cloche.store.cache import Cache
from cloche.store.pins import Pins
from cloche.store.store import Store
from cloche.toolchains.images import Image
from cloche.toolchains.recipes import Recipes
from cloche.v1.dispatch_pb2 import FrozenDispatch, Services
from cloche_sandbox.host import Host
from cloche_sandbox.job import Boot, Job, Outcome, Tracking

# Shows a named script as running.
Stepping = Callable[[str], AbstractContextManager[None]]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Task(Generic[_T]):
    """What one sandbox runs, and how its outcome becomes something small enough to keep."""

    trees: Trees
    launch: Callable[[Image], tuple[Boot, bytes]]
    # It is called on a thread.
    read: Callable[[Outcome, Trace | None], _T]
    tracking: Tracking | None = None
    # Only a step has these. Their data comes out with the files that it wrote.
    services: Sequence[Services] = ()


class NeedsSteps(Exception):
    """Planning cannot go on before T1. The arguments are the commands that must really run."""


@dataclass(frozen=True)
class Sandboxes:
    """All that planning may use."""

    store: Store
    # Holds the layers until a plan can name them.
    kept: Pins
    cache: Cache
    records: Records
    host: Host
    slots: Slots
    room: Room
    recipes: Recipes
    services: PreparedServices
    flights: Flights
    dispatch: FrozenDispatch
    env: Env
    image: Image
    # With the default profile's programs, no network and no host path.
    probe_image: Callable[[], Awaitable[Image]]
    # None before T1.
    stepping: Stepping | None
    carried: CarriedProbes
    # What each script and listing of this plan observed, now or when it was recorded.
    inputs: list[bytes] = field(default_factory=list)

    @functools.cached_property
    def _probe_turns(self) -> asyncio.Semaphore:
        """Each request has its own, so that no probe waits for another caller's."""
        return asyncio.Semaphore(self.slots.count)

    @functools.cached_property
    def _occasion(self) -> Occasion:
        return Occasion(self.dispatch, self.image, self.env, uuid.uuid4().hex)

    async def once(
        self,
        key: str,
        trees: Trees,
        work: Callable[[], Coroutine[Any, Any, Made[_T]]],
        name: str = "",
        move: Callable[[Made[_T]], _T | None] = lambda made: made.value,
    ) -> _T:
        """Joins an equal request's work, or else does it. `move` fits that one's to these trees."""
        if self.dispatch.fresh or not is_observed_and_safe(self.dispatch):
            return (await work()).value

        def adopt(made: Made[_T]) -> _T | None:
            value = move(made) if made.holds_in(trees, self.records) else None
            if value is not None and made.inputs is not None:
                self.inputs.append(made.inputs)
            return value

        def waiting() -> AbstractContextManager[None]:
            return self.stepping(name) if name and self.stepping else nullcontext()

        return await self.flights.once(key, trees, work, adopt, waiting)

    async def imported(self, key: str, trees: Trees) -> bytes | None:
        """What a probe showed on another machine. It comes before `once`, so nobody joins it."""
        if not self.carried.may_import:
            return None
        if found := await asyncio.to_thread(self.carried.find, key, trees):
            self.inputs.append(found.inputs)
        return found.value if found else None

    async def imported_whole(self, command_key: str) -> str:
        """Why a command ran whole on another machine."""
        if not self.carried.may_import:
            return ""
        return await asyncio.to_thread(self.carried.why_whole, command_key)

    async def probe(self, task: Task[_T], timeout_s: float) -> _T:
        async with self._probe_turns:
            return await self._run(await self.probe_image(), task, timeout_s)

    async def step(self, task: Task[_T], name: str) -> _T:
        assert self.stepping
        async with self.slots.hold(self.dispatch.caller):
            with self.stepping(name):
                return await self._run(self.image, task, self.dispatch.file_timeout_ms / 1000)

    async def _run(self, image: Image, task: Task[_T], timeout_s: float) -> _T:
        view = await asyncio.to_thread(view_of, self.store, task.trees)

        def read(outcome: Outcome) -> _T:
            traced = trace(outcome.observations, view.tree, []) if outcome.observations else None
            if traced and outcome.observations and (more := inherited_by(outcome.observations)):
                traced = merged([traced, Trace(more)])
            # A plan stands only if the bytes that it was made from were the frozen ones.
            self.store.verify(view, traced.read if traced else ())
            verify_root(self.store, image, view.tree, outcome.observations, traced)
            if traced and outcome.observations and image == self.image:
                traced = with_root_inputs(traced, image, view.tree, outcome.observations)
            self.inputs.append(traced.inputs if traced else UNSEEN)
            return task.read(outcome, traced)

        boot, message = with_env(task.launch(image), self.env)
        job, share = (
            Job(view.layers, view.changes, message, timeout_s, task.tracking),
            Share(self.room),
        )

        async def start(given: Job) -> Outcome:
            return await (await self.host.start(image.profile, boot)).run(given, share.admit)

        try:
            if task.services and task.tracking:
                wanted, keep_in = Wanted(task.services, task.trees), f"{task.tracking.keep_in}/data"
                outcome = await self.services.run_keeping(
                    self._occasion, wanted, job, start, keep_in
                )
            else:
                outcome = await start(job)
            thread = self.room.thread_for(outcome)
            return await asyncio.get_running_loop().run_in_executor(thread, read, outcome)
        finally:
            share.release()
