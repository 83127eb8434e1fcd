"""Runs the sandbox's tests, and daemons, on the other kinds of host that people have."""

import json
import os
import resource
import sys

import pytest

from cloche.v1 import result_pb2 as pb
from tests.sandbox.linux import hosts
from tests.sandbox.linux.hosts import as_ordinary_user, run_tests
from tests.support import PASSING

ABILITIES, OVERLAY = "test_abilities.py", "linux/test_overlay.py"
FILES = ["test_conformance.py", "test_host.py", ABILITIES, "linux/test_observer.py"]
SYS_ADMIN = 21
SCRIPT = '{"scripts": {"test": "node --test"}}'
pytestmark = pytest.mark.timeout(600)


def test_bubblewrap_holds_for_an_ordinary_user():
    run_tests([*FILES, OVERLAY], "not landlock and not without_a_sandbox", "", as_ordinary_user())


def test_landlock_holds_with_user_namespaces_blocked():
    run_tests([*FILES, "linux/test_sockets.py"], "landlock", hosts.CONTAINER, as_ordinary_user())


def test_directories_work_for_an_ordinary_user_before_linux_6_6():
    files = [ABILITIES, OVERLAY, "test_host.py"]
    selection = "not landlock and (overlay or the_world_is)"
    run_tests(files, selection, hosts.OLD_KERNEL, as_ordinary_user())


def test_it_runs_where_only_bubblewrap_may_make_namespaces():
    selection = "overlay and (written or history) or real_bubblewrap"
    run_tests([ABILITIES, "test_host.py"], selection, hosts.ONLY_BUBBLEWRAP, as_ordinary_user())


def test_it_runs_under_an_inherited_listener():
    selection = "written or history or landlock and (mode or time or loopback or socket)"
    host, env = hosts.HELD_LISTENER + hosts.OLD_KERNEL, {"CLOCHE_TEST_UNOBSERVED": "1"}
    run_tests([ABILITIES, "test_conformance.py"], selection, host, as_ordinary_user(), env)


def test_directories_work_for_an_ordinary_user_under_an_inherited_listener():
    selection, env = "overlay and (directories or written)", {"CLOCHE_TEST_UNOBSERVED": "1"}
    run_tests([ABILITIES], selection, hosts.HELD_LISTENER, as_ordinary_user(), env)


def start_on(host, daemon):
    serve = "import runpy; runpy.run_module('cloche.server', run_name='__main__')"
    return daemon.start([sys.executable, "-I", "-c", f"{host}\n{serve}"])


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_root_with_dockers_capabilities_reuses(new_daemon, repo, profile):
    host = hosts.docker_root(SYS_ADMIN) if profile == "default" else hosts.docker_root()
    host = (host if os.geteuid() == 0 else "") + (hosts.CONTAINER if profile == "landlock" else "")
    daemon = start_on(host, new_daemon(start=False))
    files = {"a.test.js": f"require('./b.js'); {PASSING}", "other.test.js": PASSING}
    project = repo(files | {"b.js": "", "package.json": SCRIPT})

    def reused():
        done = daemon.cli("test", "--json", "--profile", profile, cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["counts"].get("files_reused")

    assert not reused()
    (project / "b.js").write_text("1")
    assert reused() == 1


def test_under_an_inherited_listener_it_says_that_nothing_is_reused(new_daemon, repo):
    daemon = start_on(hosts.HELD_LISTENER, new_daemon(start=False))
    project = repo({"a.test.js": PASSING, "package.json": SCRIPT})
    for _ in range(2):
        done = daemon.cli("test", cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "0 reused" in done.stdout
        assert "Nothing is reused" in done.stdout


def test_a_pass_is_reused_only_under_the_same_host_limits(new_daemon, repo):
    opens = "for (let i = 0; i < 2000; i++) require('fs').openSync(__filename);"
    project, daemon = repo({"a.test.js": opens + PASSING}), new_daemon()
    assert daemon.run(project).verdict == pb.VERDICT_PASSED
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (1024, hard))
    assert daemon.run(project).counts.files_reused == 1
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    assert daemon.run(project).verdict == pb.VERDICT_FAILED
