"""Runs that went ahead of an edit: what they give, and what they may hold."""

import json

import psutil
import pytest

from cloche.v1 import result_pb2 as pb
from tests.execution.parked import Editor, series
from tests.support import FAILING, patched, sleeping, wait_until

SOURCE = "exports.value = {};\n"
USES_SOURCE = """const { value } = require('./source.js');
require('node:test')('tells', () => console.log(`said=${value}`));
"""
TYPESCRIPT = {
    "package.json": json.dumps({"jest": {"preset": "ts-jest"}}),
    "tsconfig.json": json.dumps(
        {"compilerOptions": {"isolatedModules": True, "module": "commonjs"}}
    ),
    "source.ts": "export const value: number = 0;\n",
}
TYPED_TEST = "import { value } from './source';\ntest('equals', () => expect(value).toBe(%d));\n"


def start(new_daemon, **limits):
    return new_daemon("slots = 2", start=False).start(patched(parking_s=120, **limits))


def editing(daemon, root, count=1):
    """A checkout whose source has been edited once, which is what makes runs park."""
    tests = {f"{number}.test.js": USES_SOURCE for number in range(count)}
    # With these, the worlds of a few edits are near enough to share one layer.
    notes = {f"notes/{number}.md": "" for number in range(10)}
    editor = Editor(daemon, root, "node", {"source.js": SOURCE.format(0), **tests, **notes})
    editor.run()
    editor.run({"source.js": SOURCE.format(1)})
    editor.rest()
    return editor


def parked(daemon):
    def is_parked(process):
        try:
            # The thread that is held at its call only sleeps.
            states = (psutil.Process(thread.id).status() for thread in process.threads())
            return process.name() != "bwrap" and psutil.STATUS_STOPPED in states
        except psutil.Error:
            return False

    return [*filter(is_parked, psutil.Process(daemon.process.pid).children(recursive=True))]


@pytest.mark.parametrize(
    ("runner", "kinds", "due"),
    [
        ("node", "source source test test set-up set-up child lazy lazy", {1, 3, 5, 8}),
        ("jest", "test test mock", {1}),
        ("vitest", "test test lazy lazy", {1, 3}),
        ("mocha", "source source", {1}),
        ("tape", "test test", {1}),
    ],
)
def test_a_parked_run_gives_what_a_cold_one_gives(new_daemon, tmp_path, runner, kinds, due):
    served = list(series(start(new_daemon), tmp_path / "repo", runner, kinds.split()))
    assert due <= {number for number, each in enumerate(served) if each}


def test_a_transformer_that_warmed_up_on_the_old_text_runs_the_new(new_daemon, tmp_path):
    files = TYPESCRIPT | {"a.test.ts": TYPED_TEST % 1}
    editor = Editor(start(new_daemon), tmp_path / "repo", "jest", files)
    editor.run()
    assert editor.run({"a.test.ts": TYPED_TEST % 0})[0]["verdict"] == pb.VERDICT_PASSED
    editor.rest()
    answer, resumed = editor.run({"a.test.ts": "\n" + TYPED_TEST % 2})
    assert resumed
    assert [(test, line) for _, test, _, line, _ in answer["failures"]] == [("equals", 3)]


def test_parked_runs_are_few_serve_only_a_like_run_and_end_when_idle(new_daemon, tmp_path):
    daemon = start(new_daemon, parked_runs=2, warm_idle_s=20)
    editor = editing(daemon, tmp_path / "repo", count=5)
    wait_until(lambda: len(parked(daemon)) == 2)
    assert editor.events["parked"] == 2
    for number, unlike in enumerate(({"fresh": True}, {"options": {"env": {"A": "1"}}}), 2):
        answer, resumed = editor.run({"source.js": SOURCE.format(number)}, **unlike)
        assert (answer["said"], resumed) == ([f"said={number}"] * 5, False)
    answer, resumed = editor.run({"source.js": SOURCE.format(4)})
    assert (answer["said"], resumed) == (["said=4"] * 5, True)
    editor.rest()
    wait_until(lambda: parked(daemon))
    wait_until(lambda: not parked(daemon))


def test_a_run_that_needs_more_memory_than_there_is_room_for_is_ended(new_daemon, tmp_path):
    daemon = start(new_daemon, parked_bytes=1)
    editor = editing(daemon, tmp_path / "repo")
    assert editor.events["parked"] == 1
    wait_until(lambda: not parked(daemon))
    assert not editor.run({"source.js": SOURCE.format(2)})[1]


