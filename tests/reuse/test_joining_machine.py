"""The joining executor over a scripted one, with no sandbox."""

import asyncio
import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche.core import turns
from cloche.core.errors import Fault
from cloche.execution.executor import Progress, Work
from cloche.execution.trace import Trace
from cloche.ledger.scanner import Stored
from cloche.reuse.joining import JoiningExecutor
from cloche.v1 import result_pb2 as pb
from cloche.v1.ledger_pb2 import Called, Prepared
from tests.ledger.build import digest, frozen

REALM = ("m", "n")
SAW_GIT = b"git"
ENDINGS = {
    "passes": {"summary": {"verdict": pb.VERDICT_PASSED}},
    "fails": {"summary": {"verdict": pb.VERDICT_FAILED}, "failures": [{"test": "one"}]},
    "crashes": {"summary": {"verdict": pb.VERDICT_FAILED}, "failures": [{"message": "gone"}]},
    "errs": {"summary": {"verdict": pb.VERDICT_ERROR}},
}


@pytest.fixture(autouse=True)
def boards_in_turns(monkeypatch):
    """Each file takes a turn of the loop, as a few hundred do in a large run."""
    monkeypatch.setattr(turns, "LIMITS", turns.LIMITS._replace(turn_s=-1))


async def settle(most_turns=math.inf):
    """Until nothing else is ready to run."""
    while most_turns and asyncio.get_running_loop()._ready:
        await asyncio.sleep(0)
        most_turns -= 1


def names_in(work):
    return [file.path for _, files in work.groups for file in files]


class Call:
    """One call of the inner executor. Each outcome's output is the call's number."""

    def __init__(self, number, work, progress):
        self.number, self.work, self.progress = number, work, progress
        self.open = names_in(work)
        self.ended = asyncio.get_running_loop().create_future()

    def start(self, name):
        self.progress.started(name)

    def finish(self, name, ending="passes", inputs=b""):
        run = pb.FileRun(**ENDINGS[ending], output=b"%d" % self.number, saw_git=bool(inputs))
        run.summary.path, run.usage.cpu_ms = name, 1
        self.open.remove(name)
        self.progress.finished(run, Trace(inputs))
        has_bailed = self.work.dispatch.options.bail and ending != "passes"
        if (has_bailed or not self.open) and not self.ended.cancelled():
            self.ended.set_result(None)


class Run:
    def __init__(self, executor, work):
        self.work, self.outcomes, self.started = work, [], []
        progress = Progress(self.started.append, self._finished, lambda _: None)
        self.task = asyncio.create_task(executor.execute(work, progress))

    def _finished(self, run, _traced):
        assert not self.task.done()
        self.outcomes.append(pb.FileRun.FromString(run.SerializeToString()))


class Bench:
    """It stands in for the inner executor, the records and the ledger."""

    def __init__(self):
        self.calls, self.runs = [], []
        self.executor = JoiningExecutor(self, self, self.unsettled)

    async def execute(self, work, progress):
        self.calls.append(call := Call(len(self.calls), work, progress))
        await call.ended

    def difference(self, record, trees):
        return "HEAD changed" if record.inputs == SAW_GIT and record.trees != trees else ""

    def unsettled(self):
        for work in (run.work for run in self.runs if not run.task.done()):
            yield Stored(
                Called(), Prepared(operation_id=work.operation_id, dispatch=work.dispatch), 0
            )

    @property
    def live(self):
        return [call for call in self.calls if not call.ended.done()]

    async def run(self, *given, **fields):
        self.start(*given, **fields)
        await settle()
        return self.runs[-1]

    def start(self, files="a", branch="main", jobs=0, never_reuse=False, **fields):
        dispatch = frozen(files=sorted(set(files) - set(REALM)), **fields)
        dispatch.workspace, dispatch.git.manifest = f"/{len(self.runs)}", digest(branch)
        for file in (file for group in dispatch.groups for file in group.files):
            file.never_reuse = never_reuse
        if REALM[0] in files:
            dispatch.groups.add(runner="RUNNER_MOCHA", files=[{"path": name} for name in REALM])
        groups = [(group, group.files) for group in dispatch.groups if group.files]
        self.runs.append(Run(self.executor, Work(str(len(self.runs)), dispatch, groups, jobs)))

    async def take(self, step, most_turns=math.inf):
        match step:
            case ("run", files, branch, bail):
                self.start(files, branch, options={"bail": bail})
            case ("cancel", number) if self.runs:
                self.runs[number % len(self.runs)].task.cancel()
            case (action, number, place, *how) if self.live:
                call = self.live[number % len(self.live)]
                if action == "raise":
                    call.ended.set_exception(Fault("SANDBOX_FAILED", call.work.operation_id))
                else:
                    getattr(call, action)(call.open[place % len(call.open)], *how)
        await settle(most_turns)

    def check(self, run):
        wanted, got = names_in(run.work), [each.summary.path for each in run.outcomes]
        assert len(set(got)) == len(got)
        assert set(got) <= set(wanted)
        for each in run.outcomes:
            source = self.calls[int(each.output)].work
            assert each.summary.joined == (source.operation_id != run.work.operation_id)
            assert each.summary.joined == (not each.usage.cpu_ms)
            assert source.dispatch.options == run.work.dispatch.options
            assert not each.saw_git or source.dispatch.git == run.work.dispatch.git
            assert not (each.summary.joined and each.summary.verdict == pb.VERDICT_ERROR)
            if each.failures and not each.failures[0].test:
                assert set(names_in(source)) <= set(wanted)
        assert len({each.output for each in run.outcomes if each.summary.path in REALM}) <= 1
        if run.task.cancelled():
            return
        if error := run.task.exception():
            assert str(error) == run.work.operation_id
        elif not run.work.dispatch.options.bail or all(
            each.summary.verdict == pb.VERDICT_PASSED for each in run.outcomes
        ):
            assert sorted(got) == sorted(wanted)


