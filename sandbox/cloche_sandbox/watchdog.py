"""Measures a process tree by looking at it, where the kernel keeps no account of it."""

import contextlib
import os
import sys
from collections.abc import Iterable

import psutil

from cloche_sandbox.job import Limit
from cloche_sandbox.limits import DISK_BYTES_PER_FILE, Limits


class Watchdog:
    """Best effort: a tree can be over a limit until the next look."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.peak_memory_bytes = 0
        self.cpu_s = 0.0

    def look(self, tree: Iterable[psutil.Process], files_in_memory_bytes: int = 0) -> Limit | None:
        memory_bytes, threads, cpu_s = files_in_memory_bytes, 0, 0.0
        for process in tree:
            with contextlib.suppress(psutil.Error), process.oneshot():
                threads += process.num_threads()
                cpu_s += sum(process.cpu_times()[:4])
                memory_bytes += own_memory_bytes(process)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
        self.cpu_s = max(self.cpu_s, cpu_s)
        if memory_bytes > self._limits.memory_bytes:
            return Limit.MEMORY
        return Limit.PROCESSES if threads > self._limits.processes else None


def own_memory_bytes(process: psutil.Process) -> int:
    """Each process maps the same program, so only its own pages add up."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def disk_usage_bytes(directory: str) -> int:
    """The size of a tree that may be changing. Even an empty file costs something."""
    total = 0
    pending = [directory]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                total += max(entry.stat(follow_symlinks=False).st_size, DISK_BYTES_PER_FILE)
                if sys.platform == "win32" and entry.stat(follow_symlinks=False).st_reparse_tag:
                    continue  # A junction counts as a directory.
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total
