"""The Node client, packed and installed outside the checkout."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import cloche
from tests.client.daemons import prepared, started_by_clients
from tests.held import Held
from tests.node_client.packing import MODULES, PATH, install_client
from tests.server.conftest import Site
from tests.support import NODES, PASSING, PROJECT, git, make_repo, sleeping, write
from tests.verifier import fixtures

EXAMPLE = PROJECT / "docs/examples/runtime"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    installed = install_client(tmp_path_factory.mktemp("client"))
    for source in (Path(__file__).with_name("uses.ts"), EXAMPLE / "runtime.ts"):
        shutil.copy(source, installed)
    return installed


def use(project, *words):
    return json.loads(subprocess.check_output([NODES[24], project / "uses.ts", *words]))


def test_its_types_fit_its_uses_and_it_loads_on_the_oldest_node(project):
    flags = "--strict --noEmit --skipLibCheck --module nodenext --target es2023 --lib es2023"
    tsc = [NODES[24], MODULES / "typescript/bin/tsc", *flags.split(), "uses.ts", "runtime.ts"]
    subprocess.run(tsc, cwd=project, check=True)
    load = [NODES[20], "--input-type=module", "-e", "import { connect } from 'cloche-client'"]
    subprocess.run(load, cwd=project, check=True)


def test_it_starts_a_daemon_and_outlives_its_kill(project, new_daemon, repo):
    # A checkout's own `cloche` is passed over.
    held = Held()
    checkout = repo({"a.test.js": held.test, "node_modules/.bin/cloche": "#!/bin/sh\nexit 1"})
    (checkout / "node_modules/.bin/cloche").chmod(0o755)
    with started_by_clients(new_daemon(start=False)) as daemon:
        env = daemon.env | {"PATH": f"{checkout}/node_modules/.bin{os.pathsep}{PATH}"}
        command = [NODES[24], project / "uses.ts", "outlive", checkout]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout.readline() == "running\n"
            with cloche.connect(home=daemon.home.root, start=False) as watcher:
                os.kill(watcher.describe_daemon().pid, signal.SIGKILL)
            with held.releasing():
                told = json.loads(client.stdout.readlines()[-1])
        with cloche.connect(home=daemon.home.root, start=False) as watcher:
            (operation,) = watcher.list_operations().operations
            events = [reply.event for reply in watcher.watch_ledger(until_caught_up=True)]
    result = told["result"]
    assert (result["operationId"], result["verdict"]) == (operation.operation_id, "VERDICT_PASSED")
    assert told["sequences"] == [event.sequence for event in events]
    assert any(event.HasField("attempted") for event in events)


def test_over_mutual_tls_it_tests_verifies_and_is_refused_by_type(project, tmp_path):
    site = Site(tmp_path)
    try:
        checkout = make_repo(site.place("alice", "project"), {"a.test.js": PASSING})
        tree = git(checkout, "rev-parse", "HEAD^{tree}")
        told = use(project, "gate", checkout, tree, site.address, site.certs("alice"))
        shared = use(project, "share", site.daemon.home.address.read_text())
        assert shared == {"weight": 3, "callers": ["alice"]}
    finally:
        site.daemon.stop()
    assert told == {"caller": "alice", "verified": True, "test": "passes"}


def test_each_fixture_breaks_exactly_its_rules(project, tmp_path):
    built = fixtures.build(tmp_path)
    write(tmp_path, {"fixtures.json": json.dumps(built)})
    assert use(project, "fixtures", tmp_path / "fixtures.json") == len(built["cases"])


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_the_example_runtime_records_each_pinned_world_once(
    project, new_daemon, repo, tmp_path, language
):
    daemon, checkout = new_daemon(), repo({"a.test.js": sleeping(1000)})
    database, env = tmp_path / "runtime.sqlite", daemon.env | {"PATH": PATH}
    python = [sys.executable, EXAMPLE / "runtime.py"]
    command = python if language == "python" else [NODES[24], project / "runtime.ts"]
    command += [database, checkout]

    def verdict(task):
        return subprocess.check_output([*command, task], env=env, text=True).split()[1:]

    with subprocess.Popen([*command, "first"], env=env) as killed:
        operation_id = prepared(daemon, "").operation_id
        killed.kill()
    with closing(sqlite3.connect(database)) as connection, connection:
        # This is a task that was stored and never sent, as a kill can leave it.
        (stored,) = connection.execute("SELECT request FROM tasks").fetchone()
        sent = prepared(daemon, "").request_id
        names = (sent, "x" * len(sent))
        unsent = stored.replace(*(map(str.encode, names) if language == "python" else names))
        connection.execute("INSERT INTO tasks VALUES ('unsent', ?)", [unsent])
    write(checkout, {"a.test.js": "process.exit(1)"})

    assert verdict("first") == [operation_id, "VERDICT_PASSED"]
    assert [verdict(task)[1] for task in ("edited", "unsent")] == [
        "VERDICT_FAILED",
        "VERDICT_PASSED",
    ]
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT count(*) FROM results").fetchone() == (3,)
    assert len(daemon.call("ListOperations").operations) == 3
