"""Gives a batch the sealed caches that hold in its world, and orders those that it lacked."""

import asyncio
import contextlib
import functools
import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePosixPath

import structlog
from cachetools import LRUCache, TTLCache

from cloche.core.groups import Trees, trees_of
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.core.verdict import is_observed_and_safe
from cloche.execution.attribution import inheriting, noted
from cloche.execution.inputs import changed_input, tokens_of_writes
from cloche.execution.spots import Launch
from cloche.execution.written import keeps_files
from cloche.reuse.keys import dispatch_key
from cloche.reuse.records import Records
from cloche.reuse.sealing import Order, Sealing, wished
from cloche.runners.known import RUNNERS
from cloche.runners.launching import launch, launch_compiler
from cloche.store.roots import Root
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Mode, Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds.dependencies import NODE_MODULES, TOOL_CACHES
from cloche_sandbox.job import SEALED, Access, Job, Observations, Outcome

log = structlog.get_logger()

# The first has V8's compiled code and Node's look-ups, and the second what transformers made.
CODE, MODULES = "code", "modules"
_LOOKUPS = f"{SEALED}/{CODE}/lookups.json"
# A runner writes to these as it starts, in the sandbox that made the cache too.
_TOOL_CACHE = re.compile(f"{NODE_MODULES}/({'|'.join(map(re.escape, TOOL_CACHES))})(/|$)")
_SCRIPTS = ".js", ".cjs", ".mjs"
_READ, _GONE = int(Access.READ), int(Access.MOVED | Access.REMOVED)
_LINKED = int(Access.LINKED)


@dataclass(frozen=True)
class _Seal:
    """One cache. Without a root it does not hold, and tells only what was last wished for."""

    key: str
    wishes: frozenset[str] = frozenset()
    root: Root | None = None
    inputs: bytes = b""


class Shortcuts:
    """Runs a batch with its caches, or without them if it changes what they rest on."""

    def __init__(self, store: Store, records: Records, sealing: Sealing) -> None:
        self._store = store
        self._records = records
        self._sealing = sealing
        # These three are by each cache's key.
        self._lacking = LRUCache[str, dict[str, str]](LIMITS.seal_orders)
        self._ordered: TTLCache[str, bool] = TTLCache(LIMITS.sealed_places, LIMITS.resealing_s)
        self._upset: TTLCache[str, bool] = TTLCache(LIMITS.sealed_places, LIMITS.reuse_age_s)

    async def job(self, dispatch: pb.FrozenDispatch, group: pb.Group, launched: Launch) -> Job:
        """The job that `run` would start now."""
        return _with_seals(launched.job, await self._seals(dispatch, group, launched))

    async def run(
        self,
        dispatch: pb.FrozenDispatch,
        group: pb.Group,
        launched: Launch,
        run: Callable[[Job], Awaitable[Outcome]],
    ) -> Outcome:
        if not (seals := await self._seals(dispatch, group, launched)):
            return await run(launched.job)
        if roots := [kind for kind, seal in seals.items() if seal.root]:
            log.info("served", caches=roots)
        outcome = await run(_with_seals(launched.job, seals))
        seen = outcome.observations
        if not (seen or roots or MODULES in seals):
            return outcome
        if not seen or not await asyncio.to_thread(self._held, seals, seen, launched.view.tree):
            log.info("shortcuts_undone")
            self._upset[(seals.get(MODULES) or seals[CODE]).key] = True
            del outcome, seen
            return await run(launched.job)
        for kind, seal in seals.items():
            if wishes := self._due(seal, _WISHES[kind](seen)):
                root, trees = launched.image.root, trees_of(dispatch, group)
                start = launch_compiler(root, group) if kind == CODE else launch(root, group, [])
                place = dispatch.workspace, trees, launched.image
                self._sealing.add(Order(seal.key, kind, *place, *start, wishes))
        inherited = _inherited(seals, seen)
        return replace(outcome, observations=inheriting(seen, inherited)) if inherited else outcome

    async def _seals(
        self, dispatch: pb.FrozenDispatch, group: pb.Group, launched: Launch
    ) -> dict[str, _Seal]:
        keys = {kind: key for kind, key in _keys(dispatch, group) if key not in self._upset}
        if not keys or launched.image.profile.world == "read-only":
            return {}
        trees = trees_of(dispatch, group)
        return await asyncio.to_thread(lambda: {k: self._find(keys[k], trees) for k in keys})

    def _find(self, key: str, trees: Trees) -> _Seal:
        record = self._records.find(key, trees)
        if not (last := record or next(iter(self._records.load(key)), None)) or not last.value:
            return _Seal(key)
        digest, wishes = _decoded(last.value)
        with contextlib.suppress(Damaged, Missing):
            if record:
                root = self._store.root({}, lambda _: None, [digest])
                return _Seal(key, wishes, root, record.inputs)
        return _Seal(key, wishes)

    def _held(self, seals: dict[str, _Seal], seen: Observations, tree: Tree) -> bool:
        """Whether the run went as it would have with no cache."""
        try:
            for kind, seal in seals.items():
                prefix = f"{SEALED}/{kind}/"
                read = (path[len(prefix) :] for path in seen.paths if path.startswith(prefix))
                if seal.root:
                    self._store.roots.verify(seal.root, read)
        except (Damaged, Missing):
            return False
        if (inherited := _inherited(seals, seen)) and _may_have_written_unseen(seen, tree):
            return False
        written = set(_written(seen, tree))
        # Such a runner remembers the dependencies that it has read.
        installed = (path for path in written if NODE_MODULES in path.split("/"))
        if MODULES in seals and any(p.endswith(_SCRIPTS) or tree.entry(p) for p in installed):
            return False
        return changed_input(inherited, tokens_of_writes(written)) is None

    def _due(self, seal: _Seal, wishes: Iterator[str]) -> tuple[str, ...]:
        """All that the next cache should have, once it would have enough that this one lacks."""
        key, tried = seal.key, seal.wishes if seal.root else frozenset()
        every = chain(self._lacking.get(key, {}).values(), wishes)
        new = islice((wish for wish in every if wish not in tried), 2 * LIMITS.sealed_modules)
        lacking = self._lacking[key] = {wished(wish): wish for wish in new}
        if len(lacking) < LIMITS.worth_sealing:
            return ()
        # The other batches of this run add to an order that waits.
        if key in self._ordered and not self._sealing.waits_for(key):
            return ()
        self._ordered[key] = True
        earlier = (wish for wish in sorted(seal.wishes) if wished(wish) not in lacking)
        return (*lacking.values(), *earlier)[: LIMITS.sealed_modules]


