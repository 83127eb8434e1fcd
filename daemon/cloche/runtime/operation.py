"""One operation between T1 and T2: what has finished so far, and the result that makes."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from cloche.archive.archive import Archive, ArchiveWriter
from cloche.archive.comparison import Comparer
from cloche.archive.result_builder import ResultBuilder
from cloche.core.borrowed import borrowed_of
from cloche.core.errors import Fault
from cloche.core.groups import SHARED, is_one_file, name_of
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.core.verdict import CLEAN, has_bailed, verdict_of
from cloche.coverage.gathering import Covered
from cloche.execution.executor import Progress
from cloche.execution.trace import Trace
from cloche.ledger.ledger import Stored
from cloche.plans.steps import failed_runs
from cloche.runtime.faults import as_fault
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import FrozenDispatch

_UNCLEAN = set(pb.Verdict.values()) - CLEAN - {pb.VERDICT_UNSPECIFIED, pb.VERDICT_CANCELLED}


class Operation:
    """Held by the runtime alone. An executor gets its `progress`, which goes dead at `close`."""

    def __init__(self, stored: Stored, archive: Archive | None) -> None:
        prepared = stored.prepared
        self.id = prepared.operation_id
        self.dispatch = prepared.dispatch
        self._dispatch_digest = prepared.dispatch_digest
        self._archive = archive if self.dispatch.capabilities.archive else None
        self._writer: ArchiveWriter | None = None
        self._reference: pb.ArchiveReference | None = None
        self._unfinished = set[str]()
        self._not_run: dict[str, None] = {}
        self._saw_empty_directory = self._saw_git = False
        self._oldest_pass_unix_ms: int | None = None
        # These two say whose passes it rests on, beside the caller's own.
        self.imported_keys, self.shared_by = set[str](), set[str]()
        self._started_s = time.monotonic()
        self._wall_ms = 0
        self._endings: set[pb.Verdict] = set()
        self._fault: Fault | None = None
        self.builder = ResultBuilder(0)
        self.comparer: Comparer | None = None
        # A threshold may yet fail the run, so until this is false it cannot pass.
        self.awaits_coverage = False
        self._coverage: pb.Coverage | None = None
        self.running: dict[str, None] = {}
        self.summaries: list[pb.FileSummary] = []
        self.blocked_by: Fault | None = None
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Holds a result only once T2 is durable.
        self.settled: asyncio.Future[pb.Result] = asyncio.get_running_loop().create_future()
        self.progress = Progress(self._started, self._finished, self._blocked)
        if not stored.awaits_plan:
            self.follow(stored.dispatch)

    @property
    def awaits_plan(self) -> bool:
        return self.dispatch.HasField("unplanned")

    def follow(self, planned: FrozenDispatch) -> None:
        """Takes up the plan, once it is durable."""
        self.dispatch = planned
        self.running.clear()
        self._unfinished = {name_of(file) for group in planned.groups for file in group.files}
        self._not_run = dict.fromkeys(planned.not_run)
        # What a step observed is not in the plan.
        self._saw_empty_directory = planned.saw_empty_directory
        self._saw_git = planned.saw_git
        self.imported_keys.update(planned.imported_keys)
        self.builder.counts.files = len(self._unfinished)
        self.awaits_coverage = any(group.coverage for group in planned.groups)
        self.builder.shows_output = is_one_file(planned.groups) and not planned.whole_suite
        for run in failed_runs(planned):
            self._unfinished.add(run.summary.path)
            self._finished(run, None)

    def cover(self, covered: Covered) -> None:
        if self.closed.done():
            return
        for run in covered.failed:
            self._unfinished.add(run.summary.path)
            self._finished(run, None)
        if covered.totals and self._writer:
            lcov = pb.KeptFile(path="lcov.info", purpose=pb.PURPOSE_COVERAGE, content=covered.lcov)
            self._writer.keep(self.summaries[0].path, lcov)
        self._coverage, self.awaits_coverage = covered.totals, False

    @contextmanager
    def stepping(self, name: str) -> Iterator[None]:
        """Shows a script as running while its steps do."""
        self.running[name] = None
        try:
            yield
        finally:
            self.running.pop(name, None)

    def close(self, fault: Fault | None = None) -> None:
        """Execution is over. A file with no outcome is then Cloche's fault, and never a pass."""
        if self.closed.done():
            return
        has_failed = bool(self.builder.verdicts - CLEAN)
        if self.dispatch.options.bail and has_failed and not (fault or self._endings):
            self.builder.counts.files_bailed = len(self._unfinished)
        elif (self._unfinished or self.awaits_plan) and not (fault or self._endings):
            fault = Fault("FILES_LOST", f"{len(self._unfinished)} files have no outcome.")
        elif self.awaits_coverage and not (fault or self._endings):
            fault = Fault("FILES_LOST", "The coverage has no outcome.")
        self._fault = fault or self._fault
        self._wall_ms = round((time.monotonic() - self._started_s) * 1000)
        self._unfinished.clear()
        self.running.clear()
        self.closed.set_result(None)

    def cancel(self) -> None:
        """The cancel is durable. It decides the verdict even of a run that waits for its T2."""
        self._endings.add(pb.VERDICT_CANCELLED)
        self.close()

    def expire(self) -> None:
        """The deadline passed."""
        left = f"with {len(self._unfinished)} files unfinished"
        if self.awaits_plan:
            self._unfinished, left = set(self.running), "in the steps before its tests"
        elif not self._unfinished and self.awaits_coverage:
            self._unfinished, left = set(self.running), "in the report of its coverage"
        elif not self._unfinished:
            return self.close()
        message = (
            f"The run passed its deadline of {self.dispatch.deadline_ms / 1000:g} s"
            f" {left}. Raise `--deadline`."
        )
        for path in list(self.running):
            summary = pb.FileSummary(path=path, verdict=pb.VERDICT_TIMED_OUT, limit="time")
            failure = pb.Failure(file=path, message=message)
            self._finished(pb.FileRun(summary=summary, failures=[failure]), None)
        self._endings.add(pb.VERDICT_TIMED_OUT)
        return self.close(self.blocked_by)

    def files_by_source(self) -> dict[str, int]:
        """How many of the files that have ended got their outcome in each way."""
        reused, joined = self.builder.counts.files_reused, self.builder.counts.files_joined
        return {"ran": len(self.summaries) - reused - joined, "reused": reused, "joined": joined}

    async def finish_large_archive(self) -> None:
        """Spares the event loop the slow part of `result`, which meets any failure again."""
        if self._writer and self._writer.is_large:
            with suppress(Exception):
                await asyncio.to_thread(self._writer.finish)

    def result(self) -> pb.Result:
        """Makes the archive durable first, so that the result never refers to nothing."""
        if self._writer:
            self._reference, self._writer = self._writer.finish(), None
        return self._result(self.builder, self._fault)

    def bare_result(self, fault: Fault) -> pb.Result:
        """For when `result` cannot be made or stored. It holds nothing that an executor gave."""
        return self._result(ResultBuilder(self.builder.counts.files), fault)

    def release(self) -> None:
        """Removes an archive that no result refers to."""
        self.close()
        if self._writer:
            with suppress(OSError):
                self._writer.discard()

    def _result(self, builder: ResultBuilder, fault: Fault | None) -> pb.Result:
        verdicts = {*builder.verdicts, *self._endings, *([pb.VERDICT_ERROR] if fault else [])}
        base = pb.Result(
            operation_id=self.id,
            verdict=verdict_of(verdicts),
            world_digest=self.dispatch.world_digest,
            dispatch_digest=self._dispatch_digest,
            archives=[self._reference] if self._reference else [],
            usage=pb.Usage(wall_ms=self._wall_ms),
            whole_suite=self.dispatch.whole_suite and not has_bailed(self.dispatch, builder.counts),
            saw_empty_directory=self._saw_empty_directory or None,
            saw_git=(self._saw_git and self.dispatch.HasField("git")) or None,
            borrowed_dependencies=borrowed_of(self.dispatch.dependencies),
            oldest_pass_unix_ms=self._oldest_pass_unix_ms,
            imported_keys=sorted(self.imported_keys)[: LIMITS.receipt_names],
            shared_by=sorted(self.shared_by)[: LIMITS.receipt_names],
            not_run=[
                shorten(command, LIMITS.receipt_name_characters)
                for command in islice(self._not_run, LIMITS.receipt_names)
            ],
        )
        if fault and base.verdict == pb.VERDICT_ERROR:
            base.error.reason = fault.reason
            base.error.message = clean(str(fault))
        if self._coverage and builder is self.builder:
            base.coverage.CopyFrom(self._coverage)
        if self.comparer and builder is self.builder:
            has_stopped = fault or self._endings or builder.counts.files_bailed
            is_partial = not self.dispatch.whole_suite or any(failed_runs(self.dispatch))
            base.base.CopyFrom(self.comparer.comparison(is_partial=bool(has_stopped or is_partial)))
        return builder.result(base)

    def _started(self, path: str) -> None:
        if path in self._unfinished:
            self.running[path] = None

    def _finished(self, reported: pb.FileRun, _trace: Trace | None) -> None:
        # The fault ends the operation here, since an executor could swallow it.
        try:
            if reported.summary.path in self._unfinished:
                # A copy, so that the executor cannot change what it has reported.
                self._add(pb.FileRun.FromString(reported.SerializeToString()))
        except Exception as error:
            self.close(as_fault(error))

    def _add(self, run: pb.FileRun) -> None:
        path, verdict = run.summary.path, run.summary.verdict
        if verdict not in _UNCLEAN and (verdict not in CLEAN or run.failures or run.counts.failed):
            raise Fault("BAD_REPORT", f"The verdict that was reported for {path} cannot be right.")
        if verdict == pb.VERDICT_ERROR and not self._fault:
            message = shorten(run.error.message, LIMITS.error_characters)
            reason = shorten(clean(run.error.reason), LIMITS.receipt_name_characters)
            self._fault = Fault(reason or "FILE_ERROR", message or f"Cloche could not run {path}.")
        run.ClearField("error")
        run.ClearField("measured")
        self.imported_keys.update(run.imported_keys)
        run.ClearField("imported_keys")
        if (origin := run.summary.reused_from).startswith(SHARED):
            self.shared_by.add(origin.removeprefix(SHARED))
        if self.comparer:
            self.comparer.mark(run)
        if self._archive:
            self._writer = self._writer or self._archive.writer(self.id)
            self._writer.add(run)
        self.builder.add(run)
        self._not_run |= dict.fromkeys(run.not_run)
        self._saw_empty_directory |= run.saw_empty_directory
        self._saw_git |= run.saw_git
        if passed_ms := run.passed_unix_ms:
            self._oldest_pass_unix_ms = min(self._oldest_pass_unix_ms or passed_ms, passed_ms)
        self._unfinished.remove(path)
        self.running.pop(path, None)
        # A copy again: a field of a message keeps the whole message alive.
        self.summaries.append(pb.FileSummary.FromString(run.summary.SerializeToString()))

    def _blocked(self, fault: Fault | None) -> None:
        if not self.closed.done():
            self.blocked_by = fault
