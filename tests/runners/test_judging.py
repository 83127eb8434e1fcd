"""Whatever a test writes to the report, judging it neither raises nor passes it without proof."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.core.limits import Limits
from cloche.runners import report
from cloche.runners.launching import batches, judge
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY
from cloche.store.store import Store
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import Limit, Outcome

FILES = [dispatch_pb2.TestFile(path=path) for path in ("a.js", "b.js")]
PASS, END = ["test", "passed", "one", 1], ["end", 0]
FAIL = ["failure", "one", "red", "", "", "", 0, 0]
KINDS = "enter leave test failure consequence excused begin file rest done died expired world exit"
VALUES = st.integers() | st.none() | st.sampled_from(["a.js", "passed", "\ud800\0", [], {}])
EVENTS = st.builds(
    lambda kind, rest: [kind, *rest], st.sampled_from(KINDS.split()), st.lists(VALUES, max_size=7)
)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    cache = Cache(directory / "cache")
    tree = Store(directory / "store", cache, None).tree(EMPTY)

    def call(events, runner="NODE", exit_code=0, limit=None, junk=b""):
        data = junk + b"".join(b"\n" + json.dumps(event).encode() for event in events)
        outcome = Outcome(exit_code, limit, data, junk, 0, 1.0, 1.0, 0, None)
        files = FILES if runner == "JEST" else FILES[:1]
        return judge(dispatch_pb2.Group(runner=f"RUNNER_{runner}"), files, outcome, tree)

    yield call
    cache.close()


@given(st.lists(EVENTS | st.just(PASS)), st.binary(), st.sampled_from(["NODE", "JEST"]))
def test_nothing_passes_without_its_end(judged, events, junk, runner):
    for run in judged(events, runner, junk=junk):
        assert run.summary.verdict in (pb.VERDICT_FAILED, pb.VERDICT_TIMED_OUT)
        assert run.failures[0].file == run.summary.path
        assert pb.FileRun.FromString(run.SerializeToString()) == run


@pytest.mark.parametrize(
    ("events", "exit_code", "limit", "verdict"),
    [
        ([PASS, END], 0, None, pb.VERDICT_PASSED),
        ([END], 0, None, pb.VERDICT_NO_TESTS),
        ([PASS, END], 1, None, pb.VERDICT_FAILED),
        ([PASS, ["end", 1]], 0, None, pb.VERDICT_FAILED),
        ([["test", "failed", "one", 1], END], 0, None, pb.VERDICT_FAILED),
        ([PASS, END], 0, Limit.PROCESSES, pb.VERDICT_PASSED),
        ([FAIL, END], 1, Limit.DISK, pb.VERDICT_RESOURCE_EXHAUSTED),
        ([PASS, END], 0, Limit.REPORT, pb.VERDICT_RESOURCE_EXHAUSTED),
        ([FAIL], 137, Limit.TIME, pb.VERDICT_TIMED_OUT),
    ],
)
def test_a_limit_explains_a_failure_but_makes_none(judged, events, exit_code, limit, verdict):
    assert judged(events, exit_code=exit_code, limit=limit)[0].summary.verdict == verdict


@pytest.mark.parametrize(
    ("last", "exit_code", "limit"), [([], 137, Limit.TIME), ([["expired", 5], END], 0, None)]
)
def test_a_limit_in_a_batch_belongs_to_the_unfinished_file(judged, last, exit_code, limit):
    events = [["begin", "a.js"], PASS, ["done", "a.js", 1], ["begin", "b.js"], *last]
    runs = judged(events, "JEST", exit_code, limit)
    assert [run.summary.verdict for run in runs] == [pb.VERDICT_PASSED, pb.VERDICT_TIMED_OUT]


@given(st.integers(0, 700), st.integers(1, 8))
def test_batches_hold_each_file_once_and_fill_every_slot(count, jobs):
    files = [dispatch_pb2.TestFile(path=f"{index:03}") for index in range(count)]
    made = batches(dispatch_pb2.Group(runner=dispatch_pb2.RUNNER_JEST), files, jobs)
    assert sorted(file.path for batch in made for file in batch) == [file.path for file in files]
    assert len(made) >= min(count, jobs)
    assert all(made)


@pytest.mark.parametrize("flood", [[PASS] * 1000, [FAIL] * 1000, [["found", [[]] * 1000]]])
def test_a_flood_of_events_is_cut_and_never_passes(judged, monkeypatch, flood):
    limits = Limits(report_memory_bytes=50_000, report_event_bytes=1000)
    monkeypatch.setattr(report, "LIMITS", limits)
    (run,) = judged([PASS, END, *flood])
    assert (run.summary.verdict, run.summary.limit) == (pb.VERDICT_RESOURCE_EXHAUSTED, "report")
    assert len(run.tests) + len(run.failures) < 200


def test_files_that_share_a_process_keep_their_frozen_order():
    group = dispatch_pb2.Group(runner="RUNNER_TAPE", files=FILES)
    assert batches(group, FILES[::-1], 2) == [list(FILES)]
