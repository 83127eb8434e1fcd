import pytest

from cloche.execution.hints import hints
from cloche.execution.trace import Trace
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche_sandbox.profile import load_profile
from tests.support import write


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("require('./dist/built.js')", "--include dist"),
        ("require('fs').readFileSync('.env')", "--include .env"),
        ("require('./outside/lib.js')", "outside is a link that leaves the world"),
        ("require('child_process').execSync('git status')", "the program git"),
        ("require('child_process').execFileSync('openssl')", "the program openssl"),
        ("require('./never-existed.js')", ""),
    ],
)
def test_a_failure_says_what_the_run_was_not_given(daemon, repo, body, hint):
    test = f"require('node:test')('needs more', () => {body});"
    project = repo({"a.test.js": test, ".gitignore": "dist/\n"})
    write(project, {"dist/built.js": "", ".env": "", "../outside/lib.js": ""})
    (project / "outside").symlink_to("../outside")
    found = daemon.run(project).failures[0].hint
    assert hint in found if hint else not found


def test_a_failure_that_wanted_the_network_names_the_setting(tmp_path):
    profile = load_profile("default", tmp_path)
    (hint,) = hints(FrozenDispatch(), profile, Trace(b"", wanted_network=True), 0)
    assert 'network = "host"' in hint
