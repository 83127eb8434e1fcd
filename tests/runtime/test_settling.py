"""Whatever an executor, the archive or the disk does, an operation gets one honest T2."""

import asyncio
import errno
import gc
import os
import weakref
from contextlib import suppress
from unittest import mock

import pytest

from cloche.archive.archive import Archive
from cloche.archive.writer import ArchiveWriter
from cloche.cli.verify import verify_ledger
from cloche.core.errors import Fault, Reason, Refusal
from cloche.ledger.ledger import Ledger
from cloche.v1 import result_pb2 as pb
from cloche.v1.service_pb2 import DispatchRequest
from tests.ledger.build import CALLER
from tests.runtime.scripted import FILES, Scripted, pass_all, report

A, B = FILES


async def passing(_work, progress):
    pass_all(progress)


async def endless(_work, progress):
    progress.started(A)
    await asyncio.Event().wait()


@pytest.fixture
def scripted(tmp_path):
    scripted = Scripted(tmp_path, passing)
    yield scripted
    scripted.close()
    assert verify_ledger(scripted.home) == 0


def outcome(scripted, execute, **fields):
    scripted.execute = execute
    result = scripted.result(scripted.dispatch(**fields))
    assert not scripted.runtime.active
    assert len(os.listdir(scripted.home.archive)) == len(result.archives)
    return result


def refused(call, *arguments):
    with pytest.raises(Refusal) as raised:
        call(*arguments)
    return raised.value.reason


def test_only_the_first_report_of_a_dispatched_file_counts(scripted):
    async def execute(_work, progress):
        progress.finished(report(A, pb.VERDICT_FAILED), None)
        progress.finished(report("foreign.test.js"), None)
        pass_all(progress)
        pass_all(progress)

    result = outcome(scripted, execute)
    assert (result.verdict, result.counts.passed, result.counts.failed) == (pb.VERDICT_FAILED, 1, 1)
    assert [file.path for file in result.files] == [A, B]


def test_a_file_with_no_report_is_an_error_and_a_late_report_changes_nothing(scripted):
    kept = []

    async def execute(_work, progress):
        kept.append(progress)
        progress.finished(report(A), None)

    result = outcome(scripted, execute)
    pass_all(kept[0])
    assert (result.error.reason, result.counts.passed) == ("FILES_LOST", 1)
    assert scripted.result(result.operation_id) == result


def test_an_executor_can_change_neither_its_reports_nor_the_dispatch(scripted):
    async def execute(work, progress):
        run = report(A, pb.VERDICT_FAILED, failures=[{"message": "wrong"}])
        progress.finished(run, None)
        run.CopyFrom(report(B))
        progress.finished(run, None)
        work.dispatch.Clear()

    result = outcome(scripted, execute)
    assert (result.verdict, result.failures[0].message) == (pb.VERDICT_FAILED, "wrong")


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (report(A, pb.VERDICT_UNSPECIFIED), "BAD_REPORT"),
        (report(A, pb.VERDICT_CANCELLED), "BAD_REPORT"),
        (report(A, 99), "BAD_REPORT"),
        (report(A, failures=[{"message": "hidden"}]), "BAD_REPORT"),
        (report(A, counts={"failed": 1}), "BAD_REPORT"),
        (report(A, pb.VERDICT_ERROR), "FILE_ERROR"),
        (None, "INTERNAL"),
    ],
)
def test_a_report_that_makes_no_sense_is_an_error(scripted, run, reason):
    async def execute(_work, progress):
        with suppress(Exception):
            progress.finished(run, None)
        pass_all(progress)

    result = outcome(scripted, execute)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, reason)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (Fault("SANDBOX_FAILED", "\ud800" + "long" * 100_000), "SANDBOX_FAILED"),
        (Fault("", ""), "INTERNAL"),
        (Fault("LONG" * 100_000, "message"), "INTERNAL"),
        (Refusal(Reason.FILE_DAMAGED, "message"), "FILE_DAMAGED"),
        (ExceptionGroup("", [OSError(errno.ENOSPC, "full")]), "DISK_FULL"),
        (TimeoutError(), "INTERNAL"),
        (asyncio.CancelledError(), "INTERNAL"),
        (SystemExit(0), "INTERNAL"),
        (KeyboardInterrupt(), "INTERNAL"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_raised_is_an_error_even_after_every_file_passed(scripted, error, reason):
    async def execute(_work, progress):
        pass_all(progress)
        raise error

    result = outcome(scripted, execute)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, reason)


@pytest.fixture
def deaf(scripted):
    """An executor that answers each cancellation by passing every file, and carries on."""
    released = []

    async def execute(_work, progress):
        progress.started(A)
        while not released:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                pass_all(progress)

    scripted.execute = execute
    yield execute
    released.append(True)


def test_the_deadline_holds_against_an_executor_that_ignores_it(scripted, deaf):
    result = outcome(scripted, deaf, deadline_ms=10)
    assert (result.verdict, result.counts.passed) == (pb.VERDICT_TIMED_OUT, 0)


