"""How a script's steps, checks and whole commands read, in each form of output."""

import json
import re
from xml.etree import ElementTree

import pytest

import cloche
from tests.cli.terminal import start
from tests.client.programs import program
from tests.mcp.test_server import call, converse
from tests.support import FAILING, PASSING, write

COMPILER = """
for (let n = 1; n <= 200; n++) console.log(`src/a.ts(${n},1): error TS2322: Type mismatch.`);
console.log('Found 200 errors.');
process.exitCode = 2;
"""


def package(**scripts):
    return {"package.json": json.dumps({"scripts": scripts}), ".gitignore": "node_modules\ndist"}


@pytest.fixture
def linted(repo):
    """Its linter fails, and so does the script that is not `test`."""
    files = package(test="eslint . && node --test a.test.js", slow="node --test b.test.js")
    checkout = repo(files | {"a.test.js": PASSING, "b.test.js": FAILING})
    linter = "#!/usr/bin/env node\nconsole.log('no-unused-vars');\nprocess.exitCode = 1;\n"
    program(checkout / "node_modules/eslint/bin/eslint.js", linter)
    write(checkout, {"node_modules/eslint/package.json": '{"bin": "bin/eslint.js"}'})
    (checkout / "node_modules/.bin").mkdir()
    (checkout / "node_modules/.bin/eslint").symlink_to("../eslint/bin/eslint.js")
    return checkout


@pytest.fixture
def unbuildable(repo):
    files = package(pretest="node compile.js", test="node --test")
    return repo(files | {"compile.js": COMPILER, "a.test.js": PASSING})


def verify(daemon, tmp_path, operation_id):
    receipt = daemon.cli("receipt", operation_id).stdout
    write(tmp_path, {"receipt": receipt, "key": daemon.cli("key").stdout})
    return daemon.cli("verify", "--receipt", tmp_path / "receipt", "--key", tmp_path / "key")


def test_a_check_that_was_left_out_is_named_everywhere(daemon, linted, tmp_path):
    report = tmp_path / "report.xml"
    done = daemon.cli("test", "--request-id", "linted", "--junit", report, cwd=linted)
    assert re.match(r"PASSED .* \| whole suite \| not run: eslint \. \| world", done.stdout)
    shown = json.loads(daemon.cli("show", "linted", "--json").stdout)
    assert (shown["whole_suite"], shown["not_run"]) == (True, ["eslint ."])
    properties = [each.attrib["value"] for each in ElementTree.parse(report).iter("property")]
    assert properties == ["true", "eslint ."]
    verified = verify(daemon, tmp_path, "linted")
    assert verified.returncode == 0
    assert 'Proved     1 file one by one\nNot run    "eslint ."\n' in verified.stdout

    checked = daemon.cli("test", "--checks", cwd=linted)
    assert (checked.returncode, "| no-unused-vars" in checked.stdout) == (1, True)
    assert "not run" not in checked.stdout


def test_a_selection_is_not_the_whole_suite(daemon, linted, node):
    assert "| not the whole suite |" in daemon.cli("test", "a.test.js", cwd=linted).stdout
    other = json.loads(daemon.cli("test", "--script", "slow", "--json", cwd=linted).stdout)
    assert (other["counts"]["failed"], other["whole_suite"]) == (1, False)
    with cloche.connect(home=daemon.home.root, start=False) as client:
        assert client.test(linted, node=node, script="slow").counts.failed == 1
    for name in ("", "nonesuch"):
        assert daemon.cli("test", "--script", name, cwd=linted).returncode == 2


def test_a_receipt_names_what_was_proved_by_exit_code(daemon, repo, tmp_path):
    checkout = repo(package(test="node own.js") | {"own.js": "require('assert').ok(1);"})
    assert daemon.cli("test", "--request-id", "own", cwd=checkout).returncode == 0
    assert '0 files one by one; by exit code, "npm test"' in verify(daemon, tmp_path, "own").stdout


def test_a_failed_build_shows_its_first_and_last_words(daemon, unbuildable, tmp_path):
    path = tmp_path / "report.xml"
    process = start(daemon, unbuildable, "--junit", path, env={"GITHUB_ACTIONS": "true"})
    *report, annotation = process.communicate()[0].splitlines()
    (error,) = ElementTree.parse(path).iter("error")
    for text in ("\n".join(report), annotation, error.text):
        assert re.search(r"compile\.js.*src/a\.ts\(1,1\).*Found 200 errors", text, re.DOTALL)
    assert report[0] == "FAIL `node compile.js` exited with code 2."
    assert report[-1].startswith("FAILED 0 passed |")


def test_the_plan_says_what_would_be_reused_and_runs_nothing(daemon, repo):
    checkout = repo({"plan.test.js": PASSING, "b.test.js": PASSING} | package(test="node --test"))
    first = daemon.run(checkout, fresh=True)
    write(checkout, {"b.test.js": f"{PASSING}// edited for the plan"})
    events = len(daemon.events())
    shown = daemon.cli("plan", cwd=checkout).stdout
    assert f"  reuse  plan.test.js  passed in {first.operation_id}\n" in shown
    assert re.search(r"^  run    b\.test\.js  \S", shown, re.MULTILINE)
    assert "PLAN 2 files, 1 to reuse | whole suite" in shown
    (file,) = json.loads(daemon.cli("plan", "--json", "plan.*", "--fresh", cwd=checkout).stdout)[
        "files"
    ]
    assert (file["path"], file["reused_from"]) == ("plan.test.js", "")
    assert len(daemon.events()) == events


def test_the_plan_stops_at_a_step_that_has_to_run(daemon, repo):
    build = {"make.js": "require('fs').mkdirSync('dist');", "a.test.js": PASSING}
    checkout = repo(build | package(test="node make.js && node --test"))
    assert (
        "  run    node make.js\nPLAN the files are known" in daemon.cli("plan", cwd=checkout).stdout
    )
    assert daemon.cli("test", cwd=checkout).returncode == 0
    assert "  reuse  node make.js\n" in daemon.cli("plan", cwd=checkout).stdout


def test_an_agent_learns_the_same(daemon, linted, unbuildable):
    async def with_checks(client):
        whole = await call(client, "run_tests")
        assert (whole["whole_suite"], whole["not_run"]) == (True, ["eslint ."])
        plan = await call(client, "plan_tests")
        assert (plan["files"], plan["files_to_reuse"], plan["not_run"]) == (1, 1, ["eslint ."])
        other = await call(client, "run_tests", script="slow")
        assert (other["verdict"], other["whole_suite"]) == ("FAILED", False)
        checked = await call(client, "run_tests", checks=True)
        assert "no-unused-vars" in checked["failures"][0]["output"]

    async def with_a_build(client):
        (failure,) = (await call(client, "run_tests"))["failures"]
        assert re.search(r"src/a\.ts\(1,1\).*Found 200 errors", failure["output"], re.DOTALL)

    converse(daemon, linted, with_checks)
    converse(daemon, unbuildable, with_a_build)
