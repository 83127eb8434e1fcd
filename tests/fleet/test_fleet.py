import base64
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grpc
import psutil
import pytest

import cloche
from cloche.core.records import sha256
from cloche.v1 import result_pb2 as pb
from cloche.v1.fleet_pb2 import ReportFilesRequest, ReportFilesResponse
from cloche.v1.objects_pb2 import ReadObjectsRequest, ReadObjectsResponse
from tests.fleet.hosts import DAEMON
from tests.held import Held
from tests.support import CLOCHE, FAILING, PASSING, reason, wait_until, write

FILES = 5
# A run that gets no worker must have found that out by then.
SHORT_DEADLINE_MS = 6000
MIXED = {
    "test/pass.test.js": "require('dep'); console.log('said on a worker');\n" + PASSING,
    "test/git.test.js": "require('node:child_process').execSync('git log');\n" + PASSING,
    "test/fail.test.js": FAILING,
    "test/skip.test.js": "require('node:test').skip('skipped', () => {});\n",
    "test/empty.test.js": "",
    "node_modules/dep/index.js": "",
    "large.bin": os.urandom(9 << 20),
    ".gitignore": "node_modules\n",
}


def begin(fleet, project, **fields):
    fields.setdefault("deadline_ms", 120_000)
    return fleet.daemon.dispatch(project, fleet=True, **fields).operation_id


def until(fleet, operation_id, condition):
    for update in fleet.daemon.call("WatchOperation", operation_id=operation_id):
        if condition(update):
            return update
    raise AssertionError(f"it settled first: {update.result}")


def settled(fleet, operation_id):
    """Its result, of which the ledger has exactly one."""
    result = until(fleet, operation_id, lambda update: update.HasField("result")).result
    kinds = [event.settled.result.operation_id for event in fleet.daemon.events()]
    assert kinds.count(operation_id) == 1
    return result


def run(fleet, project, **fields):
    return settled(fleet, begin(fleet, project, **fields))


def held_files(held, count):
    return {f"{number}.test.js": held.test for number in range(count)}


def mid_run(fleet, repo, held):
    """One of its files has finished, and no other will until it is released."""
    operation_id = begin(fleet, repo(held_files(held, FILES)))
    held.release(held.wait()[0])
    until(fleet, operation_id, lambda update: update.finished)
    return operation_id


def assert_all_passed(result, files):
    assert result.verdict == pb.VERDICT_PASSED, result
    assert result.counts == pb.Counts(passed=files, files=files)
    assert set(Counter(file.path for file in result.files).values()) == {1}


def test_a_fleet_gives_what_a_local_run_gives_and_fetches_only_changes(fleet, repo):
    (worker,) = fleet.add_workers(1, slots=2)
    project = repo(MIXED)
    local, result = fleet.daemon.run(project, fresh=True), run(fleet, project)
    assert (result.verdict, result.counts) == (pb.VERDICT_FAILED, local.counts)
    assert [(f.file, f.message) for f in result.failures] == [
        (f.file, f.message) for f in local.failures
    ]
    assert {file.worker for file in result.files} == {f"farm/{worker.name}"}
    page = fleet.daemon.call("ArchiveRead", uri=result.archives[0].uri, read={})
    assert "said on a worker" in "".join(each.text for each in page.texts)

    history = fleet.ask_temporal("workflow", "show", "--workflow-id", result.operation_id)
    (started,) = history["events"][0]["workflowExecutionStartedEventAttributes"]["input"][
        "payloads"
    ]
    plan = json.loads(base64.b64decode(started["data"]))
    assert plan["dispatch_digest"] == result.dispatch_digest
    assert "test/" not in json.dumps(plan)

    before = len(worker.logged("fetched"))
    write(project, {"test/fail.test.js": PASSING})
    result = run(fleet, project)
    assert (result.verdict, result.counts.files_reused) == (pb.VERDICT_PASSED, 4)
    (fetched,) = worker.logged("fetched")[before:]
    # The file, its directory and the root.
    assert (fetched["objects"], fetched["bytes"] < 1000) == (3, True)


