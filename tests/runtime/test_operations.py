"""The life of an operation on a real daemon: ids, cancels, deadlines and slots."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from cloche.v1 import result_pb2 as pb
from tests.held import Held
from tests.support import FAILING, PASSING, reason, sleeping, write


def kinds(daemon, operation_id):
    bodies = [(event.WhichOneof("body"), event) for event in daemon.events()]
    return [
        kind
        for kind, event in bodies
        if getattr(getattr(event, kind), "operation_id", "") == operation_id
    ]


def watch(daemon, operation_id):
    return daemon.call("WatchOperation", operation_id=operation_id)


def until_running(daemon, operation_id):
    next(update for update in watch(daemon, operation_id) if update.running)


def result_of(daemon, operation_id):
    return list(watch(daemon, operation_id))[-1].result


def test_a_failure_says_which_test_where_and_what_was_expected(daemon, repo):
    (failure,) = daemon.run(repo({"test/a.test.js": f"\n\n{FAILING}"})).failures
    assert (failure.test, failure.file, failure.line) == ("fails", "test/a.test.js", 3)
    assert (failure.expected, failure.actual) == ("2", "1")


def test_an_exact_retry_joins_the_operation_even_after_an_edit(daemon, repo):
    project = repo({"a.test.js": PASSING})
    first = daemon.run(project, request_id="retry")
    write(project, {"a.test.js": FAILING})
    assert daemon.run(project, request_id="retry", jobs=1) == first
    assert daemon.dispatch(project, request_id="retry").result == first
    with pytest.raises(grpc.RpcError) as conflict:
        daemon.run(project, request_id="retry", fresh=True)
    assert reason(conflict.value) == "REQUEST_CONFLICT"
    assert kinds(daemon, first.operation_id) == ["called", "prepared", "settled"]


def test_concurrent_requests_with_one_id_make_one_operation(daemon, repo):
    project = repo({"a.test.js": sleeping(100)})
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda _: daemon.run(project, request_id="race"), range(8)))
    assert all(result == results[0] for result in results)
    assert kinds(daemon, results[0].operation_id) == ["called", "prepared", "settled"]


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda at: write(at, {"b.js": FAILING})])
def test_the_checkout_cannot_reach_a_run_after_t1(daemon, repo, harm):
    late = f"setTimeout(() => require('./b.js'), 300);{sleeping(400)}"
    project = repo({"a.test.js": late, "c.test.js": "require('./b.js');", "b.js": PASSING})
    operation_id = daemon.dispatch(project, jobs=1, fresh=True).operation_id
    harm(project)
    result = result_of(daemon, operation_id)
    assert (result.verdict, result.counts.passed) == (pb.VERDICT_PASSED, 3)


def test_a_cancel_is_durable_before_it_is_acknowledged(daemon, repo):
    operation_id = daemon.dispatch(repo({"a.test.js": sleeping(60_000)})).operation_id
    until_running(daemon, operation_id)
    assert daemon.call("CancelOperation", operation_id=operation_id).cancelled
    assert "cancelled" in kinds(daemon, operation_id)
    assert result_of(daemon, operation_id).verdict == pb.VERDICT_CANCELLED
    assert daemon.call("CancelOperation", operation_id=operation_id).cancelled
    assert kinds(daemon, operation_id) == ["called", "prepared", "cancelled", "settled"]


def test_a_cancel_after_t2_changes_nothing(daemon, repo):
    result = daemon.run(repo({"a.test.js": PASSING}))
    assert not daemon.call("CancelOperation", operation_id=result.operation_id).cancelled
    assert result_of(daemon, result.operation_id) == result


def test_a_caller_that_goes_away_cancels_nothing(daemon, repo):
    operation_id = daemon.dispatch(repo({"a.test.js": sleeping(500)}), fresh=True).operation_id
    stream = watch(daemon, operation_id)
    next(stream)
    stream.cancel()
    assert result_of(daemon, operation_id).verdict == pb.VERDICT_PASSED


@pytest.fixture(scope="module")
def three_slots(daemons_of_module):
    return daemons_of_module("slots = 3\nwarm = false")


@contextmanager
def hogged(daemon, repo):
    """Meanwhile, a run holds all three slots."""
    held = Held()
    hog = daemon.dispatch(repo({f"{name}.test.js": held.test for name in "abc"})).operation_id
    held.wait(3)
    try:
        yield
    finally:
        daemon.call("CancelOperation", operation_id=hog)
        result_of(daemon, hog)


def test_the_deadline_covers_queueing_and_running(three_slots, repo):
    endless = repo({"a.test.js": Held().test})
    with hogged(three_slots, repo):
        queued = three_slots.run(repo({"a.test.js": PASSING}), deadline_ms=100, fresh=True)
    assert (queued.verdict, queued.counts.passed) == (pb.VERDICT_TIMED_OUT, 0)
    result = three_slots.run(endless, deadline_ms=5000)
    assert result.verdict == pb.VERDICT_TIMED_OUT
    assert "deadline" in result.failures[0].message
    # Neither run has kept a slot.
    with hogged(three_slots, repo):
        pass


@pytest.mark.parametrize(("jobs", "most"), [(0, 3), (2, 2), (9, 3)])
def test_jobs_and_slots_bound_what_runs_at_once(three_slots, repo, jobs, most):
    held = Held()
    project = repo({f"{number}.test.js": held.test for number in range(4)})
    operation_id = three_slots.dispatch(project, jobs=jobs).operation_id
    held.wait(most)
    first = next(stream := watch(three_slots, operation_id))
    assert len(first.running) == len(held.processes()) == most
    with held.releasing():
        updates = [first, *stream]
    assert max(len(update.running) for update in updates) == most
    assert sum(len(update.finished) for update in updates) == 4


def test_a_profile_edit_reaches_new_dispatches_and_never_a_frozen_one(three_slots, repo):
    profile = three_slots.home.profiles / "zone.toml"
    check = "require('node:test')('zone', () => require('assert').equal(process.env.ZONE, 'a'));"
    project = repo({"a.test.js": check})
    with hogged(three_slots, repo):
        profile.write_text('extends = "default"\nenv = { ZONE = "a" }')
        frozen = three_slots.dispatch(project, profile="zone").operation_id
        profile.write_text('extends = "default"\nenv = { ZONE = "b" }')
    assert result_of(three_slots, frozen).verdict == pb.VERDICT_PASSED
    assert three_slots.run(project, profile="zone").failures[0].actual == "'b'"


def test_operations_are_listed_newest_first_by_page(three_slots, repo):
    project = repo({"a.test.js": PASSING})
    for name in "abc":
        three_slots.run(project, request_id=name)
    first = three_slots.call("ListOperations", page_size=2)
    rest = three_slots.call("ListOperations", page_token=first.next_page_token)
    called = [event.called for event in three_slots.events() if event.HasField("called")]
    assert [each.request_id for each in first.operations] == ["c", "b"]
    assert [each.request_id for each in rest.operations] == [c.request_id for c in called[-3::-1]]
    assert not rest.next_page_token


def test_watching_the_ledger_waits_for_new_events(daemon, repo):
    project = repo({"a.test.js": PASSING})
    daemon.run(project)
    stream = daemon.call("WatchLedger", cursor=daemon.events()[-1].sequence)
    result = daemon.run(project)
    events = [next(stream).event for _ in range(3)]
    stream.cancel()
    assert events[-1].settled.result == result
