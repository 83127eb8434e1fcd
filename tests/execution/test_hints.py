import re
import shutil

import pytest

from cloche.execution.hints import hint
from cloche.execution.trace import Trace
from cloche.toolchains.images import Image
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche.v1.result_pb2 import FileRun
from cloche_sandbox.profile import BUILT_IN
from tests.support import write


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("require('./dist/built.js')", "--include dist"),
        ("require('fs').readFileSync('.env')", "--include .env"),
        ("require('./outside/lib.js')", "outside is a link that leaves the world"),
        ("require('child_process').execSync('git status --unknown')", ""),
        ("require('child_process').execSync('sed --unknown')", ""),
        ("require('child_process').execFileSync('./shell', ['-c', 'exit 1'])", ""),
        ("require('child_process').execSync('npm run absent')", ""),
        ("require('dns/promises').lookup('localhost', 6).then(() => null.x)", ""),
        ("(require('child_process').spawnSync('perl'), require('./perl.js'))", ""),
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
    (project / "shell").symlink_to("/usr/bin/bash")
    found = daemon.run(project).failures[0].hint
    assert expected in found if expected else not found


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_a_step_is_told_of_the_one_program_that_it_lacks(daemon, repo, profile):
    manifest = (
        '{"scripts": {"test": "mkdir out && grep -c . package.json && rollup && node --test"}}'
    )
    found = daemon.run(repo({"package.json": manifest}), profile=profile).failures[0].hint
    assert re.findall(r"the program (\w+)", found) == ["rollup"]
    assert "network" not in found


def test_a_failure_that_wanted_the_network_names_the_setting():
    image = Image(BUILT_IN["default"], "", (0, 0), None, None)
    traced = Trace(b"", wanted_network=True)
    assert 'network = "host"' in hint(FileRun(), traced, FrozenDispatch(), image)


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
