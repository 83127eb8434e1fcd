"""The sandbox is an ordinary host: its programs, their data, and localhost."""

import json

import pytest

from cloche.v1.result_pb2 import VERDICT_PASSED

GIT = "git -c user.name=a -c user.email=a@example.invalid"
# Each command, and all that it prints.
USUAL = {
    "echo b a | tr ' ' '\\n' | sort | head -n 1 | sed s/a/c/ | awk 1": "c",
    "/bin/echo a | /usr/bin/cat | /bin/grep a": "a",
    "bash -c '[[ a = a ]] && echo $0'": "bash",
    "echo a > f && tar -czf f.tgz f && gunzip -c f.tgz | tar -t": "f",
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
