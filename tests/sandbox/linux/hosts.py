"""Python that makes its own process, and so its descendants, live on another kind of host."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from cloche_sandbox.linux.diagnosis import find_bubblewrap
from tests.support import PROJECT

USER = 60998


def _filtered(rules):
    return f"""
import errno, pyseccomp as s
rules, refuse = s.SyscallFilter(s.ALLOW), s.ERRNO(errno.EPERM)
flag = lambda bit: s.Arg(0, s.MASKED_EQ, bit, bit)
{rules}
rules.load()
"""


# Docker's default filter allows no namespaces, and no taking of another process's descriptors.
CONTAINER = _filtered("""
for call in ('clone', 'unshare'):
    for namespace in (0x10000000, 0x20000):
        rules.add_rule(refuse, call, flag(namespace))
rules.add_rule(refuse, 'pidfd_getfd')
rules.add_rule(s.ERRNO(errno.ENOSYS), 'clone3')
""")
# Before Linux 6.6, a tmpfs has no attributes for ordinary users.
OLD_KERNEL = _filtered("rules.add_rule(s.ERRNO(errno.EOPNOTSUPP), 'setxattr')")
# On Ubuntu 24.04, only bubblewrap gets namespaces in which it can mount. It makes them with clone.
ONLY_BUBBLEWRAP = _filtered("rules.add_rule(refuse, 'unshare', flag(0x20000))")
# WSL2's init holds the one listener that a process may have.
HELD_LISTENER = """
import pyseccomp
from cloche_sandbox.linux import calls, kernel, observer
kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
observer.install(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, 'seccomp'), calls.ALLOW_ALL)
"""


def docker_root(*added):
    """Root keeps only Docker's default capabilities, and those with these numbers."""
    kept = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31, *added}
    return f"""
from cloche_sandbox.linux import kernel
drop_from_bounding_set = 24
for number in set(range(41)) - {kept}:
    kernel.prctl(drop_from_bounding_set, number)
kernel.set_capabilities(sum(1 << number for number in {kept}))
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


def run_tests(files, selection, host="", prefix=(), env=None):
    """Runs some of the sandbox's tests again, on that host."""
    code = f"{host}\nimport pytest; raise SystemExit(pytest.main())"
    options = ["-q", "-pno:cacheprovider", "--tb=short", "-k", selection]
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        places = dict.fromkeys(("HOME", "TMPDIR", "HYPOTHESIS_STORAGE_DIRECTORY"), home)
        done = subprocess.run(
            [*prefix, sys.executable, "-B", "-c", code, *options, *files],
            cwd=PROJECT / "tests/sandbox",
            env=os.environ | places | (env or {}),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
