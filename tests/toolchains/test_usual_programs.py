"""The sandbox is an ordinary host: its programs, their data, and localhost."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from cloche.v1.result_pb2 import VERDICT_PASSED
from cloche_sandbox.profile import BUILT_IN, Profile, load_profile, planning_profile
from tests.admission.test_refusals import change_a_stored_byte
from tests.support import PASSING

GIT = "git -c user.name=a -c user.email=a@example.invalid"
# Each command, and all that it prints.
USUAL = {
    "echo b a | tr ' ' '\\n' | sort | head -n 1 | sed s/a/c/ | awk 1": "c",
    "/bin/echo a | /usr/bin/cat | /bin/grep a": "a",
    "bash -c '[[ a = a ]] && echo $0'": "bash",
    "echo a > f && tar -czf f.tgz f && gunzip -c f.tgz | tar -t": "f",
    "mkdir d && tar -cf d.tar d && rm -r d && tar -xf d.tar && ls -d d": "d",
    "printf 'a:\\n\\t@echo made' > Makefile && make": "made",
    "basename $(which node)": "node",
    "printf é | wc -m": "1",
    "TZ=Asia/Tokyo date -d @0 +%H": "09",
    f"git init -qb main r && {GIT} -C r commit -qm x --allow-empty && git clone -q file://$PWD/r s"
    " && git -C s submodule status && ls s/.git/info": "exclude",
    "npm init -y > f && npm pkg set scripts.a=env && npm run -s a | grep -c ^npm_execpath": "1",
    "npx -c 'echo ran'": "ran",
}


def printing(expected):
    """A test file that runs each command in a directory of its own."""
    return f"""
        const {{ execSync }} = require('node:child_process');
        for (const [command, printed] of Object.entries({json.dumps(expected)}))
          require('node:test')(command, () => {{
            const cwd = require('node:fs').mkdtempSync(process.env.TMPDIR + '/');
            const said = execSync(`(${{command}}) 2>&1; :`, {{ cwd, encoding: 'utf8' }});
            require('node:assert').equal(said.trim(), printed);
          }});
    """


def holds(daemon, repo, expected, **fields):
    result = daemon.run(repo({"a.test.js": printing(expected)}), **fields)
    assert not result.failures, "\n".join(each.message for each in result.failures)
    assert (result.verdict, result.counts.passed) == (VERDICT_PASSED, len(expected))


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_the_usual_programs_work_with_their_helpers_and_data(daemon, repo, profile):
    holds(daemon, repo, USUAL, profile=profile)


def test_a_process_is_named_as_its_program_was(daemon, repo):
    named = {
        "basename $(readlink /proc/$$/exe)": "sh",
        "bash -c 'basename $(readlink /proc/$$/exe); :'": "bash",
        """awk 'BEGIN { system("basename $(readlink /proc/$PPID/exe); :") }'""": "awk",
        "/usr/bin/node -p process.execPath": "/opt/node/bin/node",
    }
    holds(daemon, repo, named)


def test_localhost_has_both_addresses_with_ipv4_first(daemon, repo):
    lookup = "dns.lookup('localhost', { all: true }, (_, all) => all.map(a => log(a.address)))"
    holds(daemon, repo, {f'node -e "const {{ log }} = console; {lookup}"': "127.0.0.1\n::1"})


def test_each_node_has_its_own_npm(daemon, repo, nodes):
    for node in nodes.values():
        manifest = Path(node).parent.parent / "lib/node_modules/npm/package.json"
        version = json.loads(manifest.read_text())["version"]
        holds(daemon, repo, {"npm --version": version}, node=node)


def test_strict_has_none_of_them(daemon, repo):
    found = "['/usr/bin', '/bin', '/opt/node/bin'].map((d) => require('fs').readdirSync(d)).join()"
    test = f"require('node:test')('a', () => require('assert').equal({found}, 'env,sh,node'));"
    assert daemon.run(repo({"a.test.js": test}), profile="strict").verdict == VERDICT_PASSED


def test_landlock_opens_no_other_program_of_the_host(daemon, repo):
    assert os.access("/usr/bin/perl", os.X_OK)
    closed = {
        "/usr/bin/perl -e 1 2> f; echo $?": "126",
        "cat /usr/bin/perl 2> f | wc -c": "0",
        "ls /usr/bin 2> f | wc -l": "0",
        "ls $TMPDIR/../.. 2> f | wc -l": "0",
        "cat /proc/1/cmdline 2> f | wc -c": "0",
    }
    holds(daemon, repo, closed, profile="landlock")


def test_a_changed_byte_that_a_run_read_is_never_a_verdict(new_daemon, repo):
    daemon = new_daemon()
    reading = {
        "/usr/bin/sort": "echo a | sort",
        "/usr/bin/bash": "./script",
        "/usr/share/zoneinfo/Asia/Tokyo": "TZ=Japan date",
        "/usr/share/zoneinfo/Asia/Dubai": "ln -s /usr/share/zoneinfo z && cat z/Asia/Dubai",
    }
    for original, command in reading.items():
        test = f"try {{ require('child_process').execSync('{command}') }} catch {{}} {PASSING}"
        project = repo({"a.test.js": test, "script": "#!/bin/bash\n", "b.test.js": PASSING})
        (project / "script").chmod(0o755)
        assert daemon.run(project).verdict == VERDICT_PASSED
        change_a_stored_byte(daemon, original)
        # A dispatch does not look at these files, so a run that reads none is not held up.
        assert daemon.run(project, files=["b.test.js"], fresh=True).verdict == VERDICT_PASSED
        assert daemon.run(project, fresh=True).error.reason == "FILE_DAMAGED", original
        assert daemon.run(project, fresh=True).verdict == VERDICT_PASSED


def test_planning_has_the_defaults_programs_and_nothing_of_the_host(tmp_path):
    assert planning_profile(BUILT_IN["default"]) == BUILT_IN["default"]
    assert planning_profile(BUILT_IN["landlock"]) == BUILT_IN["landlock"]
    opened = 'extends = "strict"\nnetwork = "host"\nread_only = ["/srv"]\nprograms = ["/bin/ls"]'
    (tmp_path / "opened.toml").write_text(opened)
    planning = planning_profile(load_profile("opened", tmp_path))
    assert planning == replace(BUILT_IN["default"], name="opened", programs=planning.programs)
    assert {*planning.programs} == {"/bin/ls", *BUILT_IN["default"].programs}


def test_a_profile_that_was_frozen_without_them_stays_without():
    settings = BUILT_IN["default"].settings()
    del settings["usual_programs"]
    assert not Profile.from_settings("default", settings).usual_programs
