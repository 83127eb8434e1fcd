"""ava, node-tap and jasmine, split and whole, as the project's own installed versions."""

import pytest

from tests.runners.results import FAILED, NO_TESTS, PASSED, counts, failures, told, verdicts
from tests.support import write

NEEDS = "others"

# Their own time limits are too short for a busy machine.
AVA_SCRIPT, TAP_SCRIPT = "ava --timeout=5m", "tap --timeout=300"
AVA, TAP = "const test = require('ava');\n", "const t = require('tap');\n"
AVA_FILES = {
    "test/mixed.js": AVA + "test.only('focused', (t) => t.pass());\n"
    "test('subtracts', (t) => t.is(1, 2));\ntest.skip('not now', () => {});\ntest.todo('later');\n"
    "test.after.always(() => { throw new Error('the hook broke'); });",
    "test/pass.js": AVA + "test('adds', (t) => t.pass());\ntest.failing('known', (t) => t.fail());",
    "test/exit.js": AVA + "test('leaves', (t) => { t.pass(); process.exit(0); });",
}
TAP_FILES = {
    "test/mixed.js": TAP + "t.test('suite', async (t) => {\n  t.equal(1, 2, 'subtracts');\n"
    "  t.pass('adds');\n});\nt.skip('not now');\nt.todo('later');",
    "test/exit.js": TAP + "t.pass('adds');\nprocess.exit(0);",
}
JASMINE_FILES = {
    "spec/mixed.js": "describe('suite', () => {\n  it('subtracts', () => expect(1).toBe(2));\n"
    "  xit('not now', () => {});\n});",
    "spec/pass.js": "it('adds', () => {});\ndescribe('more', () => { it('adds', () => {}); });",
    "spec/hook.js": "describe('hooked', () => {\n  it('adds', () => {});\n"
    "  afterAll(() => { throw new Error('the hook broke'); });\n});",
}


def test_each_ava_file_gets_its_own_verdict_and_is_reused_alone(daemon, package):
    root = package(AVA_SCRIPT, AVA_FILES)
    result = daemon.run(root)
    assert verdicts(result) == {"mixed": FAILED, "pass": PASSED, "exit": FAILED}
    assert counts(result) == (3, 1, 1, 1)
    failure = failures(result)["mixed"]
    assert (failure.test, failure.line) == ("subtracts", 3)
    assert "- 1\n+ 2" in failure.message
    assert "the hook broke" in told(result, "mixed")
    assert "process.exit" in told(result, "exit")

    (root / "test/exit.js").unlink()
    write(root, {"test/mixed.js": AVA + "test('looks', (t) => t.snapshot(1));"})
    result = daemon.run(root)
    assert (result.counts.files_reused, result.counts.failed) == (1, 1)
    assert "--update-snapshots" in told(result, "mixed")
    updated = daemon.cli("test", "-u", "test/mixed.js", cwd=root)
    assert "Not written" not in updated.stderr
    assert (root / "test/snapshots/mixed.js.md").exists()
    result = daemon.run(root, files=["test/mixed.js"], options={"name": "^lo+ks$"})
    assert (result.verdict, result.counts.passed) == (PASSED, 1)


def test_ava_is_counted_and_filtered_in_a_command_that_runs_whole(daemon, package):
    root = package(f"{AVA_SCRIPT} | cat", AVA_FILES)
    result = daemon.run(root, options={"name": "adds|subtracts|leaves"})
    assert (result.verdict, result.counts.files, counts(result)) == (FAILED, 1, (1, 1, 0, 0))
    assert failures(result)["mixed"].test == "subtracts"
    assert "process.exit" in told(result, "exit")


def test_each_tap_file_gets_its_own_verdict(daemon, package):
    root = package(f"{TAP_SCRIPT} --disable-coverage", TAP_FILES)
    result = daemon.run(root)
    assert verdicts(result) == {"mixed": FAILED, "exit": FAILED}
    assert counts(result) == (2, 1, 1, 1)
    failure = failures(result)["mixed"]
    assert (failure.test, failure.line) == ("suite > subtracts", 3)
    assert "process.exit(0)" in told(result, "exit")
    refused = daemon.cli("test", "--name", "adds", cwd=root)
    assert (refused.returncode, "with no --name" in refused.stderr) == (2, True)


def test_taps_own_check_of_coverage_fails_the_run(daemon, package):
    files = {
        "half.js": "exports.used = () => 1;\nexports.unused = () => {\n  return 2;\n};\n",
        "test/half.js": TAP + "t.equal(require('../half.js').used(), 1);",
    }
    result = daemon.run(package(TAP_SCRIPT, files), options={"coverage": True})
    assert (result.verdict, counts(result)) == (FAILED, (1, 0, 0, 0))
    assert 0 < result.coverage.lines.covered < result.coverage.lines.total == 4


def test_each_jasmine_file_gets_its_own_verdict(daemon, package):
    broken = {
        "spec/exit.js": "it('leaves', () => process.exit(0));",
        "spec/crash.js": "throw new Error('crashed on import');",
        "spec/empty.js": "",
    }
    result = daemon.run(package("jasmine 'spec/*.js'", JASMINE_FILES | broken))
    failing = dict.fromkeys(["mixed", "hook", "exit", "crash"], FAILED)
    assert verdicts(result) == failing | {"pass": PASSED, "empty": NO_TESTS}
    assert counts(result) == (3, 1, 1, 0)
    failure = failures(result)["mixed"]
    assert (failure.test, failure.line) == ("suite > subtracts", 2)
    assert "process.exit" in told(result, "exit")
    assert "the hook broke" in told(result, "hook")
    assert "crashed on import" in told(result, "crash")


@pytest.mark.parametrize("option", ["--no-color", "--parallel=2"])
def test_jasmine_is_counted_and_filtered_in_a_command_that_runs_whole(daemon, package, option):
    root = package(f"jasmine {option} 'spec/*.js' | cat", JASMINE_FILES)
    result = daemon.run(root, options={"name": "suite > sub|more"})
    assert (result.verdict, counts(result)) == (FAILED, (1, 1, 0, 0))
    assert failures(result)["mixed"].test == "suite > subtracts"


def test_a_focused_spec_fails_as_it_does_under_jasmine(daemon, package):
    files = {"spec/a.js": "fit('focused', () => {});\nit('other', () => {});"}
    result = daemon.run(package("jasmine spec/a.js", files))
    assert result.verdict == FAILED
    assert "fit() or fdescribe()" in told(result, "a")
