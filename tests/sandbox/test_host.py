"""Jobs, worlds, limits and failures, through `Host`."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import ROOT, Change, Job, Limit, SandboxError
from cloche_sandbox.linux import backend, cgroups, diagnosis
from cloche_sandbox.profile import BUILT_IN
from tests.sandbox.roots import make_layer
from tests.support import wait_until

DEFAULT = BUILT_IN["default"]
EMPTY = Job((), (), b"", 60)
WORLDS = {
    "overlay": DEFAULT,
    "copy": replace(DEFAULT, world="copy"),
    "read-only": BUILT_IN["strict"],
    "landlock": BUILT_IN["landlock"],
}
both_backends = pytest.mark.parametrize("profile", ["default", "landlock"])
DESCRIBE = """
const fs = require('fs'), found = {};
fs.readFileSync(4);
process.chdir(process.argv[1]);
for (const name of ['.', ...fs.readdirSync('.', {recursive: true})]) {
  const stat = fs.lstatSync(name);
  if (stat.mtimeMs !== 1e12 || stat.uid !== process.getuid()) throw new Error(name);
  found[name] = stat.isSymbolicLink() ? '-> ' + fs.readlinkSync(name)
    : (stat.mode & 0o777).toString(8) + (stat.isFile() ? ' ' + fs.readFileSync(name) : '/');
}
fs.writeSync(3, JSON.stringify(found));
"""


@pytest.mark.parametrize("directory", [None, ""], ids=["warm", "cold"])
@pytest.mark.parametrize("world", WORLDS)
def test_the_world_is_the_layers_with_the_changes(bench, tmp_path, world, directory):
    top = make_layer(tmp_path / "a,b:c", {"both": "top", "d/one": "1", "hides": "file"})
    lower = {"both": "", "d/two": "2", "hides/x": "", "gone/x": "", "anew/x": "", "was": Path("d")}
    (tmp_path / "blob").write_text("new")
    blob = str(tmp_path / "blob")
    changes = [
        Change("gone", "remove"),
        Change("gone/x", "remove"),
        Change("anew", "directory"),
        Change("anew/run", "executable", blob),
        Change("d/one", "file", blob),
        Change("was", "link", "both"),
    ]
    layers = [top, make_layer(tmp_path / "lower", lower)]
    outcome = bench.node(
        DESCRIBE, layers=layers, changes=changes, profile=WORLDS[world], directory=directory
    )
    assert json.loads(outcome.report or outcome.output) == {
        **dict.fromkeys((".", "d", "anew"), "755/"),
        "both": "644 top",
        "hides": "644 file",
        "d/one": "644 new",
        "d/two": "644 2",
        "anew/run": "755 new",
        "was": "-> both",
    }
    assert (tmp_path / "a,b:c/d/one").read_text() == "1"


def test_a_change_is_never_written_through_a_link(bench, tmp_path):
    (tmp_path / "outside").mkdir()
    layer = make_layer(tmp_path / "layer", {"link": tmp_path / "outside"})
    with pytest.raises(SandboxError, match="not below a directory"):
        bench.shell(":", layers=[layer], changes=[Change("link/new", "directory")])
    assert not os.listdir(tmp_path / "outside")


@both_backends
def test_the_streams_and_the_exit_code_reach_the_outcome(bench, profile):
    code = """const fs = require('fs');
    console.log('out', fs.readFileSync(0).length); console.error('err');
    fs.writeFileSync('/dev/stdout', 'named');
    fs.writeFileSync(3, fs.readFileSync(4)); process.exitCode = 7"""
    message = os.urandom(3 << 20)
    outcome = bench.node(code, message=message, profile=profile)
    assert (outcome.exit_code, outcome.limit) == (7, None)
    assert outcome.output == b"out 0\nerr\nnamed"
    assert outcome.report == message
    assert outcome.cpu_s > 0
    assert outcome.peak_memory_bytes > len(message)


@both_backends
def test_tests_can_do_what_they_do_in_a_checkout(bench, tmp_path, profile):
    code = """const fs = require('fs'), os = require('os');
    fs.appendFileSync('a', '!'); fs.copyFileSync('a', 'b'); fs.chmodSync('b', 0o600);
    fs.utimesSync('b', 5, 5); fs.symlinkSync('b', 'c'); fs.lutimesSync('c', 6, 6);
    fs.writeFileSync(os.homedir() + '/h', ''); fs.mkdirSync(os.tmpdir() + '/t', 0);
    const child = require('child_process').execSync('read x < b; echo $x');
    const {mode, mtimeMs} = fs.statSync('b');
    console.log(`${child}`.trim(), mode.toString(8), mtimeMs, fs.lstatSync('c').mtimeMs)"""
    layer = make_layer(tmp_path / "layer", {"sub/a": "hi"})
    outcome = bench.node(code, layers=[layer], directory="sub", profile=profile)
    assert outcome.output == b"hi! 100600 5000 6000\n"


def test_loopback_and_the_user_resolve(bench):
    code = """const {username} = require('os').userInfo();
    require('http').createServer((_, reply) => reply.end(username))
    .listen(0, 'localhost', async function () {
      const reply = await fetch('http://localhost:' + this.address().port);
      console.log(await reply.text()); process.exit() })"""
    outcome = bench.node(code)
    assert outcome.output == b"cloche\n"
    assert not outcome.observations.wanted_network


def test_strict_has_threads_but_no_children_writes_or_network(bench):
    code = """const say = (error) => require('fs').writeSync(3, error.code + ' ');
    say(require('child_process').spawnSync('/bin/sh').error);
    try { require('fs').writeFileSync('x', '') } catch (error) { say(error) }
    require('net').createServer().listen(0, '127.0.0.1').on('error', (error) => {
      say(error);
      new (require('worker_threads').Worker)('process.exit(5)', {eval: true})
        .on('exit', (code) => say({code})) })"""
    assert Enforcement.UNAVAILABLE not in bench.prove("strict").values()
    assert bench.node(code, profile="strict").report == b"EACCES EROFS EPERM 5 "


@both_backends
def test_a_profile_can_open_the_hosts_network(bench, profile):
    opened = replace(BUILT_IN[profile], network="host", require=("files",))
    assert bench.prove(opened)["network"] == Enforcement.UNAVAILABLE
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"require('net').connect({listener.getsockname()[1]}, '127.0.0.1', process.exit)"
        assert bench.node(code, profile=opened).exit_code == 0


def test_a_host_path_is_readable_and_not_writable(bench, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("shared\n")
    (tmp_path / "data/file").chmod(0o666)
    profile = replace(DEFAULT, read_only=(str(tmp_path / "data"), "/etc/os-release"))
    script = f"read x < {tmp_path}/data/file; test -s /etc/os-release && echo $x >&3"
    outcome = bench.shell(f"{script}; echo > {tmp_path}/data/file", profile=profile)
    assert outcome.report == b"shared\n"
    assert b"Read-only" in outcome.output


@both_backends
def test_long_output_keeps_its_ends_and_is_no_limit(bench, profile):
    outcome = bench.perl("print 'head', 'x' x 1e6, 'tail'", output_bytes=1024, profile=profile)
    assert outcome.output == b"head" + b"x" * 1016 + b"tail"
    assert (outcome.output_omitted_bytes, outcome.limit) == (1_000_008 - 1024, None)


def test_an_endless_report_is_a_limit(bench):
    code = "open my $f, '>&=3'; print $f 'x' x 2**20 for 1..300"
    assert bench.perl(code).limit == Limit.REPORT


def test_a_limit_is_named_even_when_the_program_handles_it(bench):
    fill = "open my $f, '>', '/dev/shm/x'; print $f 'x' x 2**21; close $f; unlink '/dev/shm/x'"
    assert bench.perl(fill, disk_bytes=1 << 20).limit == Limit.DISK
    fork = "for (1..60) { my $pid = fork; if (defined $pid && !$pid) { sleep 9; exit } }"
    assert bench.perl(fork, processes=20).limit == Limit.PROCESSES
    hog = "fork or do { my $n = 2**26; my $x = 'x' x $n; sleep 9; exit }; wait"
    assert bench.perl(hog, memory_bytes=32 << 20).limit == Limit.MEMORY


def test_the_changes_do_not_count_against_the_disk_limit(bench, tmp_path):
    (tmp_path / "blob").write_bytes(bytes(2 << 20))
    changes = [Change("big", "file", str(tmp_path / "blob"))]
    outcome = bench.shell("echo > small", changes=changes, disk_bytes=1 << 20)
    assert (outcome.exit_code, outcome.limit) == (0, None)


@both_backends
def test_a_program_that_kills_itself_hit_no_limit(bench, profile):
    outcome = bench.shell("kill -9 $$", profile=profile)
    assert (outcome.exit_code, outcome.limit) == (137, None)


@both_backends
def test_a_program_that_cannot_start_is_the_sandboxs_failure(bench, profile):
    with pytest.raises(SandboxError, match="No such file"):
        bench.run((f"{ROOT}/absent",), profile=profile)
    assert bench.shell("echo 'bwrap: failed' >&2; exit 1", profile=profile).exit_code == 1


def test_a_variable_cannot_add_an_option(bench):
    with pytest.raises(SandboxError, match="NUL"):
        bench.shell(":", env=(("A", "b\0--share-net"),))


def running(mark):
    """The shells, and not the bubblewraps, that have this argument."""
    found = psutil.process_iter(["cmdline", "name"])
    return [p for p in found if mark in (p.info["cmdline"] or ()) and p.info["name"] == "sh"]


@both_backends
def test_cancelling_or_discarding_kills_the_tree(bench, profile):
    argv = (f"{ROOT}/bin/sh", "-c", "kill -STOP $$", mark := os.urandom(8).hex())
    sandboxes = [bench.start(argv, profile, directory=None) for _ in range(2)]
    wait_until(lambda: len(running(mark)) == 2)
    assert all(sandbox.alive for sandbox in sandboxes)
    with pytest.raises(TimeoutError):
        bench.wait(asyncio.wait_for(sandboxes[0].run(EMPTY), 0.05))
    assert len(running(mark)) == 1
    sandboxes[1].discard()
    wait_until(lambda: not running(mark))
    assert not any(sandbox.alive for sandbox in sandboxes)


def test_a_killed_launcher_is_an_error_and_takes_its_sandbox_along(new_bench):
    bench = new_bench()
    argv = (f"{ROOT}/bin/sh", "-c", "kill -STOP $$", mark := os.urandom(8).hex())
    sandbox = bench.start(argv, directory=None)
    (shell,) = wait_until(lambda: running(mark))
    shell.parents()[2].kill()
    with pytest.raises(SandboxError):
        bench.wait(sandbox.run(EMPTY))
    wait_until(lambda: not shell.is_running())
    assert bench.shell("exit 3").exit_code == 3


@both_backends
@pytest.mark.parametrize("moment", ["idle", "warm", "running"])
def test_a_stopped_launcher_is_continued(new_bench, profile, moment):
    bench, others = new_bench(), set(psutil.Process().children())
    argv = (f"{ROOT}/bin/sh", "-c", "read job <&4; exit 5", mark := os.urandom(8).hex())

    def stop():
        for launcher in set(psutil.Process().children()) - others:
            for process in (launcher, *launcher.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()

    bench.shell(":", profile=profile)
    if moment == "idle":
        stop()
    sandbox = bench.start(argv, profile, directory=None)
    wait_until(lambda: running(mark))
    if moment == "warm":
        stop()

    async def run():
        result = asyncio.create_task(sandbox.run(EMPTY))
        if moment == "running":
            # The job is sent before the task first waits.
            running(mark)[0].suspend()
            await asyncio.sleep(0)
            stop()
        return await asyncio.wait_for(result, 60)

    assert bench.wait(run()).exit_code == 5


@both_backends
def test_no_sandbox_outlives_a_killed_daemon(new_bench, sandbox_root, tmp_path, profile):
    argv = (f"{ROOT}/bin/sh", "-c", "kill -STOP $$", mark := os.urandom(8).hex())
    code = f"""if True:
        import asyncio, pathlib
        from cloche_sandbox import host, job, profile
        boot = job.Boot({sandbox_root!r}, {argv!r})
        async def main():
            sandboxes = host.Host(pathlib.Path({str(tmp_path)!r}))
            await sandboxes.start(profile.BUILT_IN[{profile!r}], boot)
            await asyncio.sleep(60)
        asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", code]) as daemon:
        try:
            (shell,) = wait_until(lambda: running(mark))
        finally:
            daemon.kill()
    wait_until(lambda: not shell.is_running())
    # What it left behind goes at the next start.
    new_bench().shell(":", profile=profile)
    assert not list(Path(tempfile.gettempdir()).glob(f"cloche-landlock-{daemon.pid}-*"))


