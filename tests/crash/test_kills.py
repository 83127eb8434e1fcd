"""SIGKILL to a real daemon at every boundary, and to the processes around it."""

import sqlite3
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import cloche
from cloche.cli.verify import verify_ledger
from cloche.core.records import sha256
from cloche.v1 import result_pb2 as pb
from tests.crash.crashing import ENDLESS, ONCE, REPLAYED, Crashing
from tests.held import Held
from tests.support import (
    CLOCHE,
    FAILING,
    NODES,
    PASSING,
    PROJECT,
    sleeping,
    wait_until,
    write,
)

PLANNED_AGAIN = ["called", "prepared", "attempted", "planned", "settled"]
CANCELLED = ["called", "prepared", "cancelled", "settled"]


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


class Caller:
    """A Python client with one request."""

    def __init__(self, daemon, project):
        self.client = cloche.connect(home=daemon.home.root, start=False, patience_s=60)
        self.daemon, self.project, self.id = daemon, project, uuid.uuid4().hex

    def test(self):
        return self.client.test(self.project, node=NODES[24], request_id=self.id, fresh=True)

    def submit(self):
        request = self.client.request(self.project, node=NODES[24], request_id=self.id, fresh=True)
        return self.client.submit(request)

    def cancel(self):
        return self.client.cancel_operation(operation_id=self.id).cancelled

    def check(self, answer, history):
        """The answer is the stored one, and a retry gets its bytes whatever the checkout holds."""
        write(self.project, {"later.test.js": FAILING})
        stored = self.client.get_operation(operation_id=self.id).result
        assert len({each.SerializeToString() for each in (answer, self.test(), stored)}) == 1
        assert self.daemon.history(self.id) == history
        assert verify_ledger(self.daemon.home) == 0


def mixed(repo):
    """Its world is new each time."""
    return repo({"a.test.js": f"// {uuid.uuid4()}\n{FAILING}", "b.test.js": sleeping(100)})


def check_mixed(caller, answer, history):
    assert (answer.verdict, answer.counts.passed, answer.counts.failed) == (pb.VERDICT_FAILED, 1, 1)
    assert len(caller.client.archive_read(uri=answer.archives[0].uri).files) == 2
    caller.check(answer, history)


@pytest.mark.parametrize(
    ("point", "history"),
    [
        ("before T1", ONCE),
        ("inside T1, after the call", ONCE),
        ("inside T1, after the dispatch", ONCE),
        ("after T1", REPLAYED),
        ("mid-run", REPLAYED),
        ("mid-archive", REPLAYED),
        ("before T2", REPLAYED),
        ("inside T2", REPLAYED),
        ("before the reply", ONCE),
    ],
)
def test_a_waiting_client_gets_its_one_answer(survivor, repo, threads, point, history):
    caller = Caller(survivor, mixed(repo))
    survivor.doom(point)
    waiting = threads.submit(caller.test)
    survivor.died()
    assert not waiting.done()
    survivor.reopen()
    check_mixed(caller, waiting.result(), history)


def building(repo, awaited=""):
    """Its build writes another test each time that it runs."""
    build = f"""Promise.resolve({awaited}).then(() => {{
        const test = `require('node:test')('built ${{Math.random()}}', () => {{}});`;
        require('node:fs').writeFileSync('built.test.js', test);
    }});"""
    manifest = '{"scripts": {"test": "node build.js && node --test built.test.js"}}'
    return repo({"package.json": manifest, "build.js": f"// {uuid.uuid4()}\n{build}"})


@pytest.mark.parametrize(
    ("point", "history"),
    [
        ("before the plan", PLANNED_AGAIN),
        ("inside the plan", PLANNED_AGAIN),
        ("after the plan", ["called", "prepared", "planned", "attempted", "settled"]),
    ],
)
def test_a_kill_around_the_plan_ends_in_one_answer(survivor, repo, threads, point, history):
    caller = Caller(survivor, building(repo))
    survivor.doom(point)
    waiting = threads.submit(caller.test)
    survivor.died()
    survivor.reopen()
    answer = waiting.result()
    assert (answer.verdict, answer.counts.passed) == (pb.VERDICT_PASSED, 1)
    # What ran is the very file that the plan names, which a second build would not have written.
    (planned,) = caller.client.get_operation(operation_id=caller.id).plan.groups[0].files
    (test,) = caller.client.archive_read(uri=answer.archives[0].uri, query={}).tests
    source = f"require('node:test')('{test.record.name}', () => {{}});"
    assert planned.digest == sha256(source.encode())
    caller.check(answer, history)


def test_a_kill_during_a_step_ends_in_one_answer(survivor, repo, threads):
    held = Held()
    caller = Caller(survivor, building(repo, held.promise))
    survivor.doom("nowhere")
    waiting = threads.submit(caller.test)
    held.wait()
    survivor.process.terminate()
    survivor.died()
    survivor.reopen()
    with held.releasing():
        assert waiting.result().verdict == pb.VERDICT_PASSED
    caller.check(waiting.result(), PLANNED_AGAIN)


def test_a_state_directory_survives_kills_while_it_is_first_filled(tmp_path, repo, threads):
    daemon = Crashing(tmp_path / "home")
    caller = Caller(daemon, mixed(repo))
    waiting = threads.submit(caller.test)
    try:
        for point in ("creating the ledger", "storing"):
            daemon.doom(point)
            daemon.died()
        daemon.reopen()
        check_mixed(caller, waiting.result(), ONCE)
    finally:
        daemon.stop()


