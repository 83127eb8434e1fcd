"""Keeps the texts that measurements name by digest, once for all the files that share them."""

from dataclasses import replace

from cloche.core.groups import name_of
from cloche.core.records import sha256
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.trace import Trace
from cloche.store.cache import Cache
from cloche.v1.result_pb2 import FileRun

SPACE = "parts"


class PartKeepingExecutor:
    """Moves each run's parts into the cache, and leaves the run only their digests."""

    def __init__(self, inner: Executor, cache: Cache) -> None:
        self._inner = inner
        self._cache = cache

    async def execute(self, work: Work, progress: Progress) -> None:
        if not any(group.coverage or group.by_function for group, _ in work.groups):
            return await self._inner.execute(work, progress)
        covered = {name_of(f) for group, files in work.groups if group.coverage for f in files}
        kept = set[str]()

        def finished(run: FileRun, traced: Trace | None) -> None:
            parts = run.measured.parts
            new = {digest: data for digest, data in parts.items() if digest not in kept}
            self._cache.put(SPACE, {d: data for d, data in new.items() if sha256(data) == d})
            kept.update(new)
            for digest in list(parts):
                parts[digest] = b""
            # Such a pass would leave the same gap in every later run.
            is_wanting = run.summary.path in covered and not run.measured.is_covered
            progress.finished(run, None if is_wanting and not run.failures else traced)

        return await self._inner.execute(work, replace(progress, finished=finished))
