"""Callers in other mount namespaces, each with a checkout of its own at one path."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import CLOCHE, FAILING, NODES, PASSING


@pytest.fixture
def app(repo):
    """Where the daemon sees a checkout that passes."""
    return repo({"a.test.js": PASSING})


def in_container(daemon, source, target, directory, *command):
    script = 'mount --bind "$1" "$2" && cd "$3" && shift 3 && exec "$@"'
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    words = [*unshare, "sh", "-c", script, "sh", source, target, directory, *command]
    return subprocess.run(words, env=daemon.env, capture_output=True, text=True)


def test_each_container_gets_the_verdict_of_its_own_checkout(daemon, repo, app, node):
    assert daemon.cli("test", cwd=app).returncode == 0
    broken = repo({"a.test.js": FAILING})
    done = in_container(daemon, broken, app, app, CLOCHE, "test", "--json", "--node", node)
    assert json.loads(done.stdout)["verdict"] == "VERDICT_FAILED", done.stderr


def test_a_call_that_would_read_the_daemons_files_is_refused(daemon, repo, app):
    code = """
import cloche, os
client, here = cloche.connect(), {"workspace": os.getcwd(), "request_id": "apart"}
for call in (
    lambda: client.accept_world(workspace=os.getcwd()),
    lambda: client.admit(dispatch=here),
    lambda: client.dispatch(**here, use_accepted_world=True),
):
    try:
        call()
    except cloche.Refusal as refusal:
        print(refusal.reason)
"""
    done = in_container(daemon, repo({}), app, app, sys.executable, "-c", code)
    assert done.stdout.split() == ["OTHER_FILE_VIEW"] * 3, done.stderr


def test_another_node_at_the_same_path_is_refused(daemon, app, node):
    done = in_container(daemon, NODES[22], node, app, CLOCHE, "test", "--node", node)
    assert (done.returncode, "does not have your" in done.stderr) == (2, True), done.stderr