def test_kills_during_recovery_spend_only_recorded_attempts(survivor, repo, threads):
    caller = Caller(survivor, mixed(repo))
    survivor.doom("after T1")
    waiting = threads.submit(caller.test)
    survivor.died()
    for point in ("reopening", "inside an attempt", "after an attempt"):
        survivor.doom(point)
        survivor.died()
    survivor.reopen()
    history = ["called", "prepared", "attempted", "attempted", "settled"]
    check_mixed(caller, waiting.result(), history)


@pytest.mark.parametrize(
    "point", ["inside a cancel", "before a cancel's reply", "after a cancel's reply"]
)
def test_a_cancel_holds_across_a_kill(survivor, repo, threads, point):
    caller = Caller(survivor, repo({"a.test.js": ENDLESS}))
    survivor.doom(point)
    caller.submit()
    wait_until(lambda: survivor.family("straggler"))
    cancelling = threads.submit(caller.cancel)
    if point == "after a cancel's reply":
        assert cancelling.result()
        wait_until((survivor.home.root / "reached").exists)
        survivor.process.terminate()
    survivor.died()
    survivor.reopen()
    assert cancelling.result()
    answer = caller.test()
    assert answer.verdict == pb.VERDICT_CANCELLED
    history = survivor.history(caller.id)
    if point == "inside a cancel" and "attempted" in history:
        # That cancel was never stored, so recovery was free to run until the client repeated it.
        caller.check(answer, ["called", "prepared", "attempted", "cancelled", "settled"])
    else:
        caller.check(answer, CANCELLED)


def test_a_client_that_may_start_daemons_replaces_a_killed_one(survivor, repo):
    survivor.doom("mid-run")
    wait_until(survivor.home.address.exists)
    with cloche.connect(home=survivor.home.root) as client:
        try:
            answer = client.test(mixed(repo), node=NODES[24])
            assert client.describe_daemon().auto_started
        finally:
            survivor.cli("stop")
    survivor.died()
    assert (answer.verdict, answer.counts.passed) == (pb.VERDICT_FAILED, 1)


def test_a_killed_launcher_is_cloches_fault_and_takes_its_processes_along(serving, repo):
    caller = Caller(serving, repo({"a.test.js": ENDLESS}))
    caller.submit()
    (straggler,) = wait_until(lambda: serving.family("straggler"))
    launchers = serving.family("linux.launcher")
    next(parent for parent in straggler.parents() if parent in launchers).kill()
    answer = caller.test()
    assert (answer.verdict, answer.error.reason) == (pb.VERDICT_ERROR, "SANDBOX_FAILED")
    wait_until(lambda: not straggler.is_running())
    caller.check(answer, ONCE)
    assert serving.run(repo({"a.test.js": PASSING}), fresh=True).verdict == pb.VERDICT_PASSED


def kill_while_it_waits(daemon, command, repo):
    """Kills the command while its run waits behind one that holds both slots, and repeats it."""
    project = repo({"a.test.js": f"// {uuid.uuid4()}\n{PASSING}"})
    hog = daemon.dispatch(repo({"a.test.js": ENDLESS, "b.test.js": ENDLESS})).operation_id
    wait_until(lambda: len(daemon.family("straggler")) == 2)
    env = daemon.env | {"PATH": f"{NODES[24].removesuffix('/node')}:{daemon.env['PATH']}"}
    with subprocess.Popen(command, cwd=project, env=env) as process:
        try:
            wait_until(lambda: daemon.call("DescribeDaemon").active_operations == 2)
        finally:
            process.kill()
    assert process.returncode == -9
    (queued,) = daemon.call("ListOperations", page_size=1).operations
    daemon.call("CancelOperation", operation_id=hog)
    daemon.result(hog)
    again = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    assert again.returncode == 0, again.stderr
    assert daemon.call("ListOperations", page_size=1).operations[0].request_id == queued.request_id
    assert daemon.history(queued.request_id) == ONCE
    assert daemon.cli("verify").returncode == 0
    return queued.operation_id, again.stdout


def test_a_killed_client_cancels_nothing(serving, repo):
    command = [CLOCHE, "test", "--json", "--request-id", "killed client"]
    operation_id, printed = kill_while_it_waits(serving, command, repo)
    assert "VERDICT_PASSED" in printed
    assert printed == serving.cli("show", operation_id, "--json").stdout


def test_the_killed_example_runtime_records_each_result_once(serving, repo, tmp_path):
    database = tmp_path / "runtime.sqlite"
    command = [sys.executable, PROJECT / "docs/examples/runtime/runtime.py", database, ".", "task"]
    operation_id, printed = kill_while_it_waits(serving, command, repo)
    assert printed.split() == ["task", operation_id, "VERDICT_PASSED"]
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT operation_id, receipt FROM results ORDER BY sequence"
        mirrored = connection.execute(query).fetchall()
    outcomes = [event.settled for event in serving.events() if event.HasField("settled")]
    assert mirrored == [(settled.operation_id, settled.receipt) for settled in outcomes]


def test_a_short_soak_finds_no_fault():
    command = [sys.executable, "-m", "tests.crash.soak", "--kills", "3", "--clients", "2"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " operations\n" in done.stdout
