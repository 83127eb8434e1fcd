"""Fetches from the daemon what a worker lacks, and checks it against what was frozen."""

import asyncio
from collections.abc import Iterable

import structlog

from cloche.client.asynchronous import AsyncClient
from cloche.core.errors import Reason, Refusal
from cloche.core.groups import trees_of
from cloche.core.limits import LIMITS
from cloche.core.records import record_digest
from cloche.execution.executor import Work
from cloche.execution.views import verify_files
from cloche.fleet.workflow import Batch
from cloche.server.machine import Machine
from cloche.store.store import Damaged, Missing
from cloche.store.transfer import Holdings, Pull
from cloche.toolchains.images import PLATFORM
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.fleet_pb2 import GetDispatchRequest, GetDispatchResponse
from cloche.v1.objects_pb2 import ReadObjectsRequest, ReadObjectsResponse

_REMEMBERED_DISPATCHES = 16

log = structlog.get_logger()


class Fetcher:
    def __init__(self, daemon: AsyncClient, machine: Machine) -> None:
        self._daemon = daemon
        self._machine = machine
        self._held = Holdings(machine.store)
        # So that two slots do not fetch the same objects.
        self._turn = asyncio.Lock()
        self._dispatches: dict[str, FrozenDispatch] = {}

    async def dispatch(self, batch: Batch) -> FrozenDispatch:
        if known := self._dispatches.get(batch.dispatch_digest):
            return known
        request = GetDispatchRequest(operation_id=batch.operation_id)
        answer: GetDispatchResponse = await self._daemon.call(request, GetDispatchResponse)
        dispatch = answer.dispatch
        if await asyncio.to_thread(record_digest, "dispatch", dispatch) != batch.dispatch_digest:
            raise Refusal(Reason.OBJECT_INVALID, "The dispatch differs from its digest.")
        self._dispatches[batch.dispatch_digest] = dispatch
        if len(self._dispatches) > _REMEMBERED_DISPATCHES:
            del self._dispatches[next(iter(self._dispatches))]
        return dispatch

    async def meet(self, operation_id: str, demands: FrozenDispatch) -> None:
        """Refuses unless this host runs the frozen toolchain and profile as firmly as promised."""
        if demands.platform != PLATFORM:
            message = f"The run is for {demands.platform}, and this host is {PLATFORM}."
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, message)
        images = self._machine.images
        async with self._machine.store.gate.entered():
            await self._pull(operation_id, (), (demands.toolchain_digest, demands.profile_digest))
            self._machine.toolchains.check_entrypoint(images.toolchain(demands.toolchain_digest))
            await self._pull(operation_id, images.trees(demands), images.programs(demands))
            image = await asyncio.to_thread(images.frozen, demands)
        proven = {each.name: each.enforcement for each in await images.guarantees(image)}
        # A firmer enforcement has a lower number.
        weak = [
            g.name for g in demands.guarantees if not 0 < proven.get(g.name, 0) <= g.enforcement
        ]
        weak += (await images.conditions(image)).tighter_than(demands.host_limits)
        if weak:
            message = f"This host's sandbox is weaker than the daemon's in: {', '.join(weak)}."
            raise Refusal(Reason.SANDBOX_UNAVAILABLE, f"{message} Run `cloche doctor` on both.")

    async def worlds(self, work: Work) -> None:
        store = self._machine.store
        trees = {each for group, _ in work.groups for each in trees_of(work.dispatch, group)}
        trees |= {group.service_data for group, _ in work.groups if group.service_data}
        async with store.gate.entered():
            await self._pull(work.operation_id, trees, ())
            try:
                await asyncio.to_thread(verify_files, store, work.dispatch, work.groups)
            except (Damaged, Missing) as error:
                raise Refusal(Reason.FILE_DAMAGED, f"On this worker, {error}.") from None

    async def _pull(self, operation_id: str, trees: Iterable[str], blobs: Iterable[str]) -> None:
        store = self._machine.store
        async with self._turn:
            store.keep(trees, blobs, safe_s=LIMITS.accepted_grace_s)
            pull = await asyncio.to_thread(Pull, self._held, trees, blobs)
            while wanted := pull.wanted():
                request = ReadObjectsRequest(operation_id=operation_id, wanted=wanted)
                answer = await self._daemon.call(request, ReadObjectsResponse)
                await asyncio.to_thread(pull.receive, answer.pieces)
            if pull.received_objects:
                await asyncio.to_thread(store.sync)
                log.info("fetched", objects=pull.received_objects, bytes=pull.received_bytes)
