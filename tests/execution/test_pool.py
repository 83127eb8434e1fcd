import psutil

from cloche.runners.launching import launch
from cloche.v1.dispatch_pb2 import RUNNER_NODE, Group
from tests.support import PASSING, wait_until

LEAVES_TRACES = """
const fs = require('node:fs');
require('node:test')('finds nothing, and leaves something', () => {
  for (const place of ['.', '/tmp', '/dev/shm', process.env.HOME]) {
    fs.writeFileSync(`${place}/left`, '', { flag: 'wx' });
  }
  if (globalThis.left) throw new Error('this process has run a test before');
  globalThis.left = true;
});
"""


def waiting_nodes(daemon):
    children = psutil.Process(daemon.process.pid).children(recursive=True)
    return [child for child in children if name_of(child).endswith("/node")]


def name_of(process):
    try:
        return "".join(process.cmdline()[:1])
    except psutil.Error:
        return ""


def test_a_warm_sandbox_serves_one_run_and_keeps_nothing_of_another(new_daemon, repo):
    daemon = new_daemon("slots = 1")
    project = repo({"a.test.js": LEAVES_TRACES})
    assert daemon.run(project).counts.passed == 1
    for _ in range(3):
        (warm,) = wait_until(lambda: waiting_nodes(daemon))
        assert daemon.run(project, fresh=True).counts.passed == 1
        wait_until(lambda warm=warm: not warm.is_running())


def test_a_warm_sandbox_that_died_is_passed_over(new_daemon, repo):
    daemon = new_daemon("slots = 1")
    project = repo({"a.test.js": PASSING})
    daemon.run(project)
    (warm,) = wait_until(lambda: waiting_nodes(daemon))
    # Its launcher hears of the death only once the outermost bubblewrap has ended too.
    *_, outermost = (each for each in warm.parents() if "--args" in each.cmdline())
    warm.kill()
    wait_until(lambda: not outermost.is_running())
    assert daemon.run(project, fresh=True).counts.passed == 1


def test_only_options_that_read_the_world_keep_node_from_booting_ahead():
    def directory(**fields):
        return launch("/root", Group(runner=RUNNER_NODE, directory="a", **fields), [])[0].directory

    assert directory(node_arguments=["--test-timeout=30000", "--expose-gc"]) is None
    assert directory(variables={"NODE_OPTIONS": "--no-warnings", "npm_command": "test"}) is None
    assert directory(node_arguments=["--expose-gc", "--import", "tsx"]) == "a"
    assert directory(variables={"NODE_OPTIONS": "--env-file=.env"}) == "a"