def test_a_parked_run_whose_world_was_collected_is_passed_over(new_daemon, tmp_path):
    daemon = start(new_daemon)
    editor = editing(daemon, tmp_path / "repo")
    editor.run({"notes/0.md": "No test reads this."})
    daemon.call("CollectGarbage", store_budget_bytes=0)
    assert editor.run({"source.js": SOURCE.format(2)})[0]["said"] == ["said=2"]


def test_nothing_parks_while_real_work_runs(new_daemon, tmp_path, repo):
    daemon = start(new_daemon)
    other = daemon.dispatch(repo({"a.test.js": sleeping(100_000)})).operation_id
    next(each for each in daemon.call("WatchOperation", operation_id=other) if each.running)
    files = {"source.js": SOURCE.format(0), "a.test.js": USES_SOURCE}
    editor = Editor(daemon, tmp_path / "repo", "node", files)
    editor.run()
    editor.run({"source.js": SOURCE.format(1)})
    editor.run({"b.test.js": sleeping(1000)}, fresh=True)
    assert (editor.events["parking"], editor.events["parked"]) == (1, 0)
    daemon.call("CancelOperation", operation_id=other)
    wait_until(lambda: parked(daemon))


def test_a_parked_run_that_grew_old_while_it_waited_for_a_slot_is_not_used(new_daemon, tmp_path):
    editor = editing(start(new_daemon, parked_age_s=5), tmp_path / "repo")
    fails_late = sleeping(5100) + FAILING
    answer, resumed = editor.run({"source.js": SOURCE.format(2), "a.test.js": fails_late}, jobs=1)
    assert (answer["said"], resumed) == (["said=2"], False)


def test_a_parked_run_is_renewed_before_its_clock_is_old(new_daemon, tmp_path):
    daemon = start(new_daemon, parked_renewal_s=0.5)
    editor = editing(daemon, tmp_path / "repo")
    first = wait_until(lambda: parked(daemon))[0]
    wait_until(lambda: not first.is_running())
    answer, resumed = editor.run({"source.js": SOURCE.format(2)})
    assert (answer["said"], resumed) == (["said=2"], True)


@pytest.mark.parametrize("runner", ["jest", "vitest"])
def test_a_standby_runs_whichever_file_is_edited_next(new_daemon, tmp_path, runner):
    test = "test('tells', () => console.log(`said=%s ${globalThis.given} ${Date.now() > 0}`));"
    configs = {
        "jest": "module.exports = { globals: { given: %d } };",
        "vitest": "module.exports = {define: {'globalThis.given': %d}, test: {globals: true}};",
    }
    config = f"{runner}.config.cjs"
    files = {f"{name}.test.js": test % name for name in "abc"} | {config: configs[runner] % 1}
    files["node_modules/own/index.js"] = "require('fs').appendFileSync('/tmp/loads', 'x');"
    files["node_modules/own/package.json"] = "{}"
    notes = {f"notes/{number}.md": "" for number in range(20)}
    limits = {"worth_sealing": 10**6, "parking_s": 120}
    daemon = new_daemon("slots = 1", start=False).start(patched(**limits))
    editor = Editor(daemon, tmp_path / "repo", runner, files | notes | {"package.json": "{}"})
    editor.run()
    editor.run({"a.test.js": test % "A" + "require('own');"})

    def edited(edit):
        editor.rest()
        editor.run(edit)
        return editor.events["standby_resumed"], editor.result

    # A standby may prepare the packages of the last file, and must run none.
    once = "require('own'); expect(require('fs').readFileSync('/tmp/loads', 'utf8')).toBe('x');"
    served, result = edited({"b.test.js": test % "B" + once + "test('fails', () => missing());"})
    assert (served, result.counts.files_reused, result.counts.passed) == (1, 2, 3)
    assert [(each.file, each.test) for each in result.failures] == [("b.test.js", "fails")]
    # The standby has read the old configuration.
    editor.rest()
    answer, _ = editor.run({config: configs[runner] % 2}, files=["c.test.js"])
    assert (answer["said"], editor.events["standby_resumed"]) == (["said=c 2 true"], 1)