@pytest.mark.parametrize(
    "script",
    [
        None,
        'while [ $# -gt 0 ] && [ "$1" != -- ]; do shift; done; shift; exec "$@"',
        "exit 0",
    ],
    ids=["absent", "runs its arguments", "does nothing"],
)
def test_without_a_real_bubblewrap_nothing_is_proved_until_it_is_installed(
    new_bench, tmp_path, script
):
    fake = tmp_path / "bwrap"
    if script:
        fake.write_text(f"#!/bin/sh\n{script}\n")
        fake.chmod(0o755)
    bench = new_bench(bubblewrap=str(fake))
    with pytest.raises(SandboxError, match="Install bubblewrap"):
        bench.prove()
    fake.write_bytes(Path(diagnosis.find_bubblewrap(None)).read_bytes())
    fake.chmod(0o755)
    assert bench.prove()["files"] == Enforcement.ENFORCED
    fake.unlink()
    with pytest.raises(SandboxError, match="Install bubblewrap"):
        bench.prove()


def test_the_canary_refuses_a_plan_that_leaks(new_bench, tmp_path, monkeypatch):
    real = backend.bubblewrap_plan

    def shares_the_network(profile, boot):
        plan = real(profile, boot)
        return replace(plan, options=tuple(o for o in plan.options if o != "--unshare-net"))

    bench = new_bench()
    (tmp_path / "scratch").mkdir()
    with pytest.raises(SandboxError, match="'files', but the canary broke it"):
        bench.prove(replace(DEFAULT, read_only=(str(tmp_path / "scratch"),)))
    monkeypatch.setattr(backend, "bubblewrap_plan", shares_the_network)
    with pytest.raises(SandboxError, match="'network', but the canary broke it"):
        bench.prove()


def test_without_a_cgroup_the_watchdog_is_recorded_as_best_effort(new_bench, monkeypatch):
    monkeypatch.setattr(cgroups, "find_delegation", lambda: None)
    bench = new_bench()
    found = bench.prove()
    assert found["memory"] == found["processes"] == Enforcement.BEST_EFFORT
    with pytest.raises(SandboxError, match="'memory', but it is best effort"):
        bench.prove(replace(DEFAULT, require=("memory",)))
    count = (
        "for (1..99) { my $pid = fork // last; if (!$pid) { sleep 9; exit } syswrite STDOUT, 1 }"
    )
    outcome = bench.perl(count, processes=20)
    assert outcome.limit == Limit.PROCESSES
    assert len(outcome.output) < 20 + 16
