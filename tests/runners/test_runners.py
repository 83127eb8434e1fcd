"""Each runner, as the project's own installed version, under the positive-proof rule."""

import json
import subprocess

import pytest

from cloche.runners import launching
from cloche.runners.report import read_report
from cloche.v1 import dispatch_pb2
from cloche.v1 import result_pb2 as pb
from cloche_sandbox.job import ROOT, WORLD
from tests import projects
from tests.runners.results import FAILED, NO_TESTS, PASSED, failures, short, told, verdicts
from tests.support import NODES, PASSING, make_repo, write

ASSERT = "const assert = require('node:assert');\n"
# For each runner: its test script, a file's first line, a check that fails, and its last hook.
RUNNERS = {
    "mocha": ("mocha", ASSERT, "assert.strictEqual(1, 2)", "after"),
    "jest": ("jest", "'use strict';\n", "expect(1).toBe(2)", "afterAll"),
    "vitest": (
        "vitest --globals",
        "import { it } from 'vitest';\n",
        "expect(1).toBe(2)",
        "afterAll",
    ),
}


def files_of(head, check, after):
    good, bad = "it('passes', () => {});\n", f"it('fails', () => {check});\n"
    bodies = {
        "pass": good + "it.skip('skipped', () => {});",
        "fail": f"describe('suite', () => {{\n{bad}}});",
        "exit": good + "it('leaves', () => process.exit(0));",
        "kill": "it('dies', () => { process.kill(process.pid, 'SIGKILL'); });",
        "only": "it.only('focused', () => {});\n" + bad,
        "only-pass": "describe.only('focused', () => { it.only('one', () => {}); });\n" + good,
        "crash": "throw new Error('crashed on import');",
        "hook": f"{good}{after}(() => {{ throw new Error('the hook broke'); }});",
        "[pa]ss": bad,
    }
    return {f"test/{name}.test.js": head + body for name, body in bodies.items()} | {
        "test/empty.test.js": ""
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Makes a package inside one checkout that has every runner installed."""
    root = make_repo(tmp_path_factory.mktemp("runners"), {".gitignore": "node_modules\n"})
    projects.install(root, "runners")
    packages = []

    def create(script, files):
        packages.append(root / f"package{len(packages)}")
        write(packages[-1], {"package.json": json.dumps({"scripts": {"test": script}})} | files)
        return packages[-1]

    return create


def run_unsandboxed(world, boot, message):
    """The report of a boot that runs as a plain process."""

    def placed(text):
        text = text.replace(f"{ROOT}/opt/cloche", str(launching.SCRIPTS)).replace(WORLD, str(world))
        return text.replace(f"{ROOT}/opt/node/bin/node", NODES[24]).replace(ROOT, "")

    command = ["/bin/sh", "-c", 'exec "$@" 3>&1 4<&0 >&2', "sh", *map(placed, boot.argv)]
    env = {name: placed(value) for name, value in boot.env}
    return subprocess.run(command, env=env, input=message, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("runner", RUNNERS)
def test_each_file_gets_its_own_verdict(daemon, project, runner):
    script, head, check, after = RUNNERS[runner]
    result = daemon.run(project(script, files_of(head, check, after)), jobs=1)
    failing = dict.fromkeys(["fail", "exit", "kill", "only", "crash", "hook", "[pa]ss"], FAILED)
    # Only mocha accepts a file without tests.
    empty = NO_TESTS if runner == "mocha" else FAILED
    assert verdicts(result) == failing | {"pass": PASSED, "only-pass": PASSED, "empty": empty}
    assert result.counts.skipped == 1
    assert "process.exit" in told(result, "exit")
    assert "crashed on import" in told(result, "crash")
    assert "the hook broke" in told(result, "hook")
    assert failures(result)["only"].test == "fails"
    failure = failures(result)["fail"]
    assert (failure.test, failure.line) == ("suite > fails", 3)
    assert (failure.expected, failure.actual) == ("2", "1")
    assert check in failure.source


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_file_that_hangs_does_not_cost_its_batch_their_run(project, runner):
    # It blocks its thread as an endless loop would, and leaves the core to other tests.
    block = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100_000);"
    hangs = f"it('hangs', () => {{ {block} }});"
    files = {"a.test.js": hangs, "b.test.js": "it('passes', () => {});"}
    world = project(runner, files)
    group = dispatch_pb2.Group(runner=f"RUNNER_{runner.upper()}")
    group.runner_arguments.extend(RUNNERS[runner][0].split()[1:])
    batch = [dispatch_pb2.TestFile(path=path) for path in files]
    events = run_unsandboxed(world, *launching.launch("", group, batch, file_timeout_ms=10_000))
    report = read_report(events, list(files), batched=True)
    hanging, passing = report.files
    assert (hanging.expired_ms, hanging.duration_ms) == (10_000, None)
    assert [test.status for test in passing.tests] == [pb.TEST_STATUS_PASSED]
    assert report.end_code == 0


def test_a_batch_on_windows_uses_no_pipe(project):
    files = {"test/a.js": "it('dies', () => process.kill(process.pid, 9));"}
    check = "if (require('fs').fstatSync(3).isFile()) global.GOOD = true;"
    files["test/b.js"] = check + "it('reports to a file', () => GOOD);"
    # Only the process that supervises has the pipe of this test as its descriptor 3.
    pretend = "Object.defineProperty(process, 'platform', { value: 'win32' });"
    world = project(
        "mocha", files | {"win.cjs": f"if (require('fs').fstatSync(3).isFIFO()) {pretend}"}
    )
    group = dispatch_pb2.Group(runner="RUNNER_MOCHA", node_arguments=["-r", str(world / "win.cjs")])
    batch = [dispatch_pb2.TestFile(path=path) for path in files]
    events = run_unsandboxed(world, *launching.launch("", group, batch))
    report = read_report(events, list(files), batched=True)
    dying, passing = report.files
    assert (dying.died, report.end_code) == (137, 0)
    assert [test.status for test in passing.tests] == [pb.TEST_STATUS_PASSED]


def test_each_file_of_a_batch_keeps_its_own_output(daemon, project):
    test = (
        TAPE + "test('t', (t) => {{ console.log('from {}'.repeat(20_000)); t.fail(); t.end(); }});"
    )
    result = daemon.run(project("tape test/*.js", {f"test/{n}.js": test.format(n) for n in "ab"}))
    for name, other in ("ab", "ba"):
        output = failures(result)[name].output
        assert f"from {name}" in output
        assert f"from {other}" not in output
        assert "cloche:" not in output


def test_a_diagnostic_is_kept(daemon, repo):
    test = "require('node:test')('t', (t) => { t.diagnostic('seed 42'); throw 1; });"
    workspace = repo({"a.test.js": test})
    for node in NODES.values():
        assert daemon.run(workspace, node=node).failures[0].output.endswith(" seed 42\n")


def test_an_error_that_vitest_catches_outside_a_test_fails_its_file(daemon, project):
    late = "it('passes', () => { Promise.reject(new Error('never handled')); });"
    files = {"late.test.js": late, "good.test.ts": "it('passes', (): void => {});"}
    result = daemon.run(project("vitest --globals", files), jobs=1)
    assert verdicts(result) == {"late": FAILED, "good": PASSED}
    assert "never handled" in told(result, "late")


@pytest.mark.parametrize(
    ("script", "config"),
    [
        ("jest", {"jest.config.js": "module.exports = { globalTeardown: './down.cjs' };"}),
        (
            "vitest --globals",
            {"vitest.config.mjs": "export default { test: { globalSetup: './down.cjs' } };"},
        ),
    ],
)
def test_a_failure_outside_every_file_fails_the_batch(daemon, project, script, config):
    files = {"a.test.js": "it('passes', () => {});"}
    files["down.cjs"] = "module.exports = () => { throw new Error('global step broke'); };"
    result = daemon.run(project(script, files | config))
    assert result.verdict == FAILED
    assert "global step broke" in told(result, "a")


def test_a_named_file_that_the_runner_does_not_take_never_passes(daemon, project):
    workspace = project("vitest", {"helper.js": "", "a.test.js": ""})
    result = daemon.run(workspace, files=["helper.js"])
    assert result.verdict == FAILED
    assert "does not count it as a test file" in told(result, "helper")


def test_mocha_reads_its_own_configuration_and_restarts_with_node_flags(daemon, project):
    config = {"spec": "checks/*.js", "node-option": ["expose-gc"], "ui": "tdd", "exit": True}
    files = {
        ".mocharc.json": json.dumps(config),
        "checks/_setup.js": "global.answer = 42;",
        "checks/good.js": "test('set up', () => { gc(answer); setTimeout(() => {}, 100_000); });",
        "checks/exit.js": "test('leaves', () => process.exit(0));",
    }
    result = daemon.run(project("mocha", files))
    expected = {"_setup": NO_TESTS, "good": PASSED, "exit": FAILED}
    assert verdicts(result) == expected


GOOD = "describe('good', () => { it('passes', () => {}); });"
BREAK = "() => { throw new Error('broke'); }"


@pytest.mark.parametrize("script", ["mocha --bail", "mocha --expose-gc"])
def test_mocha_files_share_hooks_and_outlive_each_other(daemon, project, script):
    files = {
        "a": "before(() => { global.answer = 42; });" + GOOD,
        "before": f"before({BREAK});" + GOOD,
        "fail": f"describe('bad', () => {{ it('fails', {BREAK}); }});",
        "leave": "describe('bad', () => { it('leaves', () => process.exit(0)); });",
        "last": f"after({BREAK});",
        "z": "it('first', () => answer); describe('good', () => { it('sees', () => answer); });",
    }
    workspace = project(script, {f"test/{name}.js": body for name, body in files.items()})
    result = daemon.run(workspace)
    assert verdicts(result) == dict.fromkeys(files, FAILED) | {"a": PASSED, "z": PASSED}
    assert (result.counts.passed, result.counts.failed) == (3, 1)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (f"process.on('exit', {BREAK});", FAILED),
        (f"after(() => {{ setTimeout({BREAK}, 200); }});", FAILED),
        ("setTimeout(() => {}, 60_000);", pb.VERDICT_TIMED_OUT),
    ],
)
def test_a_fault_that_no_mocha_file_owns_passes_none(daemon, project, body, verdict):
    workspace = project("mocha", {"test/a.js": body + GOOD, "test/b.js": GOOD})
    limit = {"file_timeout_ms": 5000} if verdict == pb.VERDICT_TIMED_OUT else {}
    assert verdicts(daemon.run(workspace, **limit)) == {"a": verdict, "b": verdict}


def test_a_pass_alone_is_not_reused_among_files_that_share_its_process(daemon, project):
    files = {"test/a.js": "global.upset = true;" + GOOD}
    files["test/b.js"] = ASSERT + "it('is alone', () => assert(!global.upset));"
    workspace = project("mocha", files)
    assert daemon.run(workspace, files=["test/b.js"]).verdict == PASSED
    for _ in range(2):
        assert verdicts(daemon.run(workspace)) == {"a": PASSED, "b": FAILED}


def test_a_broken_configuration_fails_with_its_error(daemon, project):
    workspace = project("jest", {"jest.config.js": "throw new Error('bad configuration');"})
    done = daemon.cli("test", cwd=workspace)
    assert done.returncode == 1
    assert "bad configuration" in done.stdout
    chosen = daemon.cli("test", "--runner", "jest", cwd=workspace)
    assert (chosen.returncode, "bad configuration" in chosen.stderr) == (2, True)


TAPE = "const test = require('tape');\n"
TAPE_FILES = {
    "test/pass.js": TAPE + "test('two', (t) => { t.ok(1); t.ok(1); t.skip('no'); t.end(); });",
    "test/fail.js": TAPE + "test('outer', (t) => {\n  t.equal(1, 2, 'same');\n  t.end();\n});",
    "test/exit.js": TAPE + "test('leaves', (t) => { t.ok(1); t.end(); process.exit(0); });",
    "test/only.js": TAPE + "test.only('one', (t) => t.end());\ntest('two', (t) => t.end('red'));",
    "test/crash.js": TAPE + "throw new Error('crashed on import');",
    "test/hook.js": TAPE
    + "test('one', (t) => { t.teardown(() => { throw 'broke'; }); t.end(); });",
    "test/unended.js": TAPE + "test('never ends', (t) => t.ok(1));",
    "test/await.mjs": "import test from 'tape';\ntest('one', async (t) => t.ok(1));\n"
    "await new Promise(() => {});",
    "test/empty.js": "",
}


def test_tape_counts_assertions(daemon, project):
    result = daemon.run(project("tape 'test/*.{js,mjs}'", TAPE_FILES))
    expected = {short(path): FAILED for path in TAPE_FILES} | {"pass": PASSED, "empty": NO_TESTS}
    assert verdicts(result) == expected
    failure = failures(result)["fail"]
    assert (failure.test, failure.line) == ("outer > same", 3)
    assert (failure.expected, failure.actual) == ("2", "1")
    counts = daemon.run(project("tape test/*.js", TAPE_FILES), files=["test/pass.js"]).counts
    assert (counts.passed, counts.skipped) == (2, 1)


def test_tape_is_counted_and_proven_where_it_runs_whole(daemon, project):
    files = {name: TAPE_FILES[name] for name in ("test/pass.js", "test/fail.js")}
    result = daemon.run(project("tape test/*.js | cat", files))
    assert (result.verdict, result.counts.files, result.counts.passed) == (FAILED, 1, 2)
    assert [(each.file[-12:], each.line) for each in result.failures] == [("test/fail.js", 3)]


def test_a_tape_file_under_node_has_no_tests_but_can_fail(daemon, project):
    result = daemon.run(project("node --test", TAPE_FILES), files=["test/pass.js", "test/fail.js"])
    assert verdicts(result) == {"pass": NO_TESTS, "fail": FAILED}


def test_a_script_is_one_test_that_passes_on_exit_code_zero(daemon, repo):
    files = {
        "test/pass.js": ASSERT + "assert.ok(true);",
        "test/exit.js": "process.exit(0);",
        "test/empty.js": "",
        "test/fail.js": ASSERT + "assert.strictEqual(1, 2);",
        "test/code.js": "process.exit(4);",
    }
    result = daemon.run(repo(files), runner=dispatch_pb2.RUNNER_SCRIPT)
    assert (result.counts.passed, result.counts.failed) == (3, 2)
    assert (failures(result)["fail"].line, failures(result)["fail"].expected) == (2, "2")
    assert "process.exit(4)" in told(result, "code")


@pytest.mark.parametrize("major", [20, 22, 24, 26])
def test_typescript_runs_through_tsx_and_failures_are_source_mapped(daemon, project, major):
    source = (
        "import test from 'node:test';\nenum Side {\n  Left,\n}\n"
        "test('passes', () => {});\ntest('fails', () => {\n  throw new Error(Side[0]);\n});\n"
    )
    files = {"src/a.test.ts": source, "src/b.test.mts": source}
    result = daemon.run(project("node --import tsx --test src/*ts", files), node=NODES[major])
    assert (result.counts.passed, result.counts.failed) == (2, 2)
    assert [(each.message, each.line) for each in result.failures] == [("Error: Left", 7)] * 2


def test_an_unchanged_world_is_probed_once(daemon, project):
    # Each probe lists a different file, so two equal answers came from one probe.
    config = "module.exports = { spec: `${Math.floor(Math.random() * 500)}.js` };"
    workspace = project("mocha", {f"{n}.js": "" for n in range(500)} | {".mocharc.js": config})
    assert len({daemon.run(workspace).files[0].path for _ in range(3)}) == 1


def test_a_profile_that_sets_node_options_keeps_the_proof(daemon, repo):
    profile = 'extends = "default"\nenv = { NODE_OPTIONS = "--expose-gc" }\n'
    write(daemon.home.profiles, {"gc.toml": profile})
    test = "require('node:test')('collects', () => gc());"
    files = {"good.test.js": test, "exit.test.js": test + "process.exit(0);"}
    result = daemon.run(repo(files), profile="gc")
    assert verdicts(result) == {"good": PASSED, "exit": FAILED}


def test_a_file_that_a_variable_makes_node_read_as_it_starts_is_an_input(daemon, repo):
    manifest = '{"scripts": {"test": "OPENSSL_CONF=./ssl.cnf node --test"}}'
    root = repo({"package.json": manifest, "a.test.js": PASSING, "ssl.cnf": "a = 1\n"})
    assert verdicts(daemon.run(root)) == {"a": PASSED}
    write(root, {"ssl.cnf": "a = 2\n"})
    assert [file.why for file in daemon.run(root).files] == ["ssl.cnf changed"]


def test_an_exit_code_that_is_set_after_the_exit_listeners_fails_jest(daemon, project):
    late = "process.on('exit', async () => { await 0; process.exitCode = 1; })"
    files = {
        "a.test.js": "it('passes', () => {});",
        "jest.config.js": f"{late}; module.exports = {{}};",
    }
    assert daemon.run(project("jest", files)).verdict == FAILED
