"""How many processors this process can keep busy."""

import contextlib
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# A container sees its own cgroup there. These have its quota and the period, in versions 2 and 1.
_QUOTAS = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


class Cores(int):
    """A count that the host gave, and no admin."""


def cores(cgroup: Path = _CGROUP) -> Cores:
    process = psutil.Process()
    count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    for names in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            words = " ".join((cgroup / name).read_text() for name in names).split()
            quota_us, period_us = map(int, words)
            count = min(count, math.ceil(quota_us / period_us)) if quota_us > 0 else count
    return Cores(count)
