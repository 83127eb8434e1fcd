"""What a daemon inherited either does not reach a program, or is named for the dispatch."""

import json
import subprocess
import sys

import pytest

from cloche_sandbox.guarantee import Conditions
from tests.sandbox.conftest import PERL
from tests.sandbox.linux.test_seccomp import number

DESCRIBE = f"""
open my $f, '<', '/proc/self/limits'; print grep !/processes/, <$f>;
open $f, '<', '/proc/self/status'; print grep /^(Umask|SigBlk|SigIgn|THP|Cpus_allowed:)/, <$f>;
print join ' ', syscall({number("personality")}, -1), syscall({number("prctl")}, 30, 0, 0, 0, 0),
  syscall({number("sched_getscheduler")}, 0), syscall({number("getgroups")}, 0, 0),
  getpriority(0, 0)
"""
UNDONE = """
for which in range(16):
    soft, hard = resource.getrlimit(which)
    lowered = {resource.RLIMIT_NOFILE: 200, resource.RLIMIT_STACK: 4 << 20}
    wanted = lowered.get(which, 1 << 40 if soft < 0 else soft // 2)
    resource.setrlimit(which, (hard if which == resource.RLIMIT_CORE else wanted, hard))
os.umask(0o077)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
kernel.libc.personality(0x0040000)
kernel.prctl(kernel.PR_SET_TIMERSLACK, 9_000_000)
kernel.prctl(kernel.PR_SET_THP_DISABLE, 1)
if os.geteuid() == 0:
    os.setgroups([4, 5])
"""
KEPT = """
resource.setrlimit(resource.RLIMIT_NOFILE, (512, 1024))
resource.setrlimit(resource.RLIMIT_CPU, (900, 900))
os.setpriority(os.PRIO_PROCESS, 0, 19)
psutil.Process().ionice(psutil.IOPRIO_CLASS_IDLE)
"""


def started_after(inheritance, root, scratch, profile):
    """What a program says of itself, and the host limits, under a daemon with this inheritance."""
    code = f"""
import asyncio, json, os, pathlib, psutil, resource, signal
from cloche_sandbox import host, job, profile
from cloche_sandbox.linux import kernel
{inheritance}
async def main():
    chosen, sandboxes = profile.BUILT_IN[{profile!r}], host.Host(pathlib.Path({str(scratch)!r}))
    boot = job.Boot({root!r}, (job.ROOT + {PERL!r}, "-e", {DESCRIBE!r}), (("LC_ALL", "C"),), "")
    outcome = await (await sandboxes.start(chosen, boot)).run(job.Job((), (), b"", 60))
    limits = (await sandboxes.conditions(chosen, {root!r})).host_limits
    await sandboxes.close()
    print(json.dumps([" ".join(outcome.output.decode().split()), limits]))
asyncio.run(main())"""
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_it_is_undone_or_named(sandbox_root, tmp_path, profile):
    usual, undone, (said, limits) = (
        started_after(each, sandbox_root, tmp_path, profile) for each in ("", UNDONE, KEPT)
    )
    assert "Max stack size 8388608" in usual[0]
    assert undone == usual
    assert "Max open files 1024 1024" in said
    named = {"open_files": "1024", "cpu_time": "900", "nice": "19", "io_priority": "3/0"}
    assert limits == usual[1] | named


def test_only_a_lower_limit_makes_a_host_tighter():
    own = Conditions({"open_files": "4096", "nice": "10"}, unobserved=False)
    assert own.tighter_than({}) == own.tighter_than({"open_files": "20000"}) == ["open_files=4096"]
    assert own.tighter_than({"open_files": "1024"}) == []
