"""One operation on the fleet, as the daemon sees it: who took which files, and what came back."""

import asyncio
import uuid

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.execution.executor import Progress, Work
from cloche.execution.trace import Trace
from cloche.v1 import fleet_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE


class Run:
    def __init__(self, work: Work, progress: Progress, batches: list[list[str]]) -> None:
        self.work = work
        self.progress = progress
        self.plan_id = uuid.uuid4().hex
        self.replay_safe = work.dispatch.effect_class == EFFECT_CLASS_REPLAY_SAFE
        self.done = asyncio.Event()
        # Workflows, of which Temporal may lose one.
        self.starts = 0
        self.taken: set[int] = set()
        self._batches = batches
        self._batch_of = {path: number for number, paths in enumerate(batches) for path in paths}
        self._unfinished = set(self._batch_of)
        # By caller and claim: the batch, and the worker's name.
        self._claims: dict[tuple[str, str], tuple[int, str]] = {}

    def open_batches(self) -> list[int]:
        return sorted({self._batch_of[path] for path in self._unfinished})

    def take(self, caller: str, worker: str, request: pb.TakeBatchRequest) -> list[str]:
        number, key = request.batch, (caller, request.claim[:64])
        if request.plan_id != self.plan_id or number >= len(self._batches):
            raise Refusal(Reason.OPERATION_UNKNOWN, "This batch is of an earlier attempt.")
        paths = [path for path in self._batches[number] if path in self._unfinished]
        if self._claims.get(key) != (number, worker):
            # Temporal may lose a workflow, so at-most-once is decided here.
            if paths and number in self.taken and not self.replay_safe:
                raise Refusal(Reason.NOT_ALLOWED, "This batch runs at most once, and was taken.")
            if len(self._claims) >= len(self._batches) * LIMITS.batch_attempts * LIMITS.attempts:
                raise Refusal(Reason.NOT_ALLOWED, "This operation's attempts are spent.")
            self._claims[key] = number, worker
            self.taken.add(number)
        self.progress.blocked(None)
        return paths

    def report(self, caller: str, request: pb.ReportFilesRequest) -> None:
        number, worker = self._claims.get((caller, request.claim[:64]), (-1, ""))
        run = request.finished if request.HasField("finished") else None
        paths = [*request.started, *([run.summary.path] if run else [])]
        if number < 0 or any(self._batch_of.get(path) != number for path in paths):
            raise Refusal(Reason.NOT_ALLOWED, "A worker reports only the files that it took.")
        if len(request.inputs) % 4:
            raise Refusal(Reason.INVALID_REQUEST, "`inputs` must be whole 32-bit tokens.")
        self.progress.blocked(None)
        for path in request.started:
            self.progress.started(path)
        if run and run.summary.path in self._unfinished:
            run.summary.worker, run.summary.reused_from = worker, ""
            run.ClearField("imported_keys")
            run.summary.joined = False
            self.progress.finished(run, Trace(request.inputs) if request.inputs else None)
            self._unfinished.remove(run.summary.path)
            if not self._unfinished:
                self.done.set()
