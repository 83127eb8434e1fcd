"""Collects with no daemon, for a disk so full that none can start."""

import shutil
from contextlib import ExitStack, closing

from cloche.core.home import Home
from cloche.core.limits import MIB
from cloche.ledger.keys import Keys
from cloche.ledger.ledger import Ledger
from cloche.server import state
from cloche.server.config import load_config
from cloche.server.janitor import needed_by
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.toolchains.images import Images
from cloche_sandbox.host import Host, sandbox_owner


def make_room(home: Home, budget_bytes: int | None) -> int:
    """The bytes that were freed. What an unsettled operation needs stays, as it always does."""
    state.check_place(home)
    config = load_config(home.config)
    with ExitStack() as stack:
        stack.enter_context(state.locked(home))
        shutil.rmtree(home.scratch, ignore_errors=True)
        with closing(Ledger(home.ledger, Keys(home.keys, create=False), alone=True)) as ledger:
            dispatches = [each.dispatch for each in ledger.unsettled()]
        cache = stack.enter_context(closing(Cache(home.cache)))
        store = Store(home.store, cache, sandbox_owner(config.sandbox_uid))
        stack.callback(store.close)
        needed = list(needed_by(dispatches, Images(store, Host(home.scratch))))
        budget_bytes = config.store_mib * MIB if budget_bytes is None else budget_bytes
        before, after = store.collect(budget_bytes, lambda: needed)
        return max(0, before - after)