TELLS_OF_ITS_WORKER = """import { createRequire } from 'node:module';
import { uptime } from 'node:os';
const isLoaded = `${Object.keys(createRequire(import.meta.url).cache)}`.includes('/jsdom/');
const seen = [typeof document, isLoaded, process.execArgv, Object.keys(process.env).sort()];
test('tells', () => console.log(`said=${seen}\\nstarted=${-process.uptime() + uptime()}`));
"""


def test_a_standby_has_a_worker_waiting_for_a_file_of_its_environment(new_daemon, tmp_path):
    config = "module.exports = {test: {globals: true, environment: 'jsdom'}};"
    files = {f"{name}.test.js": "test('passes', () => {});" for name in "abc"}
    files |= {f"notes/{number}.md": "" for number in range(20)}
    files |= {"package.json": "{}", "vitest.config.cjs": config}
    daemon = new_daemon("slots = 1", start=False).start(patched(worth_sealing=10**6, parking_s=120))
    editor = Editor(daemon, tmp_path / "repo", "vitest", files)
    editor.run(files=["a.test.js"])
    editor.run({"a.test.js": "test('again', () => {});"}, files=["a.test.js"])

    def was_waiting(file, text):
        editor.rest()
        answer, _ = editor.run({file: text}, files=[file])
        started_s = float(editor.output.partition("started=")[2].split()[0]) - editor.asked_s
        assert answer == editor.run(files=[file], fresh=True)[0]
        return editor.events["standby_resumed"], started_s < 0

    assert was_waiting("b.test.js", TELLS_OF_ITS_WORKER) == (1, True)
    in_node = "// @vitest-environment node\n"
    assert was_waiting("c.test.js", in_node + TELLS_OF_ITS_WORKER) == (2, False)


STARTS_A_THREAD = """import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
test('tells', async () => {
  const code = "require('worker_threads').parentPort.postMessage(process.execArgv)";
  console.log(`said=${await once(new Worker(code, { eval: true }), 'message')}`);
});
"""
TELLS_OF_ITS_PRELOAD = "test('tells', () => console.log(`clock=${globalThis.loadedAt}`));"
WRITES_WHAT_A_PACKAGE_NEEDS = """require('fs').writeFileSync('made.json', '1');
test('tells', () => console.log(`said=${require('own').made}`));
"""


def standing_by(new_daemon, root, runner, files, last="test('again', () => {});"):
    """A checkout whose standby last saw `last`."""
    files = files | {f"{name}.test.js": "test('passes', () => {});" for name in "ab"}
    files |= {f"notes/{number}.md": "" for number in range(20)} | {"package.json": "{}"}
    daemon = new_daemon("slots = 1", start=False).start(patched(worth_sealing=10**6, parking_s=120))
    editor = Editor(daemon, root, runner, files)
    editor.run(files=["a.test.js"])
    editor.run({"a.test.js": last}, files=["a.test.js"])
    editor.rest()
    return editor


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("", STARTS_A_THREAD),
        ("env: {NODE_OPTIONS: '--require ./preload.cjs'}", TELLS_OF_ITS_PRELOAD),
    ],
    ids=["thread", "preload"],
)
def test_the_worker_of_a_standby_is_as_a_cold_one(new_daemon, tmp_path, options, text):
    files = {
        "vitest.config.cjs": f"module.exports = {{test: {{globals: true, {options}}}}};",
        "preload.cjs": "globalThis.loadedAt = Date.now();",
    }
    editor = standing_by(new_daemon, tmp_path / "repo", "vitest", files)
    answer, _ = editor.run({"b.test.js": text}, files=["b.test.js"])
    assert (answer["verdict"], editor.events["standby_resumed"]) == (pb.VERDICT_PASSED, 1), answer
    assert answer == editor.run(files=["b.test.js"], fresh=True)[0]


def test_a_standby_finds_a_module_that_the_test_writes(new_daemon, tmp_path):
    files = {"node_modules/own/index.js": "exports.made = require('../../made.json');"}
    files["node_modules/own/package.json"] = "{}"
    last = "test('again', () => {}); const later = () => require('own');"
    editor = standing_by(new_daemon, tmp_path / "repo", "jest", files, last)
    edit = {"b.test.js": WRITES_WHAT_A_PACKAGE_NEEDS}
    answer, _ = editor.run(edit, files=["b.test.js"])
    assert (answer["said"][:1], editor.events["standby_resumed"]) == (["said=1"], 1), answer
