"""Gives a batch the sealed caches that hold in its world, and orders those that it lacked."""

import asyncio
import contextlib
import functools
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import structlog
from cachetools import LRUCache, TTLCache

from cloche.core.groups import trees_of
from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.core.verdict import is_observed_and_safe
from cloche.execution.attribution import Inheriting, noted
from cloche.execution.inputs import changed_input, tokens_of_writes
from cloche.execution.spots import Launch
from cloche.execution.written import keeps_files
from cloche.reuse.keys import dispatch_key
from cloche.reuse.records import Records
from cloche.reuse.sealing import Order, Sealing, wished
from cloche.runners.known import RUNNERS
from cloche.runners.launching import launch, launch_compiler
from cloche.runners.runner import Sharing
from cloche.store.roots import Root
from cloche.store.store import Damaged, Missing, Store
from cloche.store.trees import Mode, Tree
from cloche.v1 import dispatch_pb2 as pb
from cloche.worlds.dependencies import NODE_MODULES, TOOL_CACHES
from cloche_sandbox.job import SEALED, Access, Job, Observations, Outcome
from cloche_sandbox.journal import Journal

log = structlog.get_logger()

# V8's compile cache is the first, and the second has what a runner's transformers made.
CODE, MODULES = "code", "modules"
# A runner writes to these as it starts, in the sandbox that made the cache too.
_TOOL_CACHE = re.compile(f"{NODE_MODULES}/({'|'.join(map(re.escape, TOOL_CACHES))})(/|$)")
_SCRIPTS = ".js", ".cjs", ".mjs"
_READ, _GONE = int(Access.READ), int(Access.MOVED | Access.REMOVED)


@dataclass(frozen=True)
class _Seal:
    """One cache. Without a root it does not hold, and tells only what was last wished for."""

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
        seals = await asyncio.to_thread(self._find, dispatch, group, self._keys(dispatch, group))
        return _with_seals(launched.job, seals) if seals else launched.job

    async def run(
        self,
        dispatch: pb.FrozenDispatch,
        group: pb.Group,
        launched: Launch,
        run: Callable[[Job], Awaitable[Outcome]],
    ) -> Outcome:
        keys = self._keys(dispatch, group)
        if not keys or launched.image.profile.world == "read-only":
            return await run(launched.job)
        seals = await asyncio.to_thread(self._find, dispatch, group, keys)
        if roots := [kind for kind, seal in seals.items() if seal.root]:
            log.info("served", caches=roots)
        outcome = await run(_with_seals(launched.job, seals))
        seen = outcome.observations
        if not seen or not await asyncio.to_thread(self._held, seals, seen, launched.view.tree):
            log.info("shortcuts_undone")
            self._upset[keys.get(MODULES) or keys[CODE]] = True
            del outcome, seen
            return await run(launched.job)
        for kind, key in keys.items():
            if wishes := self._due(key, seals[kind], _WISHES[kind](seen)):
                root, trees = launched.image.root, trees_of(dispatch, group)
                start = launch_compiler(root, group) if kind == CODE else launch(root, group, [])
                order = Order(key, kind, dispatch.workspace, trees, launched.image, *start, wishes)
                self._sealing.add(order)
        if MODULES not in roots:
            return outcome
        # A file depends on all that went into the code that it ran.
        inheriting = Inheriting(**vars(seen), inherited=seals[MODULES].inputs)
        return replace(outcome, observations=inheriting)

    def _keys(self, dispatch: pb.FrozenDispatch, group: pb.Group) -> dict[str, str]:
        return {kind: key for kind, key in _keys(dispatch, group) if key not in self._upset}

    def _find(
        self, dispatch: pb.FrozenDispatch, group: pb.Group, keys: dict[str, str]
    ) -> dict[str, _Seal]:
        seals = dict.fromkeys(keys, _Seal())
        for kind, key in keys.items():
            record = self._records.find(key, trees_of(dispatch, group))
            if (last := record or next(iter(self._records.load(key)), None)) and last.value:
                digest, wishes = _decoded(last.value)
                seals[kind] = _Seal(wishes)
                with contextlib.suppress(Damaged, Missing):
                    if record:
                        root = self._store.root({}, lambda _: None, [digest])
                        seals[kind] = _Seal(wishes, root, record.inputs)
        return seals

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
        if MODULES not in seals:
            return True
        if not seen.journal:
            return False
        written = set(_written(seen, seen.journal, tree))
        # A runner remembers the dependencies that it has read.
        installed = (path for path in written if NODE_MODULES in path.split("/"))
        if any(path.endswith(_SCRIPTS) or tree.entry(path) for path in installed):
            return False
        return changed_input(seals[MODULES].inputs, tokens_of_writes(written)) is None

    def _due(self, key: str, seal: _Seal, wishes: Iterator[str]) -> tuple[str, ...]:
        """All that the next cache should have, once it would have enough that this one lacks."""
        tried = seal.wishes if seal.root else frozenset()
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


def _with_seals(job: Job, seals: dict[str, _Seal]) -> Job:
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
    if runner.sharing is not Sharing.NOTHING:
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


def _written(seen: Observations, journal: Journal, tree: Tree) -> Iterator[str]:
    """The places of the world that the run may have changed."""
    changed = (each.changed for segment in journal.segments for each in segment.looks.values())
    prefix = f"{seen.world}/"
    for path in set[str]().union(*changed):
        inside = path.removeprefix(prefix)
        if inside == path or _TOOL_CACHE.search(inside):
            continue
        place = tree.resolve(inside) or inside
        entry = tree.entry(place)
        # Making a directory that is there changes nothing.
        if not entry or entry.mode is not Mode.DIRECTORY or seen.paths.get(path, 0) & _GONE:
            yield from (inside, place)
