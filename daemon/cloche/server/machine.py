"""What runs files on this host. A daemon has one, and so has a fleet worker."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

from cloche.core.home import Home
from cloche.core.limits import LIMITS, MIB
from cloche.execution.local import LocalExecutor
from cloche.execution.parking import Parking
from cloche.execution.pool import WarmPool
from cloche.execution.slots import Slots
from cloche.execution.spares import Spares
from cloche.reuse.records import Records
from cloche.reuse.sealing import Sealing
from cloche.reuse.services import PreparedServices
from cloche.reuse.shortcuts import Shortcuts
from cloche.runners.launching import SCRIPTS
from cloche.server.config import Config
from cloche.server.cores import Cores
from cloche.server.janitor import HeldImages, Janitor
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.toolchains.probes import Probes
from cloche.toolchains.toolchains import Toolchains
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche_sandbox.host import Host, sandbox_owner


@dataclass(frozen=True)
class Machine:
    """The store, the toolchains and the local executor, with their upkeep."""

    cache: Cache
    store: Store
    host: Host
    slots: Slots
    images: HeldImages
    toolchains: Toolchains
    janitor: Janitor
    local: LocalExecutor
    services: PreparedServices


def assemble_machine(
    stack: AsyncExitStack,
    home: Home,
    config: Config,
    in_flight: Callable[[], Iterable[FrozenDispatch]],
    *,
    parks: bool = True,
) -> Machine:
    cache = stack.enter_context(closing(Cache(home.cache)))
    store = Store(home.store, cache, sandbox_owner(config.sandbox_uid))
    host = Host(home.scratch, bubblewrap=config.bubblewrap, uid=config.sandbox_uid)
    stack.push_async_callback(host.close)
    pool = stack.enter_context(closing(WarmPool(host, config.slots if config.warm else 0)))
    images = HeldImages(store, host)
    probes = Probes(host, config.slots)
    toolchains = Toolchains(home, store, cache, images, probes, SCRIPTS)
    bounds = config.store_mib * MIB, config.pass_age // 1000
    janitor = Janitor(store, cache, in_flight, images, toolchains, *bounds)
    stack.push_async_callback(asyncio.to_thread, janitor.close)
    slots = Slots(config.slots)
    # A fleet's next batch comes from whatever world, and not from the next edit.
    most = LIMITS.parked_runs if config.warm and parks else 0
    parking = stack.enter_context(closing(Parking(host, store, slots, most)))
    records = Records(store, cache)
    services = PreparedServices(host, store, records)
    local = LocalExecutor(store, images, pool, slots, parking, services)
    # An admin's `slots` is a bound, and a fleet's worker is given no more batches than it has.
    if isinstance(config.slots, Cores) and parks:
        local.spares = Spares(config.slots)
    if most:
        sealing = Sealing(host, store, records, slots, parking.renew_standbys)
        stack.push_async_callback(sealing.close)
        local.shortcuts = Shortcuts(store, records, sealing)
    return Machine(cache, store, host, slots, images, toolchains, janitor, local, services)
