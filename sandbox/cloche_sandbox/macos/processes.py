"""Finds and kills a sandbox's processes, which macOS keeps in no container."""

import contextlib
import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from cloche_sandbox.copied.backend import MESSAGE

# This file of the private directory holds the number of the program's session. The policy hides it.
LEADER = "leader"
_SANDBOX_FILTER_PATH = 1
_KILL_ROUNDS = 100


def members(private: str) -> list[int]:
    """A process can leave its session, but never its policy, which no other process has."""
    try:
        session = int(Path(private, LEADER).read_text() or -1)
    except FileNotFoundError:
        return []
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            inside = sys.platform != "win32" and pid and os.getsid(pid) == session
            if (inside or _has_policy(pid, private)) and psutil.Process(pid).status() != "zombie":
                found.append(pid)
    return found


def kill_members(private: str) -> None:
    for _ in range(_KILL_ROUNDS):
        if not (pids := members(private)):
            return
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                psutil.Process(pid).kill()
        time.sleep(0.002)


def _has_policy(pid: int, private: str) -> bool:
    if sys.platform == "darwin":
        check = _sandbox_check()
        return check(pid, f"{private}/{LEADER}") == 1 and check(pid, f"{private}/{MESSAGE}") == 0
    return False


@functools.cache
def _sandbox_check() -> Callable[[int, str], int]:
    """Gives 0 if the process may read the file, and 1 if not. Apple does not document it."""
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    kind = _SANDBOX_FILTER_PATH | ctypes.c_int.in_dll(system, "SANDBOX_CHECK_NO_REPORT").value
    # The path is variadic. Arm passes such arguments on the stack, so it must not be listed.
    system.sandbox_check.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_int
    return lambda pid, path: system.sandbox_check(pid, b"file-read-data", kind, os.fsencode(path))
