"""The daily options do the same under each runner."""

import functools
import json
import re
import subprocess

import pytest

from cloche.cli.report import failure_lines
from cloche.ledger.receipts import UNPROVEN
from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_AT_MOST_ONCE
from tests.options.shops import RUNNERS, SECRET, make_shop, source
from tests.support import free_port, write

# It resumes each pause, and prints the value of `stake` at the one that has it.
DEBUGGER = """
const list = `http://127.0.0.1:${process.argv[1]}/json/list`;
const find = () => fetch(list).then((reply) => reply.json());
let found;
while (!(found = await find().catch(() => {}))) await new Promise((done) => setTimeout(done, 50));
const socket = new WebSocket(found[0].webSocketDebuggerUrl);
let id = 0;
const send = (method, params) => socket.send(JSON.stringify({ id: ++id, method, params }));
socket.onopen = () => {
  send('Debugger.enable');
  send('Runtime.runIfWaitingForDebugger');
};
socket.onmessage = ({ data }) => {
  const { method, params, result } = JSON.parse(data);
  if (result?.result?.type === 'number') process.exit(console.log(`${result.result.value}`));
  if (method !== 'Debugger.paused') return;
  const [{ callFrameId }] = params.callFrames;
  send('Debugger.evaluateOnCallFrame', { callFrameId, expression: 'stake' });
  send('Debugger.resume');
};
"""


pytestmark = pytest.mark.parametrize("runner", RUNNERS)


@pytest.fixture(scope="module")
def shop_of(tmp_path_factory, run):
    @functools.cache
    def make(runner):
        checkout = make_shop(tmp_path_factory.mktemp(runner), runner)
        assert run(checkout, "PASSED", {"passed": 3}, jobs=1).whole_suite
        return checkout

    return make


@pytest.fixture
def shop(runner, shop_of):
    return shop_of(runner)


@pytest.fixture
def add_file(runner, shop):
    def add(body):
        write(shop, {"extra.test.js": source(runner, body)})
        return ["extra.test.js"]

    yield add
    for path in shop.rglob("extra.test.js*"):
        path.unlink()


def paths(result):
    return [file.path for file in result.files]


def test_a_name_runs_only_the_tests_that_have_it(runner, shop, run, receipt):
    result = run(shop, "PASSED", {"passed": 1, "files_reused": 0}, name="cart > adds")
    assert not result.whole_suite
    assert not receipt(result)["dispatch"]["whole_suite"]
    assert receipt(result)["dispatch"]["options"] == {"name": "cart > adds"}
    if runner != "mocha":
        assert (paths(result), result.output.count("three in all")) == (["cart.test.js"], 1)


def test_options_reach_the_runner_of_a_whole_command(shop, run):
    options = {"script": "piped", "name": "counts|adds", "retries": 1, "force_exit": True}
    result = run(shop, "PASSED", {"passed": 2, "flaky": 1, "files": 1}, **options)
    assert paths(result) == ["npm run piped"]


def test_a_source_file_stands_for_the_tests_that_read_it(runner, shop, run):
    result = run(shop, "PASSED", patterns=["add.js"])
    # Mocha's files share a process, and so all that it read.
    assert paths(result) == ["cart.test.js", "stock.test.js"][: 2 if runner == "mocha" else 1]
    assert not result.whole_suite


def test_a_variable_a_retry_an_output_and_then_only_what_failed(runner, shop, run, tmp_path):
    env = {"KEY": SECRET}
    options = {"env": env, "retries": 1, "outputs": ["out"], "output_dir": tmp_path, "jobs": 1}
    result = run(shop, "FAILED", {"passed": 2, "failed": 1, "flaky": 1}, **options)
    assert (tmp_path / "out/stock.txt").read_text() == "6 crates"
    assert [(each.test, "unlucky" in each.message) for each in result.flaky] == [("counts", True)]

    again = run(shop, "FAILED", {"files": 1}, env=env, failed=True)
    assert (paths(again), again.whole_suite) == (["cart.test.js"], False)
    (failure,) = again.failures
    assert "key [$KEY]" in failure.output
    shown = "\n".join(failure_lines(failure))
    project = "[till] " if runner in ("jest", "vitest") else ""
    assert shown.startswith(f"FAIL {project}cart > is cheap\n")
    assert re.findall(r"""^[ |]+([-+]) .*price"?: (\d)""", shown, re.MULTILINE) == [
        ("-", "1"),
        ("+", "2"),
    ]
    assert "node_modules" not in shown


def test_bail_starts_no_file_after_a_failure(shop, run, receipt):
    # Each of the two files would fail.
    options = {"env": {"KEY": "1"}, "repeat": 2, "bail": True, "jobs": 1}
    result = run(shop, "FAILED", {"failed": 1, "files_bailed": 1}, **options)
    assert not result.whole_suite
    assert not receipt(result)["dispatch"]["whole_suite"]


def test_an_argument_reaches_the_runner_and_an_open_handle_is_ended(runner, shop, run, add_file):
    files = add_file("""
        test('leaks', () => { process.getBuiltinModule('timers').setInterval(() => {}, 1000); });
        test('breaks', () => { throw new Error('broken'); });
    """)
    word = {"node": "--test-skip-pattern=breaks", "mocha": "--grep=leaks"}.get(runner, "-t=leaks")
    run(shop, "PASSED", {"passed": 1}, files=files, force_exit=True, runner_arguments=[word])


def test_snapshots_are_written_and_prove_nothing(runner, shop, run, receipt, add_file):
    inline = """
        test('renders', () => {
          expect({total:3, names:['a'].map(name => name)})
            .toMatchInlineSnapshot()
          expect('kept').toMatchSnapshot();
        });
    """
    body = {
        "node": "test('renders', (t) => t.assert.snapshot('kept'));",
        # Mocha leaves snapshots to plugins.
        "mocha": "test('keeps', () => require('fs').writeFileSync(__filename + '.snap', 'kept'));",
    }.get(runner, inline)
    files = add_file(body)
    result = run(shop, "PASSED", files=files, update_snapshots=True)
    assert receipt(result)["result"]["verdict"] == UNPROVEN
    (stored,) = shop.rglob("extra.test.js.snap*")
    assert "kept" in stored.read_text()
    written = (shop / files[0]).read_text()
    assert re.sub(r"(?<=InlineSnapshot\()`.*`", "", written, flags=re.DOTALL) == source(
        runner, body
    )
    run(shop, "PASSED", {"files_reused": 0}, files=files)


def test_a_debugger_stops_in_the_file(shop, client, node, receipt, add_file):
    files = add_file("test('stops', () => { const stake = 42; debugger; return void stake; });")
    port = free_port()
    request = client.request(shop, files, node=node, inspect_port=port)
    operation_id = client.submit(request).operation_id
    command = [node, "--input-type=module", "--eval", DEBUGGER, str(port)]
    try:
        assert json.loads(subprocess.check_output(command, timeout=120)) == 42
    except BaseException:
        client.cancel(request)
        raise
    *_, last = client.watch_operation(operation_id)
    assert last.result.verdict == pb.VERDICT_PASSED, last.result
    assert receipt(last.result)["result"]["verdict"] == UNPROVEN
    frozen = client.get_operation(operation_id=operation_id).dispatch
    assert frozen.effect_class == EFFECT_CLASS_AT_MOST_ONCE
