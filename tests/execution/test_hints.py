import shutil

import pytest

from cloche.execution.hints import hint
from cloche.execution.trace import Trace
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.profile import load_profile
from tests.support import write


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("require('./dist/built.js')", "--include dist"),
        ("require('fs').readFileSync('.env')", "--include .env"),
        ("require('./outside/lib.js')", "outside is a link that leaves the world"),
        ("require('child_process').execSync('git status')", "the program git"),
        ("require('child_process').execFileSync('openssl')", "the program openssl"),
        ("(require('child_process').spawnSync('watchman'), null.x)", ""),
        ("require('./never-existed.js')", ""),
    ],
)
def test_a_failure_says_what_the_run_was_not_given(daemon, repo, body, expected):
    test = f"require('node:test')('needs more', () => {body});"
    project = repo({"a.test.js": test, ".gitignore": "dist/\n"})
    write(project, {"dist/built.js": "", ".env": "", "../outside/lib.js": ""})
    (project / "outside").symlink_to("../outside")
    found = daemon.run(project).failures[0].hint
    assert expected in found if expected else not found


def test_a_failure_that_wanted_the_network_names_the_setting(tmp_path):
    profile = load_profile("default", tmp_path)
    traced = Trace(b"", wanted_network=True)
    assert 'network = "host"' in hint(FileRun(), traced, FrozenDispatch(), profile)


def test_a_hint_follows_the_checkout_up_to_t1_and_no_further(daemon, repo):
    late = "require('node:test')('late', async () => { await sleep(300); require('./dist/x'); });"
    test = f"const sleep = require('timers/promises').setTimeout;{late}"
    project = repo({"a.test.js": test, ".gitignore": "dist/*\n"})
    assert not daemon.run(project).failures[0].hint
    write(project, {"dist/x.js": ""})
    operation_id = daemon.dispatch(project).operation_id
    shutil.rmtree(project / "dist")
    result = list(daemon.call("WatchOperation", operation_id=operation_id))[-1].result
    assert "--include dist" in result.failures[0].hint
    assert not daemon.run(project).failures[0].hint
