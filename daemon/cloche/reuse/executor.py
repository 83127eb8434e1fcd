"""Answers a file from an earlier clean pass whose observed inputs are unchanged."""

import asyncio
import dataclasses
import functools
import marshal
import time
from collections.abc import Callable
from typing import NamedTuple

from cloche.core.limits import LIMITS
from cloche.core.records import sha256
from cloche.core.text import clean
from cloche.core.verdict import CLEAN
from cloche.execution.executor import Executor, Past, Progress, Work
from cloche.execution.trace import WHOLE_WORLD, Trace, changed_input, changes
from cloche.runners.judging import TOGETHER
from cloche.store.cache import Cache
from cloche.store.store import Damaged, Missing, Store
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.result_pb2 import FileRun

# The source's and the dependencies' manifests.
_Trees = tuple[str, str]
# These say where a run happened and what else ran, and cannot reach a file's sandbox.
_NOT_INPUTS = (
    *("workspace", "epoch", "world", "world_digest", "dependencies"),
    *("groups", "whole_suite", "fresh", "left_out"),
)


class _Seen(NamedTuple):
    """One earlier run of a file."""

    operation_id: str
    time_s: float
    trees: _Trees
    inputs: bytes
    # The `FileRun` of a clean pass, or None for any other end.
    passed: bytes | None


class ReusingExecutor:
    def __init__(
        self, inner: Executor, store: Store, cache: Cache, is_settled: Callable[[str], bool]
    ) -> None:
        self._inner = inner
        self._store = store
        self._cache = cache
        self._is_settled = is_settled
        self._changes = functools.lru_cache(32)(self._compare)

    async def execute(self, work: Work, progress: Progress) -> None:
        keys = _keys(work)
        why: dict[str, str] = {}
        past: dict[str, Past] = {}
        for run in await asyncio.to_thread(self._decide, work, keys, why, past):
            progress.finished(run, None)
        digests = {file.path: file.digest for _, files in work.groups for file in files}

        def finished(run: FileRun, traced: Trace | None) -> None:
            path = run.summary.path
            self._remember(work, keys[path], run, traced)
            failed = run.summary.verdict not in CLEAN
            last = (digests[path], run.summary.duration_ms, failed, run.usage.cpu_ms)
            self._cache.put("past", {_past_key(work, path): marshal.dumps(last)})
            run.summary.why = why[path]
            progress.finished(run, traced)

        if why:
            groups = [(group, [f for f in files if f.path in why]) for group, files in work.groups]
            rest = dataclasses.replace(work, groups=[each for each in groups if each[1]], past=past)
            await self._inner.execute(rest, dataclasses.replace(progress, finished=finished))

    def _decide(
        self, work: Work, keys: dict[str, str], why: dict[str, str], past: dict[str, Past]
    ) -> list[FileRun]:
        """The passes to reuse. Each other file gets its reason in `why`."""
        reused = []
        is_settled = functools.cache(self._is_settled)
        for group, files in work.groups:
            answers = [self._find(work.dispatch, keys[file.path], is_settled) for file in files]
            all_run = group.runner in TOGETHER and any(isinstance(each, str) for each in answers)
            for file, found in zip(files, answers, strict=True):
                if isinstance(found, FileRun):
                    if not all_run:
                        reused.append(found)
                        continue
                    found = "it shares a process with a file that must run"
                if stored := self._cache.get("past", _past_key(work, file.path)):
                    past[file.path] = Past(*marshal.loads(stored))
                why[file.path] = found or _why_unseen(file, past.get(file.path))
        return reused

    def _find(
        self, dispatch: pb.FrozenDispatch, key: str, is_settled: Callable[[str], bool]
    ) -> FileRun | str:
        if dispatch.fresh:
            return "a fresh run was asked for"
        if dispatch.effect_class != pb.EFFECT_CLASS_REPLAY_SAFE:
            return "its profile has effects outside the sandbox"
        earlier = [(seen, self._difference(seen, _trees(dispatch))) for seen in self._load(key)]
        same = [seen for seen, difference in earlier if not difference]
        if any(seen.passed is None for seen in same):
            return "it has failed on the same inputs"
        for seen in same:
            # A pass counts once its operation has a T2 that the result can point to.
            if seen.passed and is_settled(seen.operation_id):
                run = FileRun.FromString(seen.passed)
                run.summary.reused_from = seen.operation_id
                run.ClearField("usage")
                return run
        return earlier[0][1] if earlier else ""

    def _remember(self, work: Work, key: str, run: FileRun, traced: Trace | None) -> None:
        if work.dispatch.effect_class != pb.EFFECT_CLASS_REPLAY_SAFE:
            return
        trees = _trees(work.dispatch)
        earlier = self._load(key)
        same = [seen for seen in earlier if not self._difference(seen, trees)]
        kept = [seen for seen in earlier if seen not in same]
        passed = None
        if run.summary.verdict in CLEAN:
            flaky = any(seen.passed is None for seen in same)
            if flaky or traced is None or run.ByteSize() > LIMITS.reuse_run_bytes:
                return
            passed = run.SerializeToString()
        inputs = traced.inputs if traced else WHOLE_WORLD
        latest = _Seen(work.operation_id, time.time(), trees, inputs, passed)
        entries = [tuple(seen) for seen in (latest, *kept)][: LIMITS.reuse_entries]
        self._cache.put("reuse", {key: marshal.dumps(entries)}, durable=passed is None)

    def _load(self, key: str) -> list[_Seen]:
        stored = self._cache.get("reuse", key)
        entries = map(_Seen._make, marshal.loads(stored) if stored else ())
        now = time.time()
        return [seen for seen in entries if 0 <= now - seen.time_s < LIMITS.reuse_age_s]

    def _difference(self, seen: _Seen, trees: _Trees) -> str:
        """How the inputs of an earlier run differ in these trees. Empty when they do not."""
        if seen.trees == trees:
            return ""
        try:
            changed = self._changes(seen.trees, trees)
        except (Damaged, Missing):
            return "the world of its last run is no longer stored"
        if changed is None:
            return "too much has changed to compare"
        path = changed_input(seen.inputs, changed)
        return "" if path is None else f"{clean(path)} changed"

    def _compare(self, before: _Trees, after: _Trees) -> dict[int, str] | None:
        tree = self._store.tree
        return changes(tree(before[0]).over(tree(before[1])), tree(after[0]).over(tree(after[1])))


