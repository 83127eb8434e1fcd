"""Run by scripts/wine. Wine has Job objects and no AppContainers, so most of these leave that out.

They show that the calls are well formed, and nothing about confinement on Windows.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from cloche.core.home import Home
from cloche.server import state
from cloche.toolchains.libraries import closure
from cloche_sandbox.canary import is_running
from cloche_sandbox.host import Host
from cloche_sandbox.job import ROOT, WORLD, Boot, Change, Job, Limit, SandboxError
from cloche_sandbox.profile import BUILT_IN
from cloche_sandbox.windows import access, tree

DEFAULT = BUILT_IN["default"]
NODE = "opt/node/bin/node"
JOURNALS = Path(os.environ["LOCALAPPDATA"], "cloche-journals")
LINGER = "setTimeout(() => {}, 60000)"


def leave(mark):
    options = "{detached: true, stdio: 'ignore'}"
    return f"child_process.spawn(process.execPath, ['-e', '{LINGER}', '{mark}'], {options}).unref()"


def leave_out_the_container(patch):
    patch(access, "create_container", lambda name: "S-1-15-2-1-2-3-4-5-6-7")
    patch(tree, "confinement", lambda *_: {})


@pytest.fixture
def job_only(monkeypatch):
    leave_out_the_container(monkeypatch.setattr)


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("root")
    for place, source in closure(os.environ["CLOCHE_TEST_NODE"], NODE, is_node=True).items():
        (directory / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, directory / place)
    scripts = "daemon/cloche/runners/js"
    shutil.copytree(scripts, directory / "opt/cloche", copy_function=shutil.copyfile)
    return str(directory)


def on_host(action):
    async def use():
        host = Host(Path(os.environ["TEMP"], "scratch"))
        try:
            return await action(host)
        finally:
            await host.close()

    return asyncio.run(use())


def run(boot, changes=(), message=b"", timeout_s=60, **limits):
    async def action(host):
        sandbox = await host.start(replace(DEFAULT, limits=replace(DEFAULT.limits, **limits)), boot)
        return await sandbox.run(Job((), changes, message, timeout_s))

    return on_host(action)


def node(root, code, **options):
    return run(Boot(root, (f"{ROOT}/{NODE}", "-e", code), directory=""), **options)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_with_no_appcontainer_nothing_runs(tmp_path):
    with pytest.raises(SandboxError, match="CreateAppContainerProfile"):
        on_host(lambda host: host.prove(DEFAULT, str(tmp_path)))


def test_the_canary_refuses_a_container_that_confines_nothing(job_only, tmp_path):
    with pytest.raises(SandboxError, match="'files', but the canary broke it"):
        on_host(lambda host: host.prove(DEFAULT, str(tmp_path)))


def test_the_canary_tells_what_a_job_holds_from_what_it_does_not(job_only, tmp_path):
    found = on_host(lambda host: host.prove(replace(DEFAULT, require=()), str(tmp_path)))
    assert (found["files"], found["network"]) == ("unavailable", "unavailable")
    assert (found["disk"], found["processes"]) == ("best_effort", "best_effort")
    assert found["tree_kill"] == "enforced"


def test_the_canary_notices_a_job_that_kills_nothing(job_only, monkeypatch, tmp_path):
    ends = []
    end = tree.JobTree.end
    monkeypatch.setattr(tree.JobTree, "end", lambda job: ends.append(job) or 0)
    monkeypatch.setattr("cloche_sandbox.copied.supervisor._DRAIN_S", 0.1)
    monkeypatch.setattr("cloche_sandbox.canary.GUARANTEES", ["tree_kill"])
    try:
        with pytest.raises(SandboxError, match="'tree_kill', but the canary broke it"):
            on_host(lambda host: host.prove(DEFAULT, str(tmp_path)))
    finally:
        for job in ends:
            end(job)


def test_node_gets_its_message_and_gives_its_report(job_only, root):
    code = "fs.writeSync(3, fs.readFileSync(4)); console.error('said'); process.exitCode = 7"
    outcome = node(root, code, message=b"a\r\n\x1a\n")
    assert (outcome.report, outcome.output, outcome.exit_code) == (b"a\r\n\x1a\n", b"said\n", 7)
    assert (outcome.limit, outcome.observations) == (None, None)
    assert not list(JOURNALS.iterdir())
    assert not list(Path("C:/").glob("cloche-*"))


def test_the_entrypoint_runs_a_test_file(job_only, root, tmp_path):
    (tmp_path / "test").write_text("require('node:test')('adds up', () => {})")
    entry = f"{ROOT}/opt/cloche/boot.cjs"
    env = {"NODE_OPTIONS": f'--require="{entry}"', "CLOCHE_RUNNER": "node", "CLOCHE_WORLD": WORLD}
    job = {"directory": "", "files": ["a.test.js"], "arguments": [], "timeout_ms": 0}
    outcome = run(
        Boot(root, (f"{ROOT}/{NODE}", entry), tuple(env.items())),
        (Change("a.test.js", "file", str(tmp_path / "test")),),
        json.dumps(job).encode(),
    )
    assert outcome.exit_code == 0, outcome.output
    assert b"adds up" in outcome.report


@pytest.mark.parametrize(
    ("limit", "code", "limits"),
    [
        (Limit.TIME, "", {"timeout_s": 0.5}),
        (Limit.MEMORY, "kept = Buffer.alloc(300 << 20, 1)", {"memory_bytes": 200 << 20}),
        (Limit.DISK, "fs.writeFileSync('big', Buffer.alloc(2 << 20))", {"disk_bytes": 1 << 20}),
        (Limit.PROCESSES, f"{leave('x')};" * 5, {"processes": 32}),
    ],
    ids=lambda value: value if isinstance(value, Limit) else "",
)
def test_a_limit_ends_the_run(job_only, root, limit, code, limits):
    assert node(root, f"{code}; {LINGER}", **limits).limit == limit
    assert node(root, "setTimeout(() => {}, 200)", **limits | {"timeout_s": 60}).limit is None


def test_a_killed_daemon_takes_its_tree_along_and_the_next_cleans_up(job_only, root):
    mark = os.urandom(8).hex()
    with subprocess.Popen([sys.executable, __file__, root, f"{leave(mark)}; {LINGER}"]) as daemon:
        try:
            eventually(lambda: is_running(mark))
            node(root, "")
            assert is_running(mark), "a second backend disturbed a living one"
            assert len(list(JOURNALS.iterdir())) == 1
        finally:
            daemon.kill()
    killed = time.monotonic()
    eventually(lambda: not is_running(mark))
    assert time.monotonic() - killed < 30, "it ended by itself"
    node(root, "")
    assert not list(JOURNALS.iterdir())
    assert not list(Path("C:/").glob("cloche-*"))


def test_a_name_that_windows_reads_as_a_path_is_refused(job_only, tmp_path):
    with pytest.raises(SandboxError, match="Windows cannot hold"):
        node(str(tmp_path), "", changes=(Change("..\\out", "directory"),))


def test_a_state_directory_has_one_holder(tmp_path):
    with state.hold(Home(tmp_path)), pytest.raises(state.HomeTaken), state.hold(Home(tmp_path)):
        pass


def test_a_file_asks_the_daemon_to_stop(tmp_path):
    async def serve(home):
        stopped = asyncio.Event()
        state.on_stop(home, stopped.set)
        assert not stopped.is_set()
        (home.scratch / "stop").touch()
        await asyncio.wait_for(stopped.wait(), 60)

    with state.hold(Home(tmp_path)):
        asyncio.run(serve(Home(tmp_path)))


if __name__ == "__main__":
    leave_out_the_container(setattr)
    node(*sys.argv[1:])
