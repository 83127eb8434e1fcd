import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from cloche.core.result_json import result_json
from tests.cli.terminal import on_terminal, save, start
from tests.client.daemons import prepared, started_by_clients
from tests.client.programs import program
from tests.held import Held
from tests.support import CLOCHE, FAILING, PASSING, sleeping

SUITE = {"a.test.js": PASSING, "b.test.js": FAILING, "empty.test.js": ""}
DIFFERING = """\
const assert = require('node:assert/strict');
require('node:test')('compares', () => {
  console.log('some output');
  assert.deepEqual({ colour: 'red' }, { colour: 'blue' });
});
"""


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["a.test.js"], 0, "PASSED 1 passed | 1 file, 0 reused"),
        (["a.test.js", "--fresh", "b.*"], 1, "FAILED 1 passed, 1 failed | 2 files"),
        (["empty.test.js"], 1, "NO TESTS"),
        (["--", "-gone.js"], 2, "FILE_MISSING"),
        (["nothing*"], 2, "PATTERN_UNMATCHED"),
        (["--profile", "nonesuch"], 2, "PROFILE_UNKNOWN"),
        (["--timeout", "nan"], 2, "--timeout"),
        (["-j", "0"], 2, "above zero"),
        (["--junit", "a.test.js/report.xml"], 2, "--junit"),
        (["--junit", "a.test.js"], 2, "other than XML"),
        ([os.fsdecode(b"\xff.js")], 2, "not UTF-8"),
        (["--daemon", "localhost:0"], 3, "mutual TLS"),
    ],
)
def test_exit_codes(daemon, repo, arguments, code, says):
    done = daemon.cli("test", "--fresh", *arguments, cwd=repo(SUITE))
    assert done.returncode == code
    assert says in (done.stdout if code < 2 else done.stderr)
    assert "Traceback" not in done.stderr


def test_json_is_the_stored_result_and_nothing_else(daemon, repo):
    done = daemon.cli("test", "--json", cwd=repo(SUITE))
    operation_id = json.loads(done.stdout)["operation_id"]
    result = daemon.call("GetOperation", operation_id=operation_id).result
    assert (done.stdout.strip(), done.stderr) == (result_json(result).strip(), "")
    assert daemon.cli("show", operation_id, "--json").stdout == done.stdout


def test_a_failure_has_its_place_diff_code_frame_and_output(daemon, repo):
    report = daemon.cli("test", cwd=repo({"c.test.js": DIFFERING})).stdout
    for pattern in (
        r"^FAIL compares\n  at c\.test\.js:4",
        r"^  - .*'blue'.*\n  \+ .*'red'",
        r"^  > 4 \|   assert\.deepEqual",
        r"^  \| some output",
        r"^FAILED .* \| world [0-9a-f]{12}\n\Z",
    ):
        assert re.search(pattern, report, re.MULTILINE), report


def test_a_terminal_shows_progress_and_colour(daemon, repo):
    held, progress = Held(), "running slow.test.js"
    run = daemon, repo({"slow.test.js": held.test}), held, progress
    shown = on_terminal(*run)
    assert progress in shown
    assert "\x1b[1;32mPASSED" in shown
    assert not re.search(r"\x1b\[[\d;]*3\dm", on_terminal(*run, env={"NO_COLOR": "1"}))


@pytest.mark.parametrize("flag", ["--fresh", "--json"])
def test_ctrl_c_cancels_the_operation(daemon, repo, flag):
    process = start(daemon, repo({"a.test.js": sleeping(60_000)}), flag, f"--request-id={flag}")
    prepared(daemon, flag)
    process.send_signal(signal.SIGINT)
    assert "CANCELLED" in process.communicate()[0]
    assert process.returncode == 1


def test_watch_runs_only_what_an_edit_affects(daemon, repo):
    checkout = repo({"untouched.test.js": PASSING, "b.test.js": FAILING})
    process = start(daemon, checkout, "--watch")
    summaries = (line for line in process.stdout if " | world " in line)
    try:
        assert next(summaries).startswith("FAILED")
        save(checkout / "b.test.js", f"{PASSING}// mended")
        assert next(summaries).startswith("PASSED 2 passed | 2 files, 1 reused")
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]


def test_the_command_starts_a_daemon_and_outlives_it(new_daemon, repo):
    with started_by_clients(new_daemon(start=False)) as daemon:
        assert daemon.cli("status").returncode == 1
        assert not daemon.home.address.exists()
        process = start(daemon, repo({"a.test.js": sleeping(1000)}))
        while not daemon.cli("log").stdout:
            assert process.poll() is None
        os.kill(json.loads(daemon.cli("status", "--json").stdout)["pid"], signal.SIGKILL)
        assert process.communicate()[0].startswith("PASSED")
        assert len(daemon.cli("log").stdout.splitlines()) == 1
    assert json.loads(daemon.cli("status", "--json").stdout) == {"running": False}


def test_a_closed_pipe_and_a_deleted_directory_leave_no_traceback(daemon, repo, tmp_path):
    process = start(daemon, repo(SUITE), "--json")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)
    script = 'mkdir gone; cd gone; rmdir ../gone; exec "$0" test'
    done = subprocess.run(
        ["sh", "-c", script, CLOCHE], cwd=tmp_path, env=daemon.env, capture_output=True, text=True
    )
    assert (done.returncode, "has been deleted" in done.stderr) == (2, True)


def test_a_small_run_imports_nothing_heavy(daemon, repo, node):
    command = [sys.executable, "-X", "importtime", CLOCHE, "test", "a.test.js", "--node", node]
    done = subprocess.run(command, cwd=repo(SUITE), env=daemon.env, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "cloche.client.session" in imported) == (0, True)
    assert not imported & {"asyncio.events", "grpc.aio._call", "rich", "psutil", "dataclasses"}


BREAKING = """
import runpy
from cloche.core.errors import Reason, Refusal
from cloche.server.service import Service

async def crash(*_):
    raise KeyError("broken")

async def refuse(*_):
    raise Refusal(Reason.OPERATION_UNKNOWN, "Lost.")
    yield

Service.list_operations, Service.watch_operation = crash, refuse
runpy.run_module("cloche.server", run_name="__main__")
"""


def test_a_failure_of_cloche_never_exits_as_a_refusal(new_daemon, repo):
    daemon = new_daemon(start=False).start([sys.executable, "-I", "-c", BREAKING])
    done = daemon.cli("log")
    assert (done.returncode, "broken" in done.stderr) == (3, True)
    done = daemon.cli("test", cwd=repo({"a.test.js": sleeping(200)}))
    assert (done.returncode, "was started" in done.stderr) == (3, True)
    daemon.env["CLOCHE_DEBUG"] = "1"
    done = daemon.cli("log")
    assert (done.returncode, "Traceback" in done.stderr) == (3, True)


def test_the_summary_has_the_time_that_the_user_waited(daemon, repo, tmp_path, node):
    slow = program(tmp_path / "shims/node", f'#!/bin/sh\nsleep 1\nexec {node} "$@"\n')
    checkout, started_s = repo({"a.test.js": PASSING}), time.monotonic()
    summary = daemon.cli("test", "--node", slow, cwd=checkout).stdout
    printed_s = float(re.search(r"\| ([\d.]+) s \|", summary)[1])
    assert 1 <= printed_s <= time.monotonic() - started_s + 0.1