@pytest.mark.usefixtures("deaf")
def test_a_cancel_holds_against_an_executor_that_ignores_it(scripted):
    operation_id = scripted.dispatch()
    scripted.settle_down()
    assert scripted.cancel()
    result = scripted.result(operation_id)
    assert (result.verdict, result.counts.passed) == (pb.VERDICT_CANCELLED, 0)


@pytest.mark.usefixtures("deaf")
def test_a_drain_ends_and_tells_every_waiter_to_ask_the_next_daemon(scripted):
    operation_id = scripted.dispatch()
    scripted.admission.admit = lambda *_: asyncio.Event().wait()
    waiters = [
        scripted.start(scripted.runtime.result(CALLER, operation_id)),
        scripted.start(scripted.runtime.dispatch(CALLER, DispatchRequest(request_id="two"))),
    ]
    scripted.settle_down()
    scripted.run(scripted.runtime.drain())
    for waiter in waiters:
        assert refused(scripted.run, waiter) == Reason.SHUTTING_DOWN
    assert refused(scripted.result, operation_id) == Reason.SHUTTING_DOWN
    assert refused(scripted.dispatch, "three") == Reason.SHUTTING_DOWN
    assert scripted.dispatch() == operation_id
    assert [each.called.operation_id for each in scripted.ledger.unsettled()] == [operation_id]


def test_files_that_all_ended_in_time_keep_their_verdict(scripted):
    async def execute(work, progress):
        pass_all(progress)
        await endless(work, progress)

    assert outcome(scripted, execute, deadline_ms=10).verdict == pb.VERDICT_PASSED


def test_what_kept_a_run_from_starting_is_its_error_at_the_deadline(scripted):
    async def execute(_work, progress):
        progress.blocked(Fault("NO_WORKER", "No worker is up."))
        await asyncio.Event().wait()

    assert outcome(scripted, execute, deadline_ms=10).error.reason == "NO_WORKER"


@pytest.mark.parametrize(
    ("owner", "name"), [(Archive, "writer"), (ArchiveWriter, "add"), (ArchiveWriter, "finish")]
)
def test_a_broken_archive_gives_an_error_and_no_dangling_reference(scripted, owner, name):
    broken = OSError(errno.EIO, "Input/output error")
    with (
        mock.patch.object(owner, name, side_effect=broken),
        mock.patch.object(ArchiveWriter, "discard", side_effect=broken),
    ):
        result = outcome(scripted, passing)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "INTERNAL")


def test_nothing_after_t1_is_a_refusal(scripted):
    scripted.admission.remember = mock.Mock(side_effect=OSError(errno.ENOSPC, "full"))
    assert outcome(scripted, passing).verdict == pb.VERDICT_PASSED


def test_an_outcome_that_cannot_be_stored_is_not_shown_and_is_recovered(scripted):
    with mock.patch.object(Ledger, "commit_outcome", side_effect=OSError(errno.EIO, "broken")):
        operation_id = scripted.dispatch()
        assert refused(scripted.result, operation_id) == Reason.LEDGER_DAMAGED
    scripted.close()
    scripted.open()
    assert scripted.result(operation_id).verdict == pb.VERDICT_PASSED


def test_a_cancel_overtakes_an_outcome_that_waits_for_room(scripted):
    async def execute(_work, progress):
        scripted.fill_disk()
        pass_all(progress)

    scripted.execute = execute
    operation_id = scripted.dispatch()
    scripted.settle_down()
    assert refused(scripted.cancel) == Reason.DISK_FULL
    scripted.make_room()
    # With no turn of the event loop between the room and the cancel.
    with pytest.raises(StopIteration):
        scripted.runtime.cancel(CALLER, "one").send(None)
    assert scripted.result(operation_id).verdict == pb.VERDICT_CANCELLED


def test_a_cancel_waits_for_the_admission_of_its_request(scripted):
    scripted.execute = endless
    sent = scripted.start(scripted.runtime.dispatch(CALLER, DispatchRequest(request_id="one")))
    assert scripted.cancel()
    assert scripted.result(scripted.run(sent)).verdict == pb.VERDICT_CANCELLED


def test_a_settled_operation_leaves_no_task_and_no_memory(scripted):
    async def other_tasks():
        return len(asyncio.all_tasks())

    scripted.execute = endless
    before = scripted.run(other_tasks())
    operation = weakref.ref(scripted.runtime.active[scripted.dispatch()])
    scripted.cancel()
    scripted.settle_down()
    gc.collect()
    assert (operation(), scripted.run(other_tasks())) == (None, before)


def test_a_dispatch_frozen_with_no_archive_gets_no_reference(scripted):
    scripted.runtime.capabilities.archive = False
    scripted.execute = passing
    operation_id = scripted.dispatch()
    result = scripted.result(operation_id)
    assert (result.verdict, result.archives) == (pb.VERDICT_PASSED, [])
