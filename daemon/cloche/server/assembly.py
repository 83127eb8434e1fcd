"""Builds every part of the daemon once, and takes them down in reverse."""

import asyncio
from contextlib import AsyncExitStack, closing

from cloche.admission.admission import Admission
from cloche.admission.checkouts import Checkouts
from cloche.admission.includes import Includes
from cloche.admission.toolchains import Toolchains
from cloche.archive.archive import open_archive
from cloche.core.home import Home
from cloche.core.limits import MIB
from cloche.execution.local import LocalExecutor
from cloche.execution.pool import WarmPool
from cloche.execution.probes import Probes
from cloche.execution.reuse import ReusingExecutor
from cloche.execution.slots import Slots
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.runtime.runtime import Runtime
from cloche.server.code import code_stamp
from cloche.server.config import Config
from cloche.server.janitor import HeldRigs, Janitor
from cloche.server.service import Service
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche_sandbox.host import Host, sandbox_owner


def assemble(
    stack: AsyncExitStack,
    home: Home,
    config: Config,
    address: str,
    tcp_address: str,
    *,
    auto_started: bool,
) -> Service:
    keys = Keys(home.keys)
    ledger = stack.enter_context(closing(Ledger(home.ledger, keys)))
    archive = open_archive(home.archive, ledger, enabled=config.archive)
    cache = stack.enter_context(closing(Cache(home.cache)))
    store = Store(home.store, cache, sandbox_owner(config.sandbox_uid))
    checkouts = stack.enter_context(closing(Checkouts(store, cache)))

    host = Host(home.scratch, bubblewrap=config.bubblewrap, uid=config.sandbox_uid)
    stack.push_async_callback(host.close)
    pool = stack.enter_context(closing(WarmPool(host, config.slots if config.warm else 0)))
    rigs = HeldRigs(store, host)
    probes = Probes(host, config.slots)
    toolchains = Toolchains(home, store, cache, rigs, probes)
    janitor = Janitor(store, cache, ledger, rigs, toolchains, config.store_mib * MIB)
    stack.push_async_callback(asyncio.to_thread, janitor.close)

    admission = Admission(
        home=home,
        store=store,
        ledger=ledger,
        checkouts=checkouts,
        includes=Includes(home.includes),
        toolchains=toolchains,
        rigs=rigs,
        probes=probes,
        default_profile=config.profile,
        identities=config.identities,
        bubblewrap=config.bubblewrap,
    )
    local = LocalExecutor(store, rigs, pool, Slots(config.slots))
    executor = ReusingExecutor(local, store, cache, ledger.is_settled)
    runtime = Runtime(ledger, archive, admission, executor)
    code = code_stamp() if auto_started else None
    return Service(
        runtime, admission, ledger, keys, janitor, address, tcp_address, config.slots, code
    )
