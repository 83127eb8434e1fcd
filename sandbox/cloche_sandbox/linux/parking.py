"""Holds a job at one of its calls, with its whole tree stopped, until it has a newer world."""

import contextlib
import os
import select
import signal
import sys
from collections.abc import Iterable

from cloche_sandbox.job import JOB_MARK, PARK_MARK, STALE_MARK, SandboxError
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.callers import Call

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

# These tell nothing of a file's content, and change nothing.
_LOOKS = frozenset(
    {"stat", "lstat", "newfstatat", "statx", "readlink", "readlinkat"}
    | {"access", "faccessat", "faccessat2"}
)
_JOB, _PARK, _STALE = JOB_MARK.encode(), PARK_MARK.encode(), STALE_MARK.encode()


class Reached(Exception):
    """The job is at its place to park. The call has been neither recorded nor answered."""

    def __init__(self, call: tuple[int, ...]) -> None:
        self.call = call


class WantsJob(Exception):
    """The call opens `JOB_MARK`, and `Place.give_job` answers it."""


class Place:
    """Where a job parks: at its mark, or before it first uses one of some files."""

    def __init__(self, world: str, paths: Iterable[str]) -> None:
        self._files = {os.fsencode(f"{world}/{path}") for path in paths}
        self._endings = (_JOB, _PARK, _STALE, *(os.path.basename(path) for path in self._files))
        self._is_ahead = True
        self.message: bytes | None = None

    def check(self, path: bytes, name: str, call: tuple[int, ...]) -> None:
        """Another spelling of a file is let through, and is then among the observations."""
        if not path.endswith(self._endings):
            return
        if path == _STALE:
            raise SandboxError("What the job did before it parked does not hold in its new world.")
        is_used = name not in _LOOKS and os.path.normpath(path) in self._files
        if self._is_ahead and (is_used or path in (_PARK, _JOB)):
            self._is_ahead = False
            raise Reached(call)
        if path == _JOB and self.message is not None and name.startswith("open"):
            raise WantsJob

    def give_job(self, call: Call) -> int:
        message, self.message = self.message or b"", None
        with open(kernel.memory_file(), "wb") as file:
            file.write(message)
            file.seek(0)
            return call.give(file.fileno(), os.O_CLOEXEC)


class Stopped:
    """The launcher's descendants, stopped so that they take no processor time."""

    def __init__(self, held_thread: int, cleanup: contextlib.ExitStack) -> None:
        import psutil

        from cloche_sandbox.watchdog import own_memory_bytes

        self._ended = select.poll()
        self.memory_bytes = 0
        self._pids: set[int] = set()
        # One may fork before it stops.
        while new := {each.pid for each in psutil.Process().children(recursive=True)} - self._pids:
            self._pids |= new
            for pid in new:
                with contextlib.suppress(ProcessLookupError, psutil.Error):
                    process = kernel.open_process(pid)
                    cleanup.callback(os.close, process)
                    # The held thread takes no signal, so another must begin the stop.
                    threads = (each.id for each in psutil.Process(pid).threads())
                    os.kill(next((t for t in threads if t != held_thread), pid), signal.SIGSTOP)
                    self._ended.register(process, select.POLLIN)
                    self.memory_bytes += own_memory_bytes(psutil.Process(pid))
        self._ended_before = self._ended.poll(0)

    def resume(self) -> None:
        if self._ended.poll(0) != self._ended_before:
            raise SandboxError("A process was ended from outside while its job was parked.")
        # A child goes first, since it is as a rule what the others wait for.
        for pid in sorted(self._pids, reverse=True):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
