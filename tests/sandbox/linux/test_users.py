"""Runs the sandbox's tests again as an ordinary user, and with user namespaces blocked."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cloche_sandbox.linux.diagnosis import find_bubblewrap
from tests.support import PROJECT

USER = 60998
# Like a container's filter, it binds only this process and its descendants.
BLOCK_NAMESPACES = """
import errno, pyseccomp as s
rules, new_user = s.SyscallFilter(s.ALLOW), 0x10000000
for call in ('clone', 'unshare'):
    rules.add_rule(s.ERRNO(errno.EPERM), call, s.Arg(0, s.MASKED_EQ, new_user, new_user))
rules.add_rule(s.ERRNO(errno.ENOSYS), 'clone3')
rules.load()
"""


def as_ordinary_user():
    """A command prefix. Private mounts make a path to whatever lies in a closed directory."""
    if os.geteuid() != 0:
        return []
    command = [find_bubblewrap(None), "--dev-bind", "/", "/"]
    needed = {Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), PROJECT}
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 1}
    for directory in sorted(closed):
        command += "--tmpfs", directory
    for path in sorted(path for path in needed if closed & set(path.parents)):
        command += "--dir", path, "--ro-bind", path, path
    return [*command, "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


def run_tests(selection, prelude=""):
    code = f"{prelude}\nimport pytest; raise SystemExit(pytest.main())"
    options = ["-q", "-pno:cacheprovider", "--tb=short", "-k", selection]
    files = ["test_conformance.py", "test_host.py", "linux/test_observer.py"]
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        done = subprocess.run(
            [*as_ordinary_user(), sys.executable, "-B", "-c", code, *options, *files],
            cwd=PROJECT / "tests/sandbox",
            env=os.environ | {"HOME": home, "TMPDIR": home, "HYPOTHESIS_STORAGE_DIRECTORY": home},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.timeout(600)
def test_bubblewrap_holds_for_an_ordinary_user():
    run_tests("not landlock and not without_a_sandbox")


@pytest.mark.timeout(600)
def test_landlock_holds_with_user_namespaces_blocked():
    run_tests("landlock", BLOCK_NAMESPACES)