NUMBER = st.integers(0, 5)
RUNS = st.tuples(
    st.just("run"),
    st.sampled_from(["a", "ab", "bc", "abcm", "m"]),
    st.sampled_from(["main", "other"]),
    st.sampled_from([False, False, True]),
)
FINISHES = st.tuples(
    st.just("finish"), NUMBER, NUMBER, st.sampled_from([*ENDINGS]), st.sampled_from([b"", SAW_GIT])
)
OTHERS = st.tuples(st.sampled_from(["start", "raise"]), NUMBER, NUMBER)
STEPS = RUNS | FINISHES | OTHERS | st.tuples(st.just("cancel"), NUMBER)
# The next step may come while a run is boarding.
TURNS = st.just(math.inf) | st.integers(1, 12)


@settings(max_examples=200)
@given(st.lists(RUNS, min_size=2, max_size=5), st.lists(st.tuples(STEPS, TURNS), max_size=25))
def test_whatever_befalls_the_others_a_run_gets_each_of_its_files_once(first, steps):
    async def scenario():
        bench, errors = Bench(), []
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        for step, most_turns in (*((each, math.inf) for each in first), *steps):
            await bench.take(step, most_turns)
            if most_turns == math.inf:
                # Nothing waits unless something runs, and nothing runs unless something waits.
                assert bool(bench.live) == any(not run.task.done() for run in bench.runs)
        await settle()
        while bench.live:
            await bench.take(("finish", 0, 0))
        for run in bench.runs:
            bench.check(run)
        assert not errors

    asyncio.run(scenario())


@given(st.lists(st.tuples(RUNS.filter(lambda step: not step[3]), TURNS), min_size=2, max_size=8))
def test_a_file_is_in_one_flight_however_the_runs_overlap(runs):
    async def scenario():
        bench = Bench()
        for step, most_turns in runs:
            await bench.take(step, most_turns)
        await settle()
        while bench.live:
            await bench.take(("finish", -1, 0, "fails"))
        ran = [name for call in bench.calls for name in names_in(call.work)]
        assert len(ran) == len(set(ran))
        for run in bench.runs:
            bench.check(run)

    asyncio.run(scenario())


NEVER = [
    {"fresh": True},
    {"unobserved": True},
    {"never_reuse": True},
    {"effect_class": "EFFECT_CLASS_AT_MOST_ONCE"},
    {"options": {"repeat": 2}},
    {"options": {"update_snapshots": True}},
    {"options": {"outputs": ["out"]}},
]
UNEQUAL = [
    {"caller": "bob"},
    {"epoch": 2},
    {"dependencies": {"manifest": digest("others")}},
    {"toolchain_digest": digest("another")},
    {"profile_digest": digest("another")},
    {"file_timeout_ms": 1},
    {"fleet": True},
    {"options": {"env": {"A": digest("value")}}},
    {"options": {"name": "one"}},
    {"options": {"retries": 1}},
    {"options": {"bail": True}},
    {"options": {"coverage": True}},
]


@pytest.mark.parametrize(
    ("first", "second", "flights"),
    [
        *((each, each, 2) for each in NEVER),
        *((each, {}, 2) for each in UNEQUAL),
        *((each, each, 1) for each in UNEQUAL),
        ({"fresh": True}, {}, 2),
        ({}, {"fresh": True}, 2),
        ({}, {"options": {"shard": 1, "shards": 2, "failed": True}, "deadline_ms": 1}, 1),
        ({"jobs": 1}, {}, 2),
        ({}, {"jobs": 1}, 1),
    ],
    ids=str,
)
def test_only_equal_runs_join(first, second, flights):
    async def scenario():
        bench = Bench()
        await bench.run(**first)
        await bench.run(**second)
        assert len(bench.calls) == flights

    asyncio.run(scenario())


def test_only_an_equal_runs_earlier_passes_can_be_joined():
    async def scenario():
        bench = Bench()
        for fields in ({}, {"branch": "other"}, *UNEQUAL, {"fresh": True}):
            await bench.run("a", **fields)
        await bench.run("b")
        assert bench.calls[-1].work.peers == {"0", "1"}

    asyncio.run(scenario())


def test_a_cancelled_runs_flight_lasts_until_the_file_that_is_awaited_has_ended():
    async def scenario():
        bench = Bench()
        suite, single = await bench.run("abc"), await bench.run("c")
        (call,) = bench.calls
        assert call.work.hurried == {"c"}
        call.start("c")
        suite.task.cancel()
        with suppress(asyncio.CancelledError):
            await suite.task
        assert (bench.live, single.started) == ([call], ["c"])
        call.finish("c")
        await single.task
        assert call.ended.cancelled()
        assert (len(bench.calls), len(single.outcomes), suite.outcomes) == (1, 1, [])

    asyncio.run(scenario())