def test_a_worker_refuses_its_altered_blob(fleet, repo):
    (worker,) = fleet.add_workers(1)
    project = repo({"a.test.js": FAILING})
    assert run(fleet, project).verdict == pb.VERDICT_FAILED
    (worker.store / "blobs" / sha256(FAILING.encode())).write_text(PASSING)
    result = run(fleet, project)
    assert (result.verdict, result.counts.failed) == (pb.VERDICT_FAILED, 1)
    assert [each["reason"] for each in worker.logged("refused")] == ["FILE_DAMAGED"]


def test_a_killed_worker_and_a_cut_link_cost_only_time(fleet, repo):
    killed, cut, survivor = fleet.add_workers(3)
    held = Held()
    operation_id = begin(fleet, repo(held_files(held, 3)))
    # Each worker has one slot, so each now runs one file.
    held.wait(3)
    killed.process.kill()
    killed.process.wait()
    cut.network.ip("link set cable down")
    with held.releasing():
        result = settled(fleet, operation_id)
    cut.process.kill()
    assert_all_passed(result, 3)
    assert {file.worker for file in result.files} == {f"farm/{survivor.name}"}


def test_a_killed_daemons_successor_has_its_fleet_and_runs_the_operation_again(fleet, repo):
    fleet.add_workers(1, slots=2)
    operation_id = mid_run(fleet, repo, held := Held())
    fleet.daemon.kill()
    # As a client starts it.
    fleet.daemon.start([*fleet.hub.enter, sys.executable, "-I", "-m", "cloche.server", "--auto"])
    with held.releasing():
        assert_all_passed(settled(fleet, operation_id), FILES)


@pytest.mark.parametrize("remembering", [True, False])
def test_a_killed_temporal_server_is_outwaited(fleet, repo, remembering):
    fleet.add_workers(1, slots=2)
    operation_id = mid_run(fleet, repo, held := Held())
    fleet.kill_temporal()
    fleet.start_temporal(remembering)
    with held.releasing():
        assert_all_passed(settled(fleet, operation_id), FILES)


def test_without_temporal_a_run_ends_in_an_error_and_everything_can_stop(fleet, repo):
    fleet.add_workers(1)
    project = repo({"a.test.js": PASSING})
    assert_all_passed(run(fleet, project, fresh=True), 1)
    fleet.kill_temporal()
    result = run(fleet, project, fresh=True, deadline_ms=SHORT_DEADLINE_MS)
    fleet.stop_workers()
    fleet.daemon.stop()
    assert not fleet.daemon.home.temporal.exists()
    fleet.start_temporal()
    fleet.start_daemon()
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "FLEET_UNAVAILABLE")


def test_cancelling_ends_the_workers_processes(fleet, repo):
    fleet.add_workers(1)
    held = Held()
    operation_id = begin(fleet, repo(held_files(held, 1)))
    held.wait()
    fleet.daemon.call("CancelOperation", operation_id=operation_id)
    assert settled(fleet, operation_id).verdict == pb.VERDICT_CANCELLED
    wait_until(lambda: not held.processes())


def test_a_worker_may_touch_only_the_running_operation(fleet, repo):
    def refusal(request):
        with pytest.raises(cloche.Refusal) as refused:
            client.call(request, ReportFilesResponse)
        return refused.value.reason

    secret = "another caller's file"
    fleet.daemon.call("AcceptWorld", workspace=str(repo({"secret": secret})))
    client = cloche.connect(home=fleet.daemon.home.root, start=False)
    operation_id = begin(fleet, repo({"a.test.js": FAILING}))
    until(fleet, operation_id, lambda update: update.waiting_for)

    def reading(text):
        wanted = [{"digest": sha256(text.encode())}]
        return ReadObjectsRequest(operation_id=operation_id, wanted=wanted)

    assert client.call(reading(FAILING), ReadObjectsResponse).pieces[0].data == FAILING.encode()
    assert refusal(reading(secret)) == "NOT_ALLOWED"
    untaken = {"summary": {"path": "a.test.js", "verdict": pb.VERDICT_PASSED}}
    assert refusal(ReportFilesRequest(operation_id=operation_id, finished=untaken)) == "NOT_ALLOWED"
    fleet.daemon.call("CancelOperation", operation_id=operation_id)
    settled(fleet, operation_id)
    assert refusal(reading(FAILING)) == "OPERATION_UNKNOWN"


