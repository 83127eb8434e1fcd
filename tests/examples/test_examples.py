import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.client.daemons import prepared
from tests.support import PASSING, PROJECT, TOOLS, sleeping, write

EXAMPLES = PROJECT / "docs/examples"


def test_the_runtime_records_its_pinned_world_once_though_killed(new_daemon, repo, tmp_path, node):
    daemon, checkout = new_daemon(), repo({"a.test.js": sleeping(1000)})
    env = daemon.env | {"PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"}
    database = tmp_path / "runtime.sqlite"
    command = [sys.executable, EXAMPLES / "runtime/runtime.py", database, checkout]

    with subprocess.Popen([*command, "first"], env=env) as killed:
        operation_id = prepared(daemon, "").operation_id
        killed.kill()
    write(checkout, {"a.test.js": "process.exit(1)"})
    tasks = ("first", "second", "first")
    printed = [subprocess.check_output([*command, task], env=env, text=True) for task in tasks]

    assert printed[0] == printed[2] == f"first {operation_id} VERDICT_PASSED\n"
    with closing(sqlite3.connect(database)) as connection:
        verdicts = connection.execute("SELECT verdict FROM results ORDER BY sequence").fetchall()
    assert verdicts == [("VERDICT_PASSED",), ("VERDICT_FAILED",)]
    assert len(daemon.call("ListOperations").operations) == 2


def test_the_typescript_client_survives_a_daemon_kill(new_daemon, repo, tmp_path, node):
    example = tmp_path / "docs/examples/typescript"
    shutil.copytree(EXAMPLES / "typescript", example, ignore=shutil.ignore_patterns("node_modules"))
    (example / "node_modules").symlink_to(TOOLS / "typescript/node_modules")
    (tmp_path / "protos").symlink_to(PROJECT / "protos")
    env = os.environ | {"PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"}
    for script in ("generate", "check"):
        subprocess.run(
            ["npm", "run", "--no-update-notifier", script], cwd=example, env=env, check=True
        )

    daemon, checkout = new_daemon(), repo({"a.test.js": sleeping(1000)})
    command = [node, example / "main.ts", daemon.home.address.read_text(), checkout]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        operation_id = prepared(daemon, "").operation_id
        daemon.kill()
        daemon.start()
        result = json.load(client.stdout)
    assert (result["operationId"], result["verdict"]) == (operation_id, "VERDICT_PASSED")
    assert len(daemon.call("ListOperations").operations) == 1


def test_grpcurl_dispatches_a_run_by_reflection_alone(daemon, repo, node):
    def grpcurl(method, **fields):
        address = daemon.home.address.read_text()
        command = [TOOLS / "grpcurl/bin/grpcurl", "-plaintext", "-d", json.dumps(fields), address]
        return json.loads(subprocess.check_output([*command, method]))

    assert grpcurl("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    toolchain = grpcurl("cloche.v1.ClocheService/AcceptToolchain", path=node)
    reply = grpcurl(
        "cloche.v1.ClocheService/Dispatch",
        request_id="grpcurl",
        workspace=str(repo({"a.test.js": PASSING})),
        toolchain_digest=toolchain["digest"],
        wait=True,
    )
    assert reply["result"]["verdict"] == "VERDICT_PASSED"
