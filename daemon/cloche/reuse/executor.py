"""Answers a file from an earlier clean pass whose observed inputs are unchanged."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from cloche.core.groups import Trees, name_of, trees_of
from cloche.core.limits import LIMITS
from cloche.core.turns import in_turns
from cloche.core.verdict import CLEAN, UNOBSERVED, proves_a_pass
from cloche.execution.executor import Executor, Past, Progress, Work
from cloche.execution.inputs import UNSEEN, saw_any, saw_git
from cloche.execution.trace import Trace
from cloche.reuse.failures import Failures
from cloche.reuse.foreign import Foreign, Offer, Offers
from cloche.reuse.functions import Functions, Wanted
from cloche.reuse.keys import file_keys
from cloche.reuse.passes import Passes
from cloche.reuse.past import keep_past, past_of
from cloche.reuse.records import Record, Records
from cloche.runners.launching import shares_a_realm
from cloche.store.cache import Cache
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.result_pb2 import VERDICT_ERROR, FileRun, FileSummary

_LOST = "the cache no longer has its last pass"
_FAILED = "it has failed on the same inputs"


class _Pass(NamedTuple):
    """An earlier pass, without its output and without the inputs that it was chosen by."""

    # This is empty for a pass that is joined, since its operation has no T2 yet.
    origin: str
    # It gives None if the cache has lost the pass meanwhile.
    load: Callable[[], FileRun | None]
    saw_empty_directory: bool
    saw_git: bool
    time_s: float
    by_function: bool

    @staticmethod
    def of(offer: Offer, dispatch: pb.FrozenDispatch, *, by_function: bool = False) -> "_Pass":
        inputs, empty = offer.record.inputs, tuple(dispatch.world.empty_directories)
        seen = saw_any(inputs, empty), saw_git(inputs)
        return _Pass(offer.origin, offer.load, *seen, offer.record.time_s, by_function)


@dataclasses.dataclass
class _Decision:
    """The files of some work, by name: each is reused, or has a reason to run."""

    keys: dict[str, str]
    reused: dict[str, _Pass] = dataclasses.field(default_factory=dict)
    why: dict[str, str] = dataclasses.field(default_factory=dict)
    past: dict[str, Past] = dataclasses.field(default_factory=dict)
    # These may be reused by function, once more is known.
    wanted: dict[str, Wanted] = dataclasses.field(default_factory=dict)


class ReusingExecutor:
    """Hands to `inner` only the files that have no pass to reuse, and remembers how they end."""

    def __init__(
        self,
        inner: Executor,
        records: Records,
        cache: Cache,
        is_settled: Callable[[str], bool],
        functions: Functions,
        foreign: Foreign,
    ) -> None:
        self._foreign = foreign
        self._inner = inner
        self._functions = functions
        self._records = records
        self._cache = cache
        self._passes = Passes(cache)
        self._failures = Failures(cache)
        self._is_settled = is_settled

    async def execute(self, work: Work, progress: Progress) -> None:
        decision = await asyncio.to_thread(self._decide, work)
        if decision.wanted:
            await self._functions.probe(work, decision.wanted)
            decision = await asyncio.to_thread(self._decide, work)
        due = {*decision.why}
        if work.dispatch.options.bail or not (due and decision.reused):
            await self._report_reused(work, decision, progress)
            return await self._run(work, decision, {*decision.why}, progress)
        has_started = asyncio.Event()

        def started(name: str) -> None:
            has_started.set()
            progress.started(name)

        async def report_meanwhile() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LIMITS.head_start_s):
                    await has_started.wait()
            await self._report_reused(work, decision, progress)

        reporting = asyncio.create_task(report_meanwhile())
        try:
            await self._run(work, decision, due, dataclasses.replace(progress, started=started))
            await reporting
        finally:
            reporting.cancel()
        return await self._run(work, decision, decision.why.keys() - due, progress)

    async def _run(
        self, work: Work, decision: _Decision, names: set[str], progress: Progress
    ) -> None:
        if not names:
            return
        rest = dataclasses.replace(work.only(names), past=decision.past)
        files = {name_of(file): (group, file) for group, files in rest.groups for file in files}
        empty = tuple(work.dispatch.world.empty_directories)

        def finished(run: FileRun, traced: Trace | None) -> None:
            name = run.summary.path
            group, file = files[name]
            dispatch, key = work.dispatch, decision.keys[name]
            is_safe = dispatch.effect_class == pb.EFFECT_CLASS_REPLAY_SAFE
            has_run = run.summary.verdict != VERDICT_ERROR
            if is_kept := is_safe and has_run and proves_a_pass(dispatch.options):
                self._remember(work, key, trees_of(dispatch, group), run, traced)
            if dispatch.options.name or not is_kept:
                key = decision.past[name].key if name in decision.past else ""
            failed = run.summary.verdict not in CLEAN
            last = Past(file.digest, run.summary.duration_ms, failed, run.usage.cpu_ms, key)
            keep_past(self._cache, dispatch, name, last)
            run.summary.why = decision.why[name]
            inputs = traced.inputs if traced else UNSEEN
            run.saw_empty_directory, run.saw_git = saw_any(inputs, empty), saw_git(inputs)
            progress.finished(run, traced)

        await self._inner.execute(rest, dataclasses.replace(progress, finished=finished))

    async def _report_reused(self, work: Work, decision: _Decision, progress: Progress) -> None:
        """One at a time. If the cache has lost one meanwhile, its file runs after all."""
        names = ((group, files, name_of(file)) for group, files in work.groups for file in files)
        async for group, files, name in in_turns(names if decision.reused else ()):
            if name in decision.why:
                continue
            found = decision.reused[name]
            if run := found.load():
                run.summary.path, run.summary.reused_from = name, found.origin
                run.saw_empty_directory, run.saw_git = found.saw_empty_directory, found.saw_git
                run.summary.by_function = found.by_function
                run.summary.joined = not found.origin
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
        origins = {name: found.origin for name, found in decision.reused.items()}
        return [
            FileSummary(path=name, reused_from=origins.get(name), why=decision.why.get(name))
            for name in decision.keys
        ]

    def _decide(self, work: Work) -> _Decision:
        dispatch = work.dispatch
        decision = _Decision(file_keys(dispatch, work.groups))
        is_settled = functools.cache(self._is_settled)
        offers = self._foreign.offers(dispatch, work.groups)
        for group, files in work.groups:
            trees = trees_of(dispatch, group)
            wanted = {name_of(file): Wanted() for file in files} if group.by_function else {}
            answers = [
                why_never(dispatch, file)
                or _or_foreign(
                    self._find(work, decision.keys[name], trees, is_settled, wanted.get(name)),
                    offers,
                    name,
                    trees,
                )
                for name, file in zip(map(name_of, files), files, strict=True)
            ]
            decision.wanted |= {name: each for name, each in wanted.items() if each.keys}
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
                if past := past_of(self._cache, dispatch, name):
                    decision.past[name] = past
                decision.why[name] = found or _why_unseen(file, decision.past.get(name))
        return decision

    def _find(
        self,
        work: Work,
        key: str,
        trees: Trees,
        is_settled: Callable[[str], bool],
        wanted: Wanted | None,
    ) -> _Pass | str:
        """With `wanted`, a pass may hold by function."""
        dispatch = work.dispatch
        earlier = [
            (each, self._records.difference(each, trees)) for each in self._records.load(key)
        ]
        same = [record for record, difference in earlier if not difference]
        if any(record.value is None for record in same):
            return _FAILED
        others = (record for record, difference in earlier if difference)
        spared = (r for r in others if wanted and self._functions.holds(key, r, trees, wanted))
        holding = itertools.chain(same, spared)
        for record in (each for each in holding if each.is_numbered == _is_numbered(dispatch)):
            # A pass is reused once its operation has a T2 that the result can point to.
            is_joined = record.operation_id in work.peers and record.trees[:2] == trees[:2]
            if record.value and (is_joined or is_settled(record.operation_id)):
                if not self._passes.has(key, record.value):
                    return _LOST
                load = functools.partial(self._passes.load, key, record.value)
                offer = Offer("" if is_joined else record.operation_id, record, load)
                return _Pass.of(offer, dispatch, by_function=record not in same)
        return earlier[0][1] if earlier else ""

    def _remember(
        self, work: Work, key: str, trees: Trees, run: FileRun, traced: Trace | None
    ) -> None:
        """It also says in the run which tests have ended otherwise on the same inputs."""
        earlier = self._records.load(key)
        same = [record for record in earlier if not self._records.difference(record, trees)]
        kept = [record for record in earlier if record not in same]
        inputs = traced.inputs if traced else UNSEEN
        passed, is_numbered = None, _is_numbered(work.dispatch)
        has_failed = run.summary.verdict not in CLEAN or bool(run.flaky)
        failure = next((record for record in same if record.value is None), None)
        if has_failed and run.measured.modules and (work.dispatch.fresh or is_numbered):
            # One of the other passes might have been reused by function, and would be wrong.
            kept = [record for record in kept if record.value is None]
        if has_failed:
            self._foreign.revoke(work.dispatch.caller, key, trees)
        if has_failed or failure:
            history = self._failures.history(key, same)
            history.add(run)
            history.mark(run)
            self._failures.keep(key, work.operation_id, history, kept)
            # A pass renews the failure, which would otherwise be forgotten with time.
            inputs = failure.inputs if failure and not has_failed else inputs
        elif traced is None or (plain := _without_files(run)).ByteSize() > LIMITS.reuse_run_bytes:
            return
        else:
            kept = [record for record in same if record.is_numbered != is_numbered] + kept
            others = kept[: LIMITS.reuse_entries - 1]
            passed = self._passes.keep(key, plain, (record.value for record in others))
        latest = Record(work.operation_id, time.time(), trees, inputs, passed, is_numbered)
        self._records.save(key, (latest, *kept), durable=passed is None)


def _or_foreign(own: _Pass | str, offers: Offers, name: str, trees: Trees) -> _Pass | str:
    if isinstance(own, _Pass) or own == _FAILED:
        return own
    offer = offers.find(name, trees, is_numbered=_is_numbered(offers.dispatch))
    return (own or offer) if isinstance(offer, str) else _Pass.of(offer, offers.dispatch)


def _is_numbered(dispatch: pb.FrozenDispatch) -> bool:
    return bool(dispatch.options.retries or dispatch.options.repeat)


def _without_files(run: FileRun) -> FileRun:
    if not run.kept:
        return run
    return FileRun(**{field.name: v for field, v in run.ListFields() if field.name != "kept"})


def why_never(dispatch: pb.FrozenDispatch, file: pb.TestFile) -> str:
    """Why no earlier pass would do for this file, whatever its inputs."""
    options = dispatch.options
    table = (
        (dispatch.fresh, "a fresh run was asked for"),
        (
            dispatch.effect_class != pb.EFFECT_CLASS_REPLAY_SAFE,
            "its profile has effects outside the sandbox",
        ),
        (dispatch.unobserved, UNOBSERVED),
        (file.never_reuse, "`never_reuse` in cloche.toml names it"),
        (options.repeat, "it was to be repeated"),
        (options.update_snapshots or options.outputs, "the files that it writes were asked for"),
    )
    return next((why for applies, why in table if applies), "")


def _why_unseen(file: pb.TestFile, past: Past | None) -> str:
    if past is None:
        return "it has not run before"
    if past.digest != file.digest:
        return "the file changed"
    return "it has no recent reusable pass with this toolchain, profile and options"