def _inherited(seals: dict[str, _Seal], seen: Observations) -> bytes:
    """A file depends on all that went into its modules and look-ups. V8 checks its own code."""
    used = (seal for kind, seal in seals.items() if kind == MODULES or _LOOKUPS in seen.paths)
    return b"".join(seal.inputs for seal in used)


def _with_seals(job: Job, seals: dict[str, _Seal]) -> Job:
    if not seals:
        return job
    places = {kind: f"{SEALED}/{kind}" if seal.root else None for kind, seal in seals.items()}
    message = json.dumps(json.loads(job.message) | {"shortcuts": places}).encode()
    given = tuple((kind, str(seal.root.path)) for kind, seal in seals.items() if seal.root)
    return replace(job, message=message, sealed=given)


def _keys(dispatch: pb.FrozenDispatch, group: pb.Group) -> Iterator[tuple[str, str]]:
    runner, options = RUNNERS[group.runner], dispatch.options
    # Compiled code spoils V8's coverage of what Node loads. Values of variables may be secrets.
    is_covered = group.coverage and not runner.loads_modules
    is_measured = is_covered or group.by_function or options.inspect_port
    is_plain = not (group.command or is_measured or options.env or keeps_files(options))
    if not (is_observed_and_safe(dispatch) and is_plain and dispatch.backend == "bubblewrap"):
        return
    # Checkouts with other dependencies are other projects, whose worlds are not worth comparing.
    shared = f"{dispatch_key(dispatch)}:{trees_of(dispatch, group)[1]}"
    yield CODE, f"{CODE}:{shared}:{group.node_arguments}"
    if runner.loads_modules:
        way = repr(launch("", group, [])).encode()
        yield MODULES, f"{MODULES}:{shared}:{sha256(way)}"


@functools.lru_cache(LIMITS.seal_orders)
def _decoded(value: bytes) -> tuple[str, frozenset[str]]:
    digest, wishes = json.loads(value)
    return digest, frozenset(wishes)


def _scripts_read(seen: Observations) -> Iterator[str]:
    prefix = f"{seen.world}/"
    for path, access in seen.paths.items():
        is_script = path.endswith(_SCRIPTS) and f"/{NODE_MODULES}/" in path
        if access & _READ and is_script and path.startswith(prefix) and "/.vite" not in path:
            yield f" {json.dumps(path[len(prefix) :])}"


def _modules_lacked(seen: Observations) -> Iterator[str]:
    return (note[1:] for note in noted(seen.journal, "wants")) if seen.journal else iter(())


_WISHES = {CODE: _scripts_read, MODULES: _modules_lacked}


def _may_have_written_unseen(seen: Observations, tree: Tree) -> bool:
    """Whether the run linked to a part of its world, and wrote through a link of its own.

    The path of such a write does not say what it reached.
    """
    linked = {path for path, access in seen.paths.items() if access & _LINKED}
    prefix, links = f"{seen.world}/", linked & seen.changed
    targets = (f"{posixpath.normpath(path)}/" for path in linked - links)
    places = (tree.resolve(each[len(prefix) :]) for each in targets if each.startswith(prefix))
    if not any(place is not None and tree.entry(place) for place in places):
        return False
    written = (path for path in seen.changed if not _TOOL_CACHE.search(path))
    return any(not links.isdisjoint(map(str, PurePosixPath(path).parents)) for path in written)


def _written(seen: Observations, tree: Tree) -> Iterator[str]:
    """The places of the world that the run may have changed."""
    prefix = f"{seen.world}/"
    for path in seen.changed:
        inside = path.removeprefix(prefix)
        if inside == path or _TOOL_CACHE.search(inside):
            continue
        place = tree.resolve(inside) or inside
        entry = tree.entry(place)
        # Making a directory that is there changes nothing.
        if not entry or entry.mode is not Mode.DIRECTORY or seen.paths.get(path, 0) & _GONE:
            yield from (inside, place)
