import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from cloche.server.config import ConfigError, load_config
from cloche.v1.result_pb2 import VERDICT_PASSED
from tests.support import PASSING, Daemon, patched, sleeping, wait_until, write

SERVE = [sys.executable, "-I", "-m", "cloche.server"]


def test_one_daemon_holds_a_state_directory(daemon):
    assert subprocess.run(SERVE, env=daemon.env, capture_output=True).returncode == 75
    assert daemon.call("DescribeDaemon").pid == daemon.process.pid
    assert stat.S_IMODE(daemon.home.root.stat().st_mode) == 0o700


def test_health_is_served(daemon):
    for service in ("", "cloche.v1.ClocheService"):
        request = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(daemon.channel).Check(request)
        assert answer.status == answer.SERVING


@pytest.mark.parametrize("name", ["deep" * 40, "odd name: 100%, größe?"])
def test_any_path_can_be_a_state_directory(tmp_path, repo, name):
    daemon = Daemon(tmp_path / name).start()
    try:
        assert daemon.run(repo({"a.test.js": PASSING})).verdict == VERDICT_PASSED
    finally:
        daemon.stop()


def test_sigterm_lets_a_short_run_finish(new_daemon, repo):
    daemon = new_daemon(start=False).start(patched(drain_s=100))
    operation_id = daemon.dispatch(repo({"a.test.js": sleeping(500)})).operation_id
    daemon.stop()
    assert daemon.process.returncode == 0
    assert not daemon.home.address.exists()
    last = daemon.start().events()[-1]
    assert (last.settled.operation_id, last.settled.result.verdict) == (
        operation_id,
        VERDICT_PASSED,
    )
    assert not any(event.HasField("attempted") for event in daemon.events())


def test_a_daemon_that_a_client_started_exits_when_idle(new_daemon, repo):
    daemon = new_daemon("idle_s = 6", start=False).start([*SERVE, "--auto"])
    assert daemon.run(repo({"a.test.js": sleeping(7000)})).verdict == VERDICT_PASSED
    wait_until(lambda: daemon.process.poll() == 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot = 2", "Did you mean `slots`"),
        ("Slots = 2", "Did you mean `slots`"),
        ("slots = 0", "above 0"),
        ("slots = true", "a whole number, not true"),
        ('archive = "no"', "true or false"),
        ("slots =", "line 1|end of document"),
    ],
)
def test_a_bad_setting_names_the_file_and_the_fix(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ConfigError, match=rf"config\.toml.*({message})"):
        load_config(tmp_path / "config.toml")


def test_a_config_saved_on_windows_is_read(tmp_path):
    (tmp_path / "config.toml").write_bytes(b"\xef\xbb\xbf\r\nslots = 3\r\n")
    assert load_config(tmp_path / "config.toml").slots == 3


def test_stopping_is_bounded_even_when_git_hangs(new_daemon, repo, tmp_path):
    project, started = repo({"a.test.js": PASSING}), tmp_path / "started"
    write(tmp_path, {"bin/git": f"#!/bin/sh\necho $$ > {started}\nexec sleep 100\n"})
    (tmp_path / "bin/git").chmod(0o755)
    daemon = new_daemon(env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, start=False)
    hurried = "from cloche.core import limits; limits.LIMITS = limits.Limits(drain_s=0.2)"
    daemon.start([sys.executable, "-c", f"{hurried}; import cloche.server.__main__"])
    with ThreadPoolExecutor(1) as threads:
        threads.submit(daemon.call, "AcceptWorld", workspace=str(project))
        git = psutil.Process(int(wait_until(lambda: started.exists() and started.read_text())))
        daemon.stop()
    assert git.is_running()
    git.kill()
