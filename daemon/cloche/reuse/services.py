"""Gives a job its services with their data, which is prepared once and kept by its inputs.

A job that used a service inherits those inputs. So the data's own bytes, which differ each time
that it is made, are in no key.
"""

import asyncio
import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from cloche.core.groups import Trees
from cloche.core.records import sha256
from cloche.execution.attribution import inheriting, trace_batch
from cloche.execution.inputs import UNSEEN
from cloche.execution.root_inputs import with_root_inputs
from cloche.execution.root_reads import verify_root
from cloche.execution.services import Occasion, Start, Wanted
from cloche.execution.trace import Trace, merged
from cloche.execution.views import view_of
from cloche.reuse.keys import dispatch_key
from cloche.reuse.records import Records
from cloche.runners.asking import with_env
from cloche.runners.commands import command_text, launch_command
from cloche.runners.services import (
    ServiceFailed,
    saved_data,
    were_used,
    with_servers,
    without_events,
)
from cloche.store.listings import put_listing
from cloche.store.nodes import EMPTY
from cloche.store.roots import Root
from cloche.store.store import Damaged, Missing, Store
from cloche.v1.dispatch_pb2 import Recipe, Services
from cloche_sandbox.host import Host
from cloche_sandbox.job import VOLUME, Job, Outcome, Volume

log = structlog.get_logger()

_NO_WORLD = EMPTY, EMPTY, EMPTY


@dataclass(frozen=True, eq=False)
class _Data:
    """The directories of some services. They stay in the store while this lives."""

    root: Root | None = None
    inputs: bytes = b""


@dataclass(frozen=True)
class _Stage:
    """One command that leaves data, and all that it depends on beside its world."""

    key: str
    trees: Trees
    recipes: Sequence[Recipe]
    # Without one, the services only make their empty data.
    services: Services | None
    before: _Data


