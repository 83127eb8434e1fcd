"""Keeps the way that the daemon was started from reaching its programs.

Whatever can be reset is reset. A lower hard limit, a lower priority or fewer processors is
someone's choice and mostly cannot be undone, so it stays, and `shortfalls` names it.
"""

import functools
import math
import os
import resource
import signal
import sys

from cloche_sandbox.limits import OPEN_FILES
from cloche_sandbox.linux import kernel

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_RLIMIT_LOCKS = 10
# Each limit gets this soft and this hard value, which most hosts allow.
_FIXED: dict[str, tuple[int, float, float]] = {
    "address_space": (resource.RLIMIT_AS, math.inf, math.inf),
    "core_size": (resource.RLIMIT_CORE, 0, 0),
    "cpu_time": (resource.RLIMIT_CPU, math.inf, math.inf),
    "data_size": (resource.RLIMIT_DATA, math.inf, math.inf),
    "file_locks": (_RLIMIT_LOCKS, math.inf, math.inf),
    "file_size": (resource.RLIMIT_FSIZE, math.inf, math.inf),
    "locked_memory": (resource.RLIMIT_MEMLOCK, 64 << 10, 64 << 10),
    "message_queues": (resource.RLIMIT_MSGQUEUE, 819_200, 819_200),
    "nice_ceiling": (resource.RLIMIT_NICE, 0, 0),
    "open_files": (resource.RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES),
    "pending_signals": (resource.RLIMIT_SIGPENDING, 2048, 2048),
    "realtime_priority": (resource.RLIMIT_RTPRIO, 0, 0),
    "realtime_timeout": (resource.RLIMIT_RTTIME, math.inf, math.inf),
    "resident_size": (resource.RLIMIT_RSS, math.inf, math.inf),
    "stack_size": (resource.RLIMIT_STACK, 8 << 20, math.inf),
}
_TIMER_SLACK_NS = 50_000
# Kernels report an I/O priority that nobody set in one of these ways, as its class and level.
_USUAL_IO_PRIORITIES = ((0, 0), (0, 4), (2, 4))


def reset() -> None:
    """Called once in each launcher, from which every program inherits."""
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    # The limit on processes counts all of the user's, so each sandbox lowers it for itself.
    for which, *wanted in (*_FIXED.values(), (resource.RLIMIT_NPROC, math.inf, math.inf)):
        soft, hard = (_as_limit(min(each, _ceiling(which))) for each in wanted)
        resource.setrlimit(which, (soft, hard))
    if _policy() not in (os.SCHED_OTHER, os.SCHED_IDLE):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    if os.getpriority(os.PRIO_PROCESS, 0) < 0:
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    kernel.prctl(kernel.PR_SET_TIMERSLACK, _TIMER_SLACK_NS)
    kernel.prctl(kernel.PR_SET_THP_DISABLE, 0)
    kernel.reset_personality()


def shortfalls() -> dict[str, str]:
    """What `reset` would leave different in a child of this process."""
    found = {
        name: str(ceiling)
        for name, (which, _, hard) in _FIXED.items()
        if (ceiling := _ceiling(which)) < hard
    }
    if (nice := os.getpriority(os.PRIO_PROCESS, 0)) > 0:
        found["nice"] = str(nice)
    if _policy() == os.SCHED_IDLE:
        found["policy"] = "idle"
    if (io_priority := _io_priority()) not in _USUAL_IO_PRIORITIES:
        found["io_priority"] = "{}/{}".format(*io_priority)
    if (processors := len(os.sched_getaffinity(0))) < _host_processors():
        found["processors"] = str(processors)
    return found


def process_ceiling() -> float:
    return _ceiling(resource.RLIMIT_NPROC)


def _ceiling(which: int) -> float:
    hard = resource.getrlimit(which)[1]
    return math.inf if hard == resource.RLIM_INFINITY else hard


def _as_limit(value: float) -> int:
    return resource.RLIM_INFINITY if value == math.inf else int(value)


def _policy() -> int:
    return os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK


@functools.cache
def _io_priority() -> tuple[int, int]:
    # Launchers do without psutil where they can, as it is slow to import.
    import psutil

    kind, level = psutil.Process().ionice()
    return int(kind), level


@functools.cache
def _host_processors() -> int:
    return os.sysconf("SC_NPROCESSORS_ONLN")
