"""Answers a file from an earlier clean pass whose observed inputs are unchanged."""

import asyncio
import dataclasses
import functools
import marshal
import time
from collections.abc import Callable
from typing import NamedTuple

from cloche.core.groups import Trees, name_of, trees_of
from cloche.core.limits import LIMITS
from cloche.core.turns import in_turns
from cloche.core.verdict import CLEAN, UNOBSERVED
from cloche.execution.executor import Executor, Past, Progress, Work
from cloche.execution.trace import WHOLE_WORLD, Trace, saw_any
from cloche.reuse.keys import file_keys
from cloche.reuse.passes import Passes
from cloche.reuse.records import Record, Records
from cloche.runners.launching import shares_a_realm
from cloche.store.cache import Cache
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.result_pb2 import FileRun, FileSummary

_LOST = "the cache no longer has its last pass"


class _Pass(NamedTuple):
    """An earlier pass, without its output and without the inputs that it was chosen by."""

    operation_id: str
    ticket: bytes
    saw_empty_directory: bool
    time_s: float


@dataclasses.dataclass
class _Decision:
    """The files of some work, by name: each is reused, or has a reason to run."""

    keys: dict[str, str]
    reused: dict[str, _Pass] = dataclasses.field(default_factory=dict)
    why: dict[str, str] = dataclasses.field(default_factory=dict)
    past: dict[str, Past] = dataclasses.field(default_factory=dict)


class ReusingExecutor:
    """Hands to `inner` only the files that have no pass to reuse, and remembers how they end."""

    def __init__(
        self, inner: Executor, records: Records, cache: Cache, is_settled: Callable[[str], bool]
    ) -> None:
        self._inner = inner
        self._records = records
        self._cache = cache
        self._passes = Passes(cache)
        self._is_settled = is_settled

    async def execute(self, work: Work, progress: Progress) -> None:
        decision = await asyncio.to_thread(self._decide, work)
        await self._report_reused(work, decision, progress)
        if not decision.why:
            return
        rest = dataclasses.replace(work.only(decision.why), past=decision.past)
        files = {name_of(file): (group, file) for group, files in rest.groups for file in files}
        empty = tuple(work.dispatch.world.empty_directories)

        def finished(run: FileRun, traced: Trace | None) -> None:
            name = run.summary.path
            group, file = files[name]
            if work.dispatch.effect_class == pb.EFFECT_CLASS_REPLAY_SAFE:
                trees = trees_of(work.dispatch, group)
                self._remember(work.operation_id, decision.keys[name], trees, run, traced)
            failed = run.summary.verdict not in CLEAN
            last = (file.digest, run.summary.duration_ms, failed, run.usage.cpu_ms)
            self._cache.put("past", {_past_key(work, name): marshal.dumps(last)})
            run.summary.why = decision.why[name]
            run.saw_empty_directory = saw_any(traced.inputs if traced else WHOLE_WORLD, empty)
            progress.finished(run, traced)

        await self._inner.execute(rest, dataclasses.replace(progress, finished=finished))

    async def _report_reused(self, work: Work, decision: _Decision, progress: Progress) -> None:
        """One at a time. If the cache has lost one meanwhile, its file runs after all."""
        names = ((group, files, name_of(file)) for group, files in work.groups for file in files)
        async for group, files, name in in_turns(names if decision.reused else ()):
            if name in decision.why:
                continue
            found = decision.reused[name]
            if run := self._passes.load(decision.keys[name], found.ticket):
                run.summary.path, run.summary.reused_from = name, found.operation_id
                run.saw_empty_directory = found.saw_empty_directory
                run.passed_unix_ms = int(found.time_s * 1000)
                run.ClearField("usage")
                progress.finished(run, None)
            else:
                lost = map(name_of, files) if shares_a_realm(group) else [name]
                decision.why |= dict.fromkeys(lost, _LOST)

    def forecast(self, dispatch: pb.FrozenDispatch) -> list[FileSummary]:
        """What `execute` would reuse now, and why each other file would run. Blocks."""
        groups = [(group, group.files) for group in dispatch.groups]
        decision = self._decide(Work("", dispatch, groups, 0))
        origins = {name: found.operation_id for name, found in decision.reused.items()}
        return [
            FileSummary(path=name, reused_from=origins.get(name), why=decision.why.get(name))
            for name in decision.keys
        ]

    def _decide(self, work: Work) -> _Decision:
        dispatch = work.dispatch
        decision = _Decision(file_keys(dispatch, work.groups))
        is_settled = functools.cache(self._is_settled)
        for group, files in work.groups:
            trees = trees_of(dispatch, group)
            keys = (decision.keys[name_of(file)] for file in files)
            answers = [self._find(dispatch, key, trees, is_settled) for key in keys]
            all_run = shares_a_realm(group) and any(isinstance(each, str) for each in answers)
            for file, found in zip(files, answers, strict=True):
                name = name_of(file)
                if name in work.ran:
                    found = "it ran while the script was planned"
                elif isinstance(found, _Pass):
                    if not all_run:
                        decision.reused[name] = found
                        continue
                    found = "it shares a process with a file that must run"
                if stored := self._cache.get("past", _past_key(work, name)):
                    decision.past[name] = Past(*marshal.loads(stored))
                decision.why[name] = found or _why_unseen(file, decision.past.get(name))
        return decision

    def _find(
        self, dispatch: pb.FrozenDispatch, key: str, trees: Trees, is_settled: Callable[[str], bool]
    ) -> _Pass | str:
        if dispatch.fresh:
            return "a fresh run was asked for"
        if dispatch.effect_class != pb.EFFECT_CLASS_REPLAY_SAFE:
            return "its profile has effects outside the sandbox"
        if dispatch.unobserved:
            return UNOBSERVED
        earlier = [
            (each, self._records.difference(each, trees)) for each in self._records.load(key)
        ]
        same = [record for record, difference in earlier if not difference]
        if any(record.value is None for record in same):
            return "it has failed on the same inputs"
        for record in same:
            # A pass counts once its operation has a T2 that the result can point to.
            if record.value and is_settled(record.operation_id):
                if not self._passes.has(key, record.value):
                    return _LOST
                empty = tuple(dispatch.world.empty_directories)
                saw_empty = saw_any(record.inputs, empty)
                return _Pass(record.operation_id, record.value, saw_empty, record.time_s)
        return earlier[0][1] if earlier else ""

    def _remember(
        self, operation_id: str, key: str, trees: Trees, run: FileRun, traced: Trace | None
    ) -> None:
        earlier = self._records.load(key)
        same = [record for record in earlier if not self._records.difference(record, trees)]
        kept = [record for record in earlier if record not in same]
        passed = None
        if run.summary.verdict in CLEAN:
            flaky = any(record.value is None for record in same)
            if flaky or traced is None or run.ByteSize() > LIMITS.reuse_run_bytes:
                return
            others = kept[: LIMITS.reuse_entries - 1]
            passed = self._passes.keep(key, run, (record.value for record in others))
        inputs = traced.inputs if traced else WHOLE_WORLD
        latest = Record(operation_id, time.time(), trees, inputs, passed)
        self._records.save(key, (latest, *kept), durable=passed is None)


def _past_key(work: Work, name: str) -> str:
    return repr((work.dispatch.caller, work.dispatch.workspace, name))


def _why_unseen(file: pb.TestFile, past: Past | None) -> str:
    if past is None:
        return "it has not run before"
    if past.digest != file.digest:
        return "the file changed"
    return "it has no reusable pass from the last day with this toolchain, profile and options"