def _trees(dispatch: pb.FrozenDispatch) -> _Trees:
    return dispatch.world.manifest, dispatch.dependencies.manifest


def _keys(work: Work) -> dict[str, str]:
    """For each file, a cache key over all that is frozen for it but its world."""
    fields = work.dispatch.ListFields()
    shared = pb.FrozenDispatch(
        **{f.name: value for f, value in fields if f.name not in _NOT_INPUTS}
    )
    keys: dict[str, str] = {}
    for group, files in work.groups:
        del shared.groups[:]
        shared.groups.add(**{f.name: value for f, value in group.ListFields() if f.name != "files"})
        if group.runner in TOGETHER:
            # A pass among some files says nothing of a run among others.
            shared.groups[0].files.extend(pb.TestFile(path=file.path) for file in files)
        prefix = sha256(shared.SerializeToString(deterministic=True))
        keys |= {file.path: f"{prefix}:{file.digest}:{file.path}" for file in files}
    return keys


def _past_key(work: Work, path: str) -> str:
    return repr((work.dispatch.caller, work.dispatch.workspace, path))


def _why_unseen(file: pb.TestFile, past: Past | None) -> str:
    if past is None:
        return "it has not run before"
    if past.digest != file.digest:
        return "the file changed"
    return "it has no reusable pass from the last day with this toolchain, profile and options"