class PreparedServices:
    """The `Serving` of one host."""

    def __init__(self, host: Host, store: Store, records: Records) -> None:
        self._host = host
        self._store = store
        self._records = records
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def run(self, occasion: Occasion, wanted: Wanted, job: Job, start: Start) -> Outcome:
        if not (recipes := wanted.recipes(occasion.dispatch)):
            return await start(job)
        return await self._beside(recipes, await self._data(occasion, wanted), job, start)

    async def run_keeping(
        self, occasion: Occasion, wanted: Wanted, job: Job, start: Start, keep_in: str
    ) -> Outcome:
        """The outcome has a `volume` only if the job used its services."""
        recipes, unprepared = wanted.recipes(occasion.dispatch), None
        try:
            data = await self._data(occasion, wanted)
        except ServiceFailed as failed:
            # `prepare` may need what this job builds. The files then have it run on the result.
            bare = [Services(names=each.names) for each in wanted.services]
            data, unprepared = await self._data(occasion, Wanted(bare, wanted.trees)), failed
        outcome = await self._beside(recipes, data, job, start, keep_in)
        is_over = outcome.exit_code or outcome.limit
        if not were_used(recipes, outcome):
            return replace(outcome, volume=None)
        if unprepared:
            raise unprepared
        try:
            return replace(outcome, volume=saved_data(outcome, recipes))
        except ServiceFailed:
            # A script that has failed tells why, and one that was cut short has no use for data.
            if is_over:
                return replace(outcome, volume=None)
            raise

    async def _beside(
        self, recipes: Sequence[Recipe], data: _Data, job: Job, start: Start, keep_in: str = ""
    ) -> Outcome:
        volume = Volume(data.root.directory.path if data.root else "", keep_in)
        job = replace(with_servers(job, recipes, keeps=bool(keep_in)), volume=volume)
        outcome = await start(job)
        # Damaged data would explain a service's failure, and is made again the next time.
        await asyncio.to_thread(self._verify, data, outcome)
        outcome = without_events(outcome, recipes)
        if not (outcome.observations and data.inputs and were_used(recipes, outcome)):
            return outcome
        return replace(outcome, observations=inheriting(outcome.observations, data.inputs))

    def _verify(self, data: _Data, outcome: Outcome) -> None:
        if not data.root:
            return
        seen, prefix = outcome.observations, f"{VOLUME}/"
        read = (
            path[len(prefix) :] for path in (seen.paths if seen else ()) if path.startswith(prefix)
        )
        self._store.roots.verify(data.root, read if seen else dict(data.root.tree.walk()))

    async def _data(self, occasion: Occasion, wanted: Wanted) -> _Data:
        if wanted.data:
            return await asyncio.to_thread(self._held, wanted.data, b"")
        dispatch, data = occasion.dispatch, _Data()
        recipes = wanted.recipes(dispatch)
        named = sha256(b"".join(each.SerializeToString(deterministic=True) for each in recipes))
        if any(each.server.init for each in recipes):
            # No code of a project takes part, so every caller shares it.
            key = f"data:{dispatch.toolchain_digest}:{dispatch.profile_digest}:{named}"
            data = await self._once(occasion, _Stage(key, _NO_WORLD, recipes, None, data))
        key = f"data:{dispatch_key(dispatch)}:{named}"
        for each in (each for each in wanted.services if each.prepare):
            key += f":{sha256(each.SerializeToString(deterministic=True))}"
            data = await self._once(occasion, _Stage(key, wanted.trees, recipes, each, data))
        return data

    async def _once(self, occasion: Occasion, stage: _Stage) -> _Data:
        async with self._locks.setdefault(stage.key, asyncio.Lock()):
            if failure := occasion.failures.get((stage.key, stage.trees)):
                raise ServiceFailed(failure.problem, failure.log)
            if data := await asyncio.to_thread(self._recall, occasion, stage):
                return data
            try:
                return await self._make(occasion, stage)
            except ServiceFailed as failed:
                occasion.failures[stage.key, stage.trees] = failed
                raise

    def _recall(self, occasion: Occasion, stage: _Stage) -> _Data | None:
        record = self._records.find(stage.key, stage.trees)
        if not record or not record.value:
            return None
        # A host path can change unseen.
        is_due = occasion.dispatch.fresh or not occasion.image.profile.replay_safe
        if stage.services and is_due and record.operation_id != occasion.name:
            return None
        with contextlib.suppress(Damaged, Missing):
            return self._held(record.value.decode(), record.inputs)
        return None

    def _held(self, manifest: str, inputs: bytes) -> _Data:
        with self._store.gate.passed():
            data = _Data(root := self._store.root({}, lambda _: None, [manifest]), inputs)
            self._store.hold(data, root.directory.path)
        return data

    async def _make(self, occasion: Occasion, stage: _Stage) -> _Data:
        image, services = occasion.image, stage.services or Services(prepare=":")
        log.info(
            "preparing", services=[each.name for each in stage.recipes], is_empty=not stage.services
        )
        command = "/bin/sh", "-c", services.prepare
        launch = launch_command(
            image, services.directory, command, services.variables, run_checks=True
        )
        boot, message = with_env(launch, occasion.env) if stage.services else launch
        view = await asyncio.to_thread(view_of, self._store, stage.trees)
        job = Job(view.layers, view.changes, message, image.profile.limits.time_s)

        async def start(given: Job) -> Outcome:
            return await (await self._host.start(image.profile, boot)).run(given)

        def keep(outcome: Outcome) -> _Data:
            seen = outcome.observations
            traced = trace_batch(seen, view.tree, []) if seen else None
            self._store.verify(view, traced.read if traced else ())
            verify_root(self._store, image, view.tree, seen, traced)
            if seen and traced:
                traced = with_root_inputs(traced, image, view.tree, seen)
            _check_prepared(services, outcome)
            inputs = (traced.inputs if traced else UNSEEN) if stage.services else b""
            # What an earlier stage left is still there, whether or not this one looked at it.
            inputs = merged([Trace(inputs), Trace(stage.before.inputs)]).inputs
            with self._store.gate.passed():
                manifest = put_listing(self._store, saved_data(outcome, stage.recipes))
                data = self._held(manifest, inputs)
            self._records.add(stage.key, stage.trees, inputs, manifest.encode(), occasion.name)
            return data

        async with self._store.scratch() as keep_in:
            outcome = await self._beside(stage.recipes, stage.before, job, start, keep_in)
            return await asyncio.to_thread(keep, outcome)


def _check_prepared(services: Services, outcome: Outcome) -> None:
    if outcome.exit_code or outcome.limit:
        names = " and ".join(f"`{name}`" for name in services.names) or "services"
        cause = (
            f"hit the {outcome.limit} limit"
            if outcome.limit
            else f"exited with code {outcome.exit_code}"
        )
        problem = f"The `prepare` command of {names}, `{command_text(services.prepare)}`, {cause}."
        raise ServiceFailed(problem, outcome.output.decode(errors="replace"))
