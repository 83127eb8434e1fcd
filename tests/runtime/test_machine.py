"""The real runtime and ledger together, against a model of what each request must come to."""

import asyncio
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cloche.cli.verify import verify_ledger
from cloche.core.errors import Fault, Reason, Refusal
from cloche.v1 import result_pb2 as pb
from cloche.v1.archive_pb2 import ArchiveReadRequest
from cloche.v1.service_pb2 import DispatchRequest
from tests.ledger.build import CALLER
from tests.runtime.scripted import FILES, Scripted, report

CANCELLED = (pb.VERDICT_CANCELLED, "")
indexes = st.integers(0, 50)


@dataclass
class Model:
    name: str
    id: str
    profile: str
    attempts: int = 1
    # "running", "replaying" (its attempt waits for room), "ended" (its T2 does), or "settled".
    state: str = "running"
    # The verdict and the error's reason.
    outcome: tuple | None = None
    verdicts: list = field(default_factory=list)
    answer: bytes | None = None

    def end(self, outcome):
        self.state, self.outcome = "ended", outcome


class Operations(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.models, self.executions, self.waiters = [], {}, []
        self.executed = []
        self.full = False
        self.scripted = Scripted(self.directory, self.execute)

    def teardown(self):
        self.scripted.close()
        sound = verify_ledger(self.scripted.home) == 0
        shutil.rmtree(self.directory)
        assert sound

    async def execute(self, work, progress):
        ending = asyncio.get_running_loop().create_future()
        self.executions[work.operation_id] = progress, ending
        self.executed.append(work.operation_id)
        await ending

    def running(self):
        return [model for model in self.models if model.state == "running"]

    def refused(self, call, *arguments, **fields):
        head = self.scripted.ledger.head
        with pytest.raises(Refusal) as raised:
            call(*arguments, **fields)
        assert self.scripted.ledger.head == head
        return raised.value.reason

    @rule(profile=st.sampled_from(["", "", "open"]), twice=st.booleans())
    def dispatch(self, profile, twice):
        scripted, name = self.scripted, f"request {len(self.models)}"
        if self.full:
            assert self.refused(scripted.dispatch, name, profile=profile) == Reason.DISK_FULL
            return
        request = DispatchRequest(request_id=name, profile=profile)
        twins = [scripted.start(scripted.runtime.dispatch(CALLER, request))] if twice else []
        model = Model(name, scripted.dispatch(name, profile=profile), profile)
        assert all(scripted.run(twin) == model.id for twin in twins)
        self.models.append(model)

    @precondition(lambda self: self.models)
    @rule(index=indexes, conflict=st.booleans())
    def retry(self, index, conflict):
        scripted, model = self.scripted, pick(self.models, index)
        if conflict:
            reason = self.refused(scripted.dispatch, model.name, profile=model.profile, fresh=True)
            assert reason == Reason.REQUEST_CONFLICT
        else:
            assert scripted.dispatch(model.name, profile=model.profile, jobs=index) == model.id
            self.waiters.append((model, scripted.start(scripted.runtime.result(CALLER, model.id))))

    @precondition(lambda self: self.models)
    @rule(index=indexes)
    def cancel(self, index):
        model = pick(self.models, index)
        if model.state == "settled" or model.outcome == CANCELLED:
            assert self.scripted.cancel(model.name) == (model.outcome == CANCELLED)
        elif self.full:
            assert self.refused(self.scripted.cancel, model.name) == Reason.DISK_FULL
        else:
            assert self.scripted.cancel(model.name)
            model.end(CANCELLED)

    @precondition(running)
    @rule(index=indexes, passes=st.lists(st.booleans(), min_size=1, max_size=2))
    def finish_files(self, index, passes):
        model = pick(self.running(), index)
        progress, ending = self.executions[model.id]
        for path, passed in zip(FILES[len(model.verdicts) :], passes, strict=False):
            model.verdicts.append(pb.VERDICT_PASSED if passed else pb.VERDICT_FAILED)
            progress.finished(report(path, model.verdicts[-1]), None)
        if len(model.verdicts) == len(FILES):
            ending.set_result(None)
            failed = pb.VERDICT_FAILED in model.verdicts
            model.end((pb.VERDICT_FAILED if failed else pb.VERDICT_PASSED, ""))

    @precondition(running)
    @rule(index=indexes, silently=st.booleans())
    def fail(self, index, silently):
        model = pick(self.running(), index)
        _, ending = self.executions[model.id]
        if silently:
            ending.set_result(None)
        else:
            ending.set_exception(Fault("SANDBOX_FAILED", "It broke."))
        model.end((pb.VERDICT_ERROR, "FILES_LOST" if silently else "SANDBOX_FAILED"))

    @precondition(lambda self: self.models)
    @rule()
    def fill_or_free_the_disk(self):
        self.full = not self.full
        (self.scripted.fill_disk if self.full else self.scripted.make_room)()

    @precondition(lambda self: self.models)
    @rule(crash=st.booleans(), damaged=st.sampled_from([False, False, False, True]))
    def reopen(self, crash, damaged):
        scripted = self.scripted
        (scripted.crash if crash else scripted.close)()
        self.waiters.clear()
        scripted.admission.refusal = Refusal(Reason.FILE_DAMAGED, "Gone.") if damaged else None
        scripted.open(full=self.full)
        for model in self.models:
            if model.state == "settled" or model.outcome == CANCELLED:
                continue
            model.state, model.outcome, model.verdicts = "replaying", None, []
            if model.profile == "open":
                model.end((pb.VERDICT_ERROR, "AT_MOST_ONCE"))
            elif model.attempts == 3:
                model.end((pb.VERDICT_ERROR, "ATTEMPTS_SPENT"))
            elif damaged:
                model.end((pb.VERDICT_ERROR, "FILE_DAMAGED"))

    @invariant()
    def the_ledger_and_every_answer_match_the_model(self):
        scripted = self.scripted
        scripted.settle_down()
        for model in self.models:
            if not self.full and model.state == "replaying":
                model.state, model.attempts = "running", model.attempts + 1
            if not self.full and model.state == "ended":
                model.state = "settled"
            stored = scripted.ledger.request(CALLER, model.name)
            assert (stored.called.operation_id, stored.attempts) == (model.id, model.attempts)
            assert self.executed.count(model.id) == model.attempts
            assert bool(stored.settled) == (model.state == "settled")
            assert (model.id in scripted.runtime.active) == (model.state != "settled")
            if stored.settled:
                result = scripted.result(model.id)
                assert (result.verdict, result.error.reason) == model.outcome
                model.answer = model.answer or result.SerializeToString()
                assert result.SerializeToString() == model.answer
                for reference in result.archives:
                    page = scripted.archive.read(CALLER, ArchiveReadRequest(uri=reference.uri))
                    assert len(page.files) == len(model.verdicts)
        for model, waiter in self.waiters:
            assert (waiter.result().SerializeToString() if waiter.done() else None) == model.answer
        assert len(scripted.ledger.operations(CALLER, None, 1000)) == len(self.models)


def pick(models, index):
    return models[-1 - index % len(models)]


TestOperations = Operations.TestCase
TestOperations.settings = settings(max_examples=12, stateful_step_count=30)
