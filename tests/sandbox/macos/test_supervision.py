"""The Seatbelt backend and the shared supervisor, with a sandbox-exec that confines nothing."""

import asyncio
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from cloche_sandbox.job import Change, Job, Limit, SandboxError, Tracking
from cloche_sandbox.macos import backend
from cloche_sandbox.profile import BUILT_IN
from tests.sandbox.roots import make_layer
from tests.support import wait_until

SEATBELT = replace(BUILT_IN["default"], backend="seatbelt", network="none", world="copy")
UNCONFINED = '#!/bin/sh\nshift 2\nwhile [ "${1#-D}" != "$1" ]; do shift; done\nexec "$@"\n'


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    program = tmp_path / "sandbox-exec"
    program.write_text(UNCONFINED)
    program.chmod(0o755)
    monkeypatch.setattr(backend, "SANDBOX_EXEC", str(program))
    return program


@pytest.fixture
def mac(stand_in, new_bench):
    return new_bench()


def bash(mac, script, **options):
    return mac.run(("/bin/bash", "-c", script), profile=SEATBELT, **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def test_the_canary_refuses_it(mac):
    with pytest.raises(SandboxError, match="'files', but the canary broke it"):
        mac.prove(SEATBELT)


def test_the_canary_finds_only_what_the_watchdog_gives(mac):
    watched = dict.fromkeys(("memory", "processes", "disk", "tree_kill"), "best_effort")
    found = mac.prove(replace(SEATBELT, require=()))
    assert found == {"files": "unavailable", "network": "unavailable"} | watched


def test_the_network_script_says_closed_only_when_it_is(mac):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        script = backend.Seatbelt(None).network_script(listener.getsockname()[1])
        assert bash(mac, script).report == b"closed\n"
        listener.listen()
        assert bash(mac, script).report == b"open\n"


def test_a_program_gets_its_world_and_its_descriptors(mac, tmp_path):
    layer = make_layer(tmp_path / "layer", {"a": "one ", "b": "two "})
    outcome = bash(
        mac,
        "cat - a b >&3; cat <&4 >&3; echo x > a; echo $PWD; echo error >&2; kill $$",
        layers=[layer],
        changes=[Change("b", "file", f"{layer}/a")],
        message=b"message",
    )
    world, error = outcome.output.decode().split()
    assert (outcome.report, error, outcome.exit_code) == (b"one one message", "error", 128 + 15)
    assert (outcome.limit, outcome.observations) == (None, None)
    assert Path(layer, "a").read_text() == "one "
    assert not os.path.exists(world)


def test_a_tracked_job_gives_its_files_and_no_history(mac, tmp_path):
    layer = make_layer(tmp_path / "layer", {"a": "", "b": ""})
    (tmp_path / "kept").mkdir()
    outcome = bash(mac, "echo x > a", layers=[layer], tracking=Tracking(str(tmp_path / "kept")))
    assert Path(outcome.written["a"].source).read_text() == "x\n"
    assert outcome.written["b"] is outcome.history is None


def test_a_failure_of_the_sandbox_is_not_the_programs(mac, stand_in):
    stand_in.write_text("#!/bin/sh\necho 'bad policy' >&2; exit 65\n")
    with pytest.raises(SandboxError, match="bad policy"):
        bash(mac, "true")
    stand_in.unlink()
    with pytest.raises(SandboxError, match="needs macOS"):
        bash(mac, "true")


def test_only_what_the_program_writes_counts_as_disk(mac, tmp_path):
    options = {"layers": [make_layer(tmp_path / "layer", {"a": "x" * 200_000})]}
    assert bash(mac, "true", disk_bytes=100_000, **options).limit is None
    assert bash(mac, "cp a b", disk_bytes=100_000, **options).limit == Limit.DISK


def test_the_time_limit_kills_the_tree(mac):
    outcome = bash(mac, "sleep 100 & echo $! >&3; wait", timeout_s=5)
    assert outcome.limit == Limit.TIME
    wait_until(lambda: has_ended(int(outcome.report)), 30)


def test_cancelling_kills_the_tree(mac, tmp_path):
    said = tmp_path / "said"
    sandbox = mac.start(("/bin/bash", "-c", f"sleep 100 & echo $! > {said}; wait"), SEATBELT)

    async def cancel():
        running = asyncio.create_task(sandbox.run(Job((), (), b"", 100)))
        await asyncio.to_thread(wait_until, lambda: said.exists() and said.read_text())
        running.cancel()
        await asyncio.wait([running])

    mac.wait(cancel())
    wait_until(lambda: has_ended(int(said.read_text())), 30)


def test_nothing_outlives_a_killed_daemon(stand_in, tmp_path):
    said = tmp_path / "said"
    code = f"""if True:
        import asyncio, dataclasses, pathlib
        from cloche_sandbox import host, job, profile
        from cloche_sandbox.macos import backend
        backend.SANDBOX_EXEC = {str(stand_in)!r}
        async def main():
            chosen = dataclasses.replace(profile.BUILT_IN["default"], backend="seatbelt")
            boot = job.Boot("/", ("/bin/bash", "-c", "sleep 100 & echo $! $PWD > {said}; wait"))
            sandbox = await host.Host(pathlib.Path({str(tmp_path)!r})).start(chosen, boot)
            await sandbox.run(job.Job((), (), b"", 100))
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", code]) as daemon:
        try:
            pid, home = wait_until(lambda: said.exists() and said.read_text()).split()
            wait_until(Path(home, "../leader").read_text)
        finally:
            daemon.kill()
    wait_until(lambda: has_ended(int(pid)) and not Path(home).parents[1].exists())
