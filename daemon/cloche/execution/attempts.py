"""Runs files more than once, for `--retries` and `--repeat`, and stops early for `--bail`."""

import asyncio
from dataclasses import replace

from cloche.core.groups import name_of
from cloche.core.verdict import CLEAN
from cloche.execution.executor import Executor, Progress, Work
from cloche.execution.flakes import History
from cloche.execution.trace import Trace
from cloche.runners.launching import shares_a_realm
from cloche.v1.result_pb2 import VERDICT_ERROR, FileRun, KeptFile

_UINT32_MAX = 2**32 - 1


class AttemptingExecutor:
    """Hands `inner` one attempt at a time, and reports each file once, after its last."""

    def __init__(self, inner: Executor) -> None:
        self._inner = inner

    async def execute(self, work: Work, progress: Progress) -> None:
        options = work.dispatch.options
        if not (options.retries or options.repeat or options.bail):
            return await self._inner.execute(work, progress)
        if options.bail and any(step.exit_code or step.limit for step in work.dispatch.steps):
            return None
        attempts = _Attempts(self._inner, work, progress)
        while await attempts.next_round():
            pass
        return None


class _File:
    """The attempts at one file so far, and the one that stands for them."""

    def __init__(self) -> None:
        self.count = 0
        self._history = History()
        self._shown = FileRun()
        self._traced: Trace | None = None
        self._kept: dict[tuple[str, int], KeptFile] = {}
        self._cpu_ms = 0

    def add(self, run: FileRun, traced: Trace | None, *, forgives: bool) -> None:
        """The last attempt stands where failures are forgiven, and otherwise the first to fail."""
        self.count += 1
        if run.summary.verdict == VERDICT_ERROR:
            # It tells nothing of the tests, and no other attempt makes up for it.
            self._history, self._shown, self._traced = History(), run, None
            return
        self._history.add(run)
        self._kept |= {(each.path, each.purpose): each for each in run.kept}
        self._cpu_ms += run.usage.cpu_ms
        is_first_failure = self._shown.summary.verdict in CLEAN and run.summary.verdict not in CLEAN
        if self.count == 1 or is_first_failure:
            self._shown, self._traced = run, traced
        elif forgives:
            self._shown = run

    def note(self, run: FileRun) -> None:
        """It ran again only for another file's sake, so this decides nothing."""
        self._history.add(run)
        # One file holds the coverage of its whole realm.
        if run.measured.is_covered:
            self._shown.measured.CopyFrom(run.measured)

    def outcome(self) -> tuple[FileRun, Trace | None]:
        run = FileRun(
            **{f.name: value for f, value in self._shown.ListFields() if f.name != "kept"}
        )
        run.kept.extend(self._kept.values())
        run.usage.cpu_ms = min(self._cpu_ms, _UINT32_MAX)
        self._history.mark(run)
        return run, self._traced


class _Attempts:
    """One operation's files that still have an attempt to come."""

    def __init__(self, inner: Executor, work: Work, progress: Progress) -> None:
        self._inner = inner
        self._work = work
        self._progress = progress
        self._options = work.dispatch.options
        self._open = {name_of(file): _File() for _, files in work.groups for file in files}
        self._realms = [set(map(name_of, f)) for group, f in work.groups if shares_a_realm(group)]
        # These are decided, and wait for the other files of their realm.
        self._decided: dict[str, _File] = {}
        self._has_bailed = False

    async def next_round(self) -> bool:
        """Runs the files that are furthest on. Tells whether another round is due."""
        done = max((file.count for file in self._open.values()), default=0)
        due = {name for name, file in self._open.items() if file.count == done}
        is_numbered = self._options.retries or self._options.repeat
        work = replace(
            self._work.only(self._with_realms(due)), attempt=done + 1 if is_numbered else 0
        )

        def finished(run: FileRun, traced: Trace | None) -> None:
            if run.summary.path in self._decided:
                self._decided[run.summary.path].note(run)
            elif run.summary.path in due:
                due.remove(run.summary.path)
                self._add(run, traced)
                # Under `--retries` the rest wait, until it is known whether this failure stands.
                if self._options.bail and run.summary.verdict not in CLEAN:
                    running.cancel()

        progress = replace(self._progress, finished=finished)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(self._inner.execute(work, progress))
        is_lost = due and not running.cancelling()
        goes_on = bool(self._open) and not (self._has_bailed or is_lost)
        waiting = self._with_realms(set(self._open)) if goes_on else set()
        for name in self._decided.keys() - waiting:
            self._progress.finished(*self._decided.pop(name).outcome())
        return goes_on

    def _with_realms(self, names: set[str]) -> set[str]:
        """A file that another upsets would pass alone, so those of one realm run again together."""
        return names.union(*(realm for realm in self._realms if realm & names))

    def _add(self, run: FileRun, traced: Trace | None) -> None:
        options, name = self._options, run.summary.path
        file, has_failed = self._open[name], run.summary.verdict not in CLEAN
        file.add(run, traced, forgives=not options.repeat)
        if options.repeat:
            is_last = file.count == options.repeat or (has_failed and options.bail)
        else:
            is_last = file.count > options.retries or not has_failed
        if not is_last and run.summary.verdict != VERDICT_ERROR:
            return
        self._has_bailed |= has_failed and options.bail
        if options.retries and any(name in realm for realm in self._realms):
            self._decided[name] = self._open.pop(name)
        else:
            self._progress.finished(*self._open.pop(name).outcome())
