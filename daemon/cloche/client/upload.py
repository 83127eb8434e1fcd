"""Snapshots a checkout on the caller's own host, and sends the daemon what it lacks of it."""

import os
import sqlite3
import time
from contextlib import ExitStack, closing

from cloche.client.blocking_session import BlockingSession, finish
from cloche.client.session import Session
from cloche.core.borrowed import borrowed_of
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.store.transfer import pieces
from cloche.v1.objects_pb2 import UploadObjectsRequest, UploadObjectsResponse
from cloche.v1.service_pb2 import DispatchRequest, UploadedWorld
from cloche.worlds.checkouts import Checkouts
from cloche.worlds.kept_includes import Includes, included
from cloche.worlds.uploads import UPLOADED

_TURN_WAIT_S = 3600


def recorded_names(root: str) -> set[str]:
    """Each name that a dispatch may have as its `workspace`, for the checkout at this real path."""
    return {root, UPLOADED + root, UPLOADED + _in_container(root)}


def _in_container(root: str) -> str:
    """Containers that share a daemon have different checkouts at one path."""
    status = os.stat(root)
    return f"{root}@{status.st_dev:x}-{status.st_ino:x}"


def send_checkout(session: Session, request: DispatchRequest) -> UploadedWorld:
    """This blocks, and so it has a connection of its own."""
    home = session.home
    # A daemon may be serving this state directory, so the client has a store of its own.
    own = Home(home.root / "uploads")
    for directory in (home.root, own.root):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        sender = BlockingSession(
            home=home.root, address=session.address, certs=session.certs, start=False
        )
        stack.callback(lambda: finish(sender.close()))
        # A store has one process at a time, and SQLite's lock works on every system.
        turn = stack.enter_context(closing(sqlite3.connect(own.lock, timeout=_TURN_WAIT_S)))
        turn.execute("BEGIN EXCLUSIVE")
        cache = stack.enter_context(closing(Cache(own.cache)))
        store = stack.enter_context(closing(Store(own.store, cache, None, has_layers=False)))
        checkouts = stack.enter_context(closing(Checkouts(store, cache, watches=0)))

        workspace, place = checkouts.locate(request.workspace)
        name = _in_container(workspace) if session.apart else workspace
        includes = Includes(own.includes)
        keeper = name.removeprefix(workspace)
        include = included(request, workspace, place)
        kept = [] if request.remember else includes.kept(keeper, workspace)
        snapshot = checkouts.snapshot(
            request.workspace,
            rev=request.rev,
            include=sorted({*include, *kept}),
            global_ignore=request.global_ignore,
            with_git=True,
        )
        manifests = snapshot.trees
        message = UploadObjectsRequest(manifests=manifests)
        while wanted := finish(sender.call(message, UploadObjectsResponse)).wanted:
            message = UploadObjectsRequest(manifests=manifests, pieces=pieces(store, wanted))
        if request.remember:
            includes.keep(keeper, workspace, include)

        store.keep(manifests, safe_s=LIMITS.accepted_grace_s)
        grown = store.added_bytes > LIMITS.upload_store_bytes / 100
        if grown or time.time() - store.collected_s > LIMITS.upkeep_age_s:
            store.collect(LIMITS.upload_store_bytes)
        store.sync()
    return UploadedWorld(
        workspace=name,
        place=place,
        source=manifests[0],
        dependencies=manifests[1],
        git=snapshot.git.manifest if snapshot.git else "",
        object_format=snapshot.world.object_format,
        included=snapshot.world.included,
        left_out=snapshot.left_out,
        borrowed=borrowed_of(snapshot.dependencies),
        not_installed=snapshot.not_installed,
    )
