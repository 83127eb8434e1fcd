"""Makes sealed caches, in sandboxes that run no test, while the daemon has nothing else to do."""

import asyncio
import contextvars
import json
import os
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from cloche.core.groups import Trees
from cloche.core.limits import LIMITS
from cloche.execution.attribution import trace_batch
from cloche.execution.inputs import WHOLE_WORLD
from cloche.execution.root_inputs import with_root_inputs
from cloche.execution.root_reads import verify_root
from cloche.execution.slots import Slots
from cloche.execution.views import view_of
from cloche.reuse.records import Records
from cloche.store.blobs import read_chunks
from cloche.store.nodes import Entry, Mode
from cloche.store.store import Damaged, Missing, Store
from cloche.store.views import View
from cloche.toolchains.images import Image
from cloche_sandbox.host import Host
from cloche_sandbox.job import Boot, Job, Listing, Outcome, SandboxError, Tracking

log = structlog.get_logger()


@dataclass(frozen=True)
class Order:
    """Asks for one cache. A test can forge wishes, so they only choose what is made."""

    key: str
    kind: str
    # This is only for the log.
    workspace: str
    trees: Trees
    image: Image
    boot: Boot
    message: bytes
    wishes: tuple[str, ...]


def wished(wish: str) -> str:
    """A wish is the version of a module, a space, and JSON that names the module."""
    return wish.partition(" ")[2]


class Sealing:
    """Carries out the newest few orders, one at a time."""

    def __init__(
        self, host: Host, store: Store, records: Records, slots: Slots, on_made: Callable[[], None]
    ) -> None:
        self._on_made = on_made
        self._host = host
        self._store = store
        self._records = records
        self._slots = slots
        self._orders: dict[str, Order] = {}
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False

    def add(self, order: Order) -> None:
        self._orders.pop(order.key, None)
        self._orders[order.key] = order
        if len(self._orders) > LIMITS.seal_orders:
            del self._orders[next(iter(self._orders))]
        if not self._is_closed and (not self._task or self._task.done()):
            # It belongs to no operation, whose names the log would otherwise carry.
            self._task = asyncio.create_task(self._work(), context=contextvars.Context())

    def waits_for(self, key: str) -> bool:
        return key in self._orders

    async def close(self) -> None:
        self._is_closed = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _work(self) -> None:
        while self._orders:
            await asyncio.sleep(LIMITS.sealing_delay_s)
            if not self._slots.is_idle:
                continue
            order = self._orders.pop(next(iter(self._orders)))
            try:
                await self._seal(order)
                self._on_made()
            except (SandboxError, Damaged, Missing, OSError) as error:
                log.info("not_sealed", kind=order.kind, workspace=order.workspace, why=str(error))

    async def _seal(self, order: Order) -> None:
        view = await asyncio.to_thread(view_of, self._store, order.trees)
        name = f".cloche-{uuid.uuid4().hex}"
        wishes = list(map(wished, order.wishes))
        sealing = {"name": name, "wishes": wishes, "most_ms": LIMITS.sealing_s * 1000}
        message = json.dumps(json.loads(order.message) | {"sealing": sealing}).encode()
        kept = tempfile.TemporaryDirectory(dir=self._store.temporary, ignore_cleanup_errors=True)
        try:
            job = Job(view.layers, view.changes, message, 2 * LIMITS.sealing_s, Tracking(kept.name))
            outcome = await (await self._host.start(order.image.profile, order.boot)).run(job)
            await asyncio.to_thread(self._keep, order, view, outcome, name)
        finally:
            await asyncio.shield(asyncio.to_thread(kept.cleanup))

    def _keep(self, order: Order, view: View, outcome: Outcome, name: str) -> None:
        made = (outcome.written or {}).get(name)
        if outcome.exit_code or not outcome.observations or not isinstance(made, dict):
            raise SandboxError(outcome.limit or outcome.output[-300:].decode(errors="replace"))
        traced = trace_batch(outcome.observations, view.tree, [])
        if traced.inputs.startswith(WHOLE_WORLD):
            raise SandboxError("It depends on the whole world.")
        self._store.verify(view, traced.read)
        verify_root(self._store, order.image, view.tree, outcome.observations, traced)
        traced = with_root_inputs(traced, order.image, view.tree, outcome.observations)
        with self._store.gate.passed():
            digest = self._put(made)
            # Its directory is built now, and not while a run waits.
            self._store.root({}, lambda _: None, [digest])
        value = json.dumps([digest, order.wishes]).encode()
        self._records.add(order.key, order.trees, traced.inputs, value)
        log.info("sealed", kind=order.kind, workspace=order.workspace, modules=len(order.wishes))

    def _put(self, listing: Listing) -> str:
        children = {}
        for name, found in listing.items():
            if isinstance(found, dict):
                children[name] = Entry(Mode.DIRECTORY, self._put(found), 0)
            elif found and found.kind != "link":
                with open(found.source, "rb") as file:
                    digest = self._store.blobs.put_chunks(read_chunks(file.fileno()), False)
                children[name] = Entry(Mode.FILE, digest, os.path.getsize(found.source))
        return self._store.nodes.put(children)
