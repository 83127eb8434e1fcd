"""The way in: plans a dispatch before T1 with probes alone, or after it with the script's steps."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from cloche.core.env import Env
from cloche.core.errors import Fault, Reason, Refusal
from cloche.core.groups import with_plan, world_trees
from cloche.core.identities import Identities
from cloche.execution.inputs import saw_any, saw_git
from cloche.execution.room import Room
from cloche.execution.slots import Slots
from cloche.plans.asked import without_secrets
from cloche.plans.draft import Planned
from cloche.plans.sandboxes import Sandboxes, Stepping
from cloche.plans.selection import select
from cloche.reuse.carried import CarriedProbes
from cloche.reuse.flights import Flights
from cloche.reuse.foreign import Foreign
from cloche.reuse.records import Records
from cloche.reuse.services import PreparedServices
from cloche.store.cache import Cache
from cloche.store.pins import Pins
from cloche.store.store import Damaged, Missing, Store
from cloche.toolchains.images import Image, Images
from cloche.toolchains.profiles import freeze
from cloche.toolchains.recipes import Recipes
from cloche.v1.dispatch_pb2 import FrozenDispatch, Plan
from cloche.worlds.checkouts import Snapshot
from cloche.worlds.confinement import NO_CHECKOUT
from cloche.worlds.uploads import UPLOADED
from cloche_sandbox.host import Host
from cloche_sandbox.job import SandboxError
from cloche_sandbox.profile import planning_profile


@dataclass(frozen=True)
class Planner:
    """Makes the plan of a dispatch that is `unplanned`."""

    store: Store
    cache: Cache
    records: Records
    host: Host
    slots: Slots
    room: Room
    images: Images
    identities: Identities
    recipes: Recipes
    services: PreparedServices
    foreign: Foreign
    flights: Flights = field(default_factory=Flights)

    async def probe(self, dispatch: FrozenDispatch, env: Env, image: Image, kept: Pins) -> Plan:
        """Runs no step. Raises NeedsSteps at the first that cannot be reused."""
        sandboxes = self._sandboxes(dispatch, env, image, kept, None)
        try:
            if dispatch.fresh or not self.foreign.imports.has_any(dispatch.caller):
                return (await self._plan(sandboxes)).plan
            return await self._with_imports(sandboxes)
        except SandboxError as error:
            message = f"A sandbox failed: {error} Run `cloche doctor`."
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, message) from None

    @asynccontextmanager
    async def with_steps(
        self, dispatch: FrozenDispatch, env: Env, stepping: Stepping
    ) -> AsyncIterator[Planned]:
        """The plan's layers stay in the store for as long as the block lasts."""
        async with self.after_t1(dispatch, env, stepping) as sandboxes:
            yield await self._plan(sandboxes)

    @asynccontextmanager
    async def after_t1(
        self, dispatch: FrozenDispatch, env: Env, stepping: Stepping
    ) -> AsyncIterator[Sandboxes]:
        """Sandboxes for the work of an operation that is no test."""
        async with self.store.pinned() as kept:
            try:
                image = await asyncio.to_thread(self.images.frozen, dispatch)
                yield self._sandboxes(dispatch, env, image, kept, stepping)
            except* SandboxError as errors:
                message = f"{errors.exceptions[0]} Run `cloche doctor`."
                raise Fault("SANDBOX_FAILED", message) from None
            except* (Damaged, Missing) as errors:
                message = f"A stored copy is damaged or missing: {errors.exceptions[0]}. Run again."
                raise Fault("FILE_DAMAGED", message) from None

    async def _with_imports(self, sandboxes: Sandboxes) -> Plan:
        """A run rests on another's key for its plan only where it takes an imported pass too."""
        carried = replace(sandboxes.carried, may_import=True, key_ids=set())
        plan = (await self._plan(replace(sandboxes, carried=carried, inputs=[]))).plan
        plan.imported_keys.extend(sorted(carried.key_ids))
        planned = with_plan(sandboxes.dispatch, plan)
        if not plan.imported_keys or await asyncio.to_thread(self.foreign.serves, planned):
            return plan
        return (await self._plan(sandboxes)).plan

    async def _plan(self, sandboxes: Sandboxes) -> Planned:
        dispatch, env = sandboxes.dispatch, sandboxes.env
        checkout = dispatch.workspace
        if self.identities.limiting(dispatch.caller) or checkout.startswith(UPLOADED):
            # Selection looks at the disk to word its refusals, through any link.
            checkout = NO_CHECKOUT
        source, installed, _ = map(self.store.tree, world_trees(dispatch))
        place = dispatch.unplanned.place
        snapshot = Snapshot(
            checkout, place, dispatch.world, dispatch.dependencies, source, installed
        )
        try:
            planned = without_secrets(await select(sandboxes, snapshot), env)
        except Refusal as refusal:
            raise Refusal(refusal.reason, env.masked(str(refusal))) from None
        except Fault as fault:
            # A service's log may hold a value of `--env`.
            raise Fault(fault.reason, env.masked(str(fault))) from None
        empty = tuple(dispatch.world.empty_directories)
        planned.plan.saw_empty_directory = any(saw_any(each, empty) for each in sandboxes.inputs)
        planned.plan.saw_git = any(map(saw_git, sandboxes.inputs))
        return planned

    def _sandboxes(
        self,
        dispatch: FrozenDispatch,
        env: Env,
        image: Image,
        kept: Pins,
        stepping: Stepping | None,
    ) -> Sandboxes:
        async def probe_image() -> Image:
            if (profile := planning_profile(image.profile)) == image.profile:
                return image
            toolchain = self.images.toolchain(dispatch.toolchain_digest)
            async with self.store.gate.entered():
                digest = await asyncio.to_thread(freeze, self.store, profile)
                found = await asyncio.to_thread(
                    self.images.verified, toolchain, digest, dispatch.recipes
                )
            await self.images.guarantees(found)
            return found

        shared = self.store, kept, self.cache, self.records, self.host, self.slots, self.room
        own = dispatch, env, image, probe_image, stepping, CarriedProbes(self.foreign, dispatch)
        return Sandboxes(*shared, self.recipes, self.services, self.flights, *own)
