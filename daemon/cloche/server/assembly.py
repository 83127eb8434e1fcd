"""Builds every part of the daemon once, and takes them down in reverse."""

from contextlib import AsyncExitStack, closing

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cloche.admission.admission import Admission
from cloche.archive.archive import open_archive
from cloche.core.home import Home
from cloche.execution.attempts import AttemptingExecutor
from cloche.execution.executor import Executor
from cloche.execution.screening import ScreeningExecutor
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.plans.planner import Planner
from cloche.reuse.executor import ReusingExecutor
from cloche.reuse.exports import Exports
from cloche.reuse.foreign import Foreign
from cloche.reuse.functions import Functions
from cloche.reuse.imports import Imports
from cloche.reuse.joining import JoiningExecutor
from cloche.reuse.parts import PartKeepingExecutor
from cloche.reuse.records import Records
from cloche.runtime.runtime import Runtime
from cloche.server.code import code_stamp
from cloche.server.config import Config
from cloche.server.cursors import Cursors
from cloche.server.machine import assemble_machine
from cloche.server.service import Service
from cloche.server.shares import Shares
from cloche.toolchains.recipes import Recipes
from cloche.worlds.checkouts import Checkouts
from cloche.worlds.kept_includes import Includes
from cloche.worlds.requested import RequestedWorlds
from cloche.worlds.uploads import Uploads


def assemble(
    stack: AsyncExitStack,
    home: Home,
    config: Config,
    address: str,
    tcp_address: str,
    signing_key: Ed25519PrivateKey | None,
    *,
    auto_started: bool,
) -> Service:
    keys = Keys(home.keys, supplied=signing_key)
    ledger = stack.enter_context(closing(Ledger(home.ledger, keys)))
    machine = assemble_machine(
        stack, home, config, lambda: [each.dispatch for each in ledger.unsettled()]
    )
    store, cache = machine.store, machine.cache
    archive = open_archive(home.archive, ledger, enabled=config.archive, cache=cache)
    checkouts = stack.enter_context(closing(Checkouts(store, cache)))
    sources = checkouts, Uploads(store, cache), Includes(home.includes)
    records, identities = Records(store, cache, config.pass_age / 1000), config.identities
    worlds = RequestedWorlds(store, ledger, *sources, identities, config.bubblewrap)
    imports = Imports(store, cache, records, worlds.install_digest)
    foreign = Foreign(
        cache, records, imports, machine.images, ledger.is_settled, config.share_passes
    )
    planner = Planner(
        store,
        cache,
        records,
        machine.host,
        machine.slots,
        machine.local.room,
        machine.images,
        identities,
        Recipes(store, home.recipes),
        machine.services,
        foreign,
    )
    admission = Admission(
        home=home,
        store=store,
        worlds=worlds,
        toolchains=machine.toolchains,
        images=machine.images,
        planner=planner,
        default_profile=config.profile,
        identities=identities,
        has_fleet=config.temporal is not None,
        archive=archive,
    )
    executor: Executor = machine.local
    worker_service = None
    if config.temporal:
        from cloche.fleet.executor import FleetExecutor
        from cloche.fleet.worker_service import WorkerService

        worker_service = WorkerService(store, machine.images, keys.public_pem)
        executor = fleet = FleetExecutor(config.temporal, worker_service, machine.local)
        stack.push_async_callback(fleet.close)
    executor = ScreeningExecutor(AttemptingExecutor(executor), store)
    executor = PartKeepingExecutor(executor, cache)
    functions = Functions(machine.local, store, records, cache)
    reusing = ReusingExecutor(executor, records, cache, ledger.is_settled, functions, foreign)
    joining = JoiningExecutor(reusing, records, ledger.unsettled)
    runtime = Runtime(ledger, archive, admission, planner, joining)
    code = code_stamp() if auto_started else None
    janitor = machine.janitor
    return Service(
        runtime,
        admission,
        reusing.forecast,
        ledger,
        keys,
        janitor,
        address,
        tcp_address,
        machine.slots,
        Shares(home.shares, machine.slots, identities),
        code,
        worker_service,
        Cursors(home, ledger),
        Exports(ledger, worlds, foreign),
        imports,
    )
