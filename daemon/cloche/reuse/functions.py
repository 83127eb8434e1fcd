"""Reuse by function: a pass holds while its modules change only in functions that it never used.

What is compared is the code that V8 was given, so a transformer's part in it counts. To learn an
edited module's code, a probe starts one file that loads it, and ends once it has compiled.
"""

import asyncio
import functools
from array import array
from dataclasses import dataclass, field, replace

from cloche.core.groups import Trees, name_of, trees_of
from cloche.core.limits import LIMITS
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.inputs import WHOLE_WORLD
from cloche.execution.measuring import spans_of
from cloche.execution.trace import Trace
from cloche.reuse import parts
from cloche.reuse.passes import Passes
from cloche.reuse.records import Record, Records
from cloche.runners.measures import unpacked
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.store.trees import Mode
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.result_pb2 import FileRun, Module

_EVERYTHING = array("I", WHOLE_WORLD)[0]


@dataclass
class Wanted:
    """The edited modules of one file whose code is not known yet."""

    duration_ms: int = 0
    # Each path has the keys under which its code is looked for.
    keys: dict[str, set[str]] = field(default_factory=dict)


class Functions:
    """Decides for the passes of groups that are `by_function`."""

    def __init__(self, prober: Executor, store: Store, records: Records, cache: Cache) -> None:
        self._prober = parts.PartKeepingExecutor(prober, cache)
        self._store = store
        self._records = records
        self._cache = cache
        self._passes = Passes(cache)
        self._changed_bodies = functools.lru_cache(LIMITS.reuse_comparisons)(self._compare)

    def holds(self, key: str, record: Record, trees: Trees, wanted: Wanted) -> bool:
        """Whether this pass used nothing that has changed. What is not known goes to `wanted`."""
        edited = self._edited(record, trees)
        run = self._passes.load(key, record.value) if edited and record.value else None
        modules = [each for each in run.measured.modules if each.path in edited] if run else []
        if not run or len(modules) < len(edited):
            return False
        unknown = {}
        for module in modules:
            # Files of one group that got the same code for a module get the same again.
            code_key = f"code:{key.partition(':')[0]}:{module.code}:{module.path}"
            if not (compiled := self._records.find(code_key, trees)):
                unknown[module.path] = code_key
            elif not compiled.value or not self._spares(module, compiled.value.decode()):
                return False
        wanted.duration_ms = run.summary.duration_ms
        for path, code_key in unknown.items():
            wanted.keys.setdefault(path, set()).add(code_key)
        return not unknown

    async def probe(self, work: Work, wanted: dict[str, Wanted]) -> None:
        """Learns the code that these files want, from a few of the quickest."""
        learnt = set[str]()

        def missing(name: str) -> set[str]:
            return set[str]().union(*wanted[name].keys.values()) - learnt

        for _ in range(LIMITS.function_probes):
            name = max(wanted, key=lambda each: (len(missing(each)), -wanted[each].duration_ms))
            if not missing(name):
                return
            learnt |= missing(name)
            await self._probe(work.only({name}), wanted[name])

    async def _probe(self, work: Work, wanted: Wanted) -> None:
        ((group, files),) = work.groups
        probing = pb.Group(until=sorted(wanted.keys))
        probing.MergeFrom(group)
        trees, ended = trees_of(work.dispatch, group), list[tuple[FileRun, Trace | None]]()
        progress = Progress(lambda _: None, lambda *end: ended.append(end), lambda _: None)
        await self._prober.execute(replace(work, groups=[(probing, files)]), progress)

        def keep() -> None:
            for run, traced in (end for end in ended if end[0].summary.path == name_of(files[0])):
                codes = {module.path: module.code for module in run.measured.modules}
                inputs = traced.inputs if traced else WHOLE_WORLD
                for path, keys in wanted.keys.items():
                    for key in keys:
                        self._records.add(key, trees, inputs, codes.get(path, "").encode())

        await asyncio.to_thread(keep)

    def _edited(self, record: Record, trees: Trees) -> set[str]:
        """The changed inputs, if each is a file of the source that has only new content."""
        paths = self._records.changed_inputs(record, trees)
        if not paths or _EVERYTHING in array("I", record.inputs):
            return set()
        before, after = self._store.tree(record.trees[0]), self._store.tree(trees[0])
        for old, new in ((before.entry(path), after.entry(path)) for path in paths):
            if not old or not new or old.mode != new.mode or old.mode is Mode.LINK:
                return set()
        return paths

    def _spares(self, module: Module, code: str) -> bool:
        changed, idle = self._changed_bodies(module.code, code), spans_of(module)
        return changed is not None and all(
            any(start <= first and last <= end for start, end in idle) for first, last in changed
        )

    def _compare(self, old: str, new: str) -> list[tuple[int, int]] | None:
        from cloche.reuse.bodies import changed_bodies

        if old == new:
            return []
        try:
            before, after = (unpacked(self._cache.get(parts.SPACE, d) or b"") for d in (old, new))
        except ValueError:
            return None
        return changed_bodies(before, after)
