"""Whatever a test writes to the report, judging it neither raises nor passes it without proof."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloche.core.limits import Limits
from cloche.runners import report
from cloche.runners.judging import judge
from cloche.runners.launching import batches
from cloche.runners.outputs import Outputs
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
        if runner == "WHOLE":
            entry = dispatch_pb2.TestFile(path="package.json", label="npm test")
            return judge(dispatch_pb2.Group(command=["npm", "test"]), [entry], outcome, tree)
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
    assert len(run.tests) + len(run.failures) < 300


def test_files_that_share_a_process_keep_their_frozen_order():
    group = dispatch_pb2.Group(runner="RUNNER_TAPE", files=FILES)
    assert batches(group, FILES[::-1], 2) == [list(FILES)]


@pytest.mark.parametrize("event", [["passed"], ["test", "flaky", "x", 1], ["begin", "a.js"]])
def test_an_unknown_event_fails_its_file(judged, event):
    (run,) = judged([PASS, event, END])
    assert run.summary.verdict == pb.VERDICT_FAILED
    assert json.dumps(event) in run.failures[0].message


def test_a_listing_tells_why_it_must_run_whole_and_fails_closed():
    answer = b'["found",["a.js"],"it is so"]\n'
    listed = report.read_report(answer, [], batched=True)
    assert (listed.found, listed.whole) == (["a.js"], "it is so")
    assert report.read_report(b'["what"]\n' + answer, [], batched=True).found is None


@given(st.lists(st.tuples(st.sampled_from(["a.js", "b.js", ""]), st.binary())))
def test_each_file_of_a_batch_keeps_its_own_output(pieces):
    markers = {b"m.%d" % index: owner for index, (owner, _) in enumerate(pieces)}
    pieces = [(owner, text + b"\0cloche:forged\0") for owner, text in pieces]
    output = b"".join(b"\0cloche:m.%d\0%s" % (at, text) for at, (_, text) in enumerate(pieces))
    outputs = Outputs(Outcome(0, None, b"", output, 0, 1.0, 1.0, 0, None), markers)
    for path in ("a.js", "b.js", ""):
        assert outputs.of({path}) == b"".join(text for owner, text in pieces if owner == path)


def test_output_after_a_gap_goes_to_the_file_whose_marker_was_lost():
    output = b"\0cloche:1\0aa" + b"bb\0cloche:3\0"
    outcome = Outcome(0, None, b"", output, 99, 1.0, 1.0, 0, None)
    outputs = Outputs(outcome, {b"1": "a.js", b"2": "b.js", b"3": ""})
    assert (outputs.of({"a.js"}), outputs.of({"b.js"}), outputs.cut_short) == (b"aa", b"bb", "a.js")


CALL, RETURNED = ["call", 1, "mocha"], ["returned", 1, 0]
BEGIN, DONE = ["begin", "/w/a.js"], ["done", "/w/a.js", 1]


@pytest.mark.parametrize(
    ("events", "exit_code", "verdict", "words"),
    [
        ([CALL, BEGIN, PASS, DONE, RETURNED], 0, "PASSED", ""),
        ([], 0, "PASSED", ""),
        ([], 3, "FAILED", "npm test exited with code 3"),
        ([CALL, RETURNED], 0, "NO_TESTS", ""),
        ([CALL, BEGIN, PASS, DONE, RETURNED], 1, "FAILED", "npm test exited with code 1"),
        ([CALL, BEGIN, PASS, DONE, ["returned", 1, 2]], 0, "FAILED", "`mocha` exited with code 2"),
        ([CALL, BEGIN, PASS, DONE], 0, "FAILED", "`mocha` never ended"),
        ([CALL, BEGIN, PASS, RETURNED], 0, "FAILED", "a.js ended without proof"),
        ([CALL, BEGIN, FAIL, DONE, RETURNED], 0, "FAILED", "red"),
        ([BEGIN, PASS, DONE, ["process", 2], BEGIN], 0, "FAILED", "a.js ended without proof"),
        ([BEGIN, PASS, DONE, ["returned", 9, 0]], 0, "FAILED", "does not know this event"),
        ([BEGIN, PASS, ["expired", 2000]], 137, "TIMED_OUT", "after 2.0 s"),
    ],
)
def test_a_whole_command_needs_every_proof(judged, events, exit_code, verdict, words):
    events = [["world", "/w"], ["process", 1], *events, ["end", exit_code]]
    (run,) = judged(events, "WHOLE", exit_code)
    assert (run.summary.path, run.summary.verdict) == (
        "npm test",
        getattr(pb, f"VERDICT_{verdict}"),
    )
    assert words in "".join(each.message for each in run.failures)


def test_the_processes_of_a_whole_command_interleave(judged):
    other = [["process", 2], ["begin", "/w/b.js"]]
    events = [["world", "/w"], ["process", 1], BEGIN, *other, ["process", 1], PASS, DONE]
    (run,) = judged([*events, ["process", 2], FAIL, PASS, END], "WHOLE")
    assert [test.file for test in run.tests] == ["a.js", "b.js"]
    assert [failure.file for failure in run.failures] == ["b.js"]
