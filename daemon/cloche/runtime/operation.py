"""One operation between T1 and T2: what has finished so far, and the result that makes."""

import asyncio
import time

from cloche.archive.archive import ArchiveWriter
from cloche.archive.tally import Tally
from cloche.core.errors import Fault
from cloche.core.text import clean, shorten
from cloche.core.verdict import verdict_of
from cloche.execution.executor import Progress
from cloche.execution.trace import Trace
from cloche.v1 import result_pb2 as pb
from cloche.v1.ledger_pb2 import Prepared

_ERROR_CHARACTERS = 1000


class Operation:
    """Held by the runtime alone. An executor gets its `progress`, which goes dead at `close`."""

    def __init__(self, prepared: Prepared, writer: ArchiveWriter | None) -> None:
        self.id = prepared.operation_id
        self.dispatch = prepared.dispatch
        self._dispatch_digest = prepared.dispatch_digest
        self._writer = writer
        self._reference: pb.ArchiveReference | None = None
        self._unfinished = {file.path for group in self.dispatch.groups for file in group.files}
        self._started_s = time.monotonic()
        self._ending: pb.Verdict | None = None
        self._fault: Fault | None = None
        self.tally = Tally(len(self._unfinished))
        self.running: dict[str, None] = {}
        self.summaries: list[pb.FileSummary] = []
        self.blocked_by: Fault | None = None
        self.cancelled = False
        # Resolved only once T2 is durable.
        self.settled: asyncio.Future[pb.Result] = asyncio.get_running_loop().create_future()
        self.progress = Progress(self._started, self._finished, self._blocked)

    def close(self, fault: Fault | None = None) -> None:
        """Execution is over. A file with no outcome is then Cloche's fault, and never a pass."""
        if self._unfinished and not (fault or self._ending or self.cancelled):
            fault = Fault("FILES_LOST", f"{len(self._unfinished)} files have no outcome.")
        self._fault = fault or self._fault
        self._unfinished.clear()
        self.running.clear()

    def expire(self) -> None:
        """The deadline passed."""
        message = (
            f"The run passed its deadline of {self.dispatch.deadline_ms / 1000:g} s"
            f" with {len(self._unfinished)} files unfinished. Raise `--deadline`."
        )
        for path in list(self.running):
            summary = pb.FileSummary(path=path, verdict=pb.VERDICT_TIMED_OUT, limit="time")
            failure = pb.Failure(file=path, message=message)
            self._finished(pb.FileRun(summary=summary, failures=[failure]), None)
        self._ending = pb.VERDICT_TIMED_OUT
        self.close(self.blocked_by)

    def result(self) -> pb.Result:
        """Makes the archive durable first, so that the result never refers to nothing."""
        if self._writer and self.summaries and not self._reference:
            self._reference = self._writer.finish()
        verdicts = {*self.tally.verdicts, self._ending or pb.VERDICT_NO_TESTS}
        base = pb.Result(
            operation_id=self.id,
            world_digest=self.dispatch.world_digest,
            dispatch_digest=self._dispatch_digest,
            archives=[self._reference] if self._reference else [],
            usage=pb.Usage(wall_ms=round((time.monotonic() - self._started_s) * 1000)),
        )
        if self.cancelled:
            verdicts.add(pb.VERDICT_CANCELLED)
        elif self._fault:
            verdicts.add(pb.VERDICT_ERROR)
            base.error.reason = self._fault.reason
            base.error.message = shorten(clean(str(self._fault)), _ERROR_CHARACTERS)
        base.verdict = verdict_of(verdicts)
        return self.tally.result(base)

    def abandon_archive(self) -> None:
        if self._writer and not self._reference:
            self._writer.discard()
        self._writer = None

    def _started(self, path: str) -> None:
        if path in self._unfinished:
            self.running[path] = None

    def _finished(self, reported: pb.FileRun, _trace: Trace | None) -> None:
        path = reported.summary.path
        if path not in self._unfinished:
            return
        # A copy, so that the executor cannot change what it has reported.
        run = pb.FileRun.FromString(reported.SerializeToString())
        if self._writer:
            self._writer.add(run)
        self.tally.add(run)
        self._unfinished.remove(path)
        self.running.pop(path, None)
        # A copy again: a field of a message keeps the whole message alive.
        self.summaries.append(pb.FileSummary.FromString(run.summary.SerializeToString()))

    def _blocked(self, fault: Fault | None) -> None:
        self.blocked_by = fault