def test_a_caller_on_another_host_sends_only_its_edit(fleet, repo, tmp_path):
    host, project = fleet.host(), repo(MIXED)

    def call(identity):
        """The result, and the bytes that left the host."""
        counters = Path(f"/proc/{host.holder.pid}/net/dev")
        before = int(counters.read_text().split("cable:")[1].split()[8])
        command = [CLOCHE, "test", "--json", "--daemon", DAEMON, "--certs", fleet.certs(identity)]
        env = os.environ | {"CLOCHE_HOME": str(tmp_path / "caller")}
        done = subprocess.run([*host.enter, *command], cwd=project, env=env, capture_output=True)
        return done, int(counters.read_text().split("cable:")[1].split()[8]) - before

    fleet.daemon.call("AcceptWorld", workspace=str(project))
    done, sent_bytes = call("alice")
    assert json.loads(done.stdout)["counts"]["failed"] == 1, done.stderr
    assert sent_bytes > len(MIXED["large.bin"])
    write(project, {"test/fail.test.js": PASSING})
    done, sent_bytes = call("alice")
    assert (done.returncode, json.loads(done.stdout)["counts"]["files_reused"]) == (0, 4)
    assert sent_bytes < 30_000
    assert b"NOT_ALLOWED" in call("farm")[0].stderr


def test_at_most_once_work_is_not_retried(fleet, repo):
    write(fleet.daemon.home.profiles, {"open.toml": 'network = "host"\n'})
    workers, held = fleet.add_workers(2), Held()
    operation_id = begin(fleet, repo(held_files(held, 1)), profile="open")
    (node,) = held.wait()
    (busy,) = (each for each in workers if psutil.Process(each.process.pid) in node.parents())
    busy.stop()
    result = settled(fleet, operation_id)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "AT_MOST_ONCE")
    assert set(held.processes()) <= {node}


OTHER_HOSTS = {
    "linux-other": "import platform; platform.machine = lambda: 'other'",
    "weaker": """
from cloche_sandbox.host import Enforcement, Host
async def prove(*arguments, real=Host.prove):
    return await real(*arguments) | {"disk": Enforcement.BEST_EFFORT}
Host.prove = prove""",
}


@pytest.mark.parametrize("cause", OTHER_HOSTS)
def test_an_unfit_worker_takes_nothing_and_the_run_ends_in_an_error(fleet, repo, cause):
    code = f"{OTHER_HOSTS[cause]}\nimport cloche.cli.main; cloche.cli.main.main()"
    (worker,) = fleet.add_workers(1, command=(sys.executable, "-c", code))
    project = repo({"a.test.js": PASSING})
    waiting = begin(fleet, project, fresh=True)
    assert cause in wait_until(lambda: worker.logged("takes no work"))[0]["cause"]
    until(fleet, waiting, lambda update: "No worker" in update.waiting_for)
    fleet.daemon.call("CancelOperation", operation_id=waiting)
    result = run(fleet, project, fresh=True, deadline_ms=SHORT_DEADLINE_MS)
    assert (result.verdict, result.error.reason) == (pb.VERDICT_ERROR, "NO_WORKER")
    assert result.counts == pb.Counts(files=1)


def test_a_daemon_with_no_fleet_refuses(daemon, repo):
    with pytest.raises(grpc.RpcError) as refused:
        daemon.run(repo({"a.test.js": PASSING}), fleet=True)
    assert reason(refused.value) == "FLEET_UNAVAILABLE"
