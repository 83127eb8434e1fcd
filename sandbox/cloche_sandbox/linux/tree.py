"""A launcher's process tree: starting it, measuring it and ending it."""

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
from dataclasses import replace
from typing import NoReturn

from cloche_sandbox.job import Limit
from cloche_sandbox.linux import kernel, observer
from cloche_sandbox.linux.cell import Cell
from cloche_sandbox.linux.cgroups import Group
from cloche_sandbox.linux.wire import Settings, Start

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

# This is above every descriptor that a program is given.
_SPARE_FD = 16


class Tree:
    """The launcher adopts orphans, so every process of the sandbox descends from it."""

    def __init__(
        self, settings: Settings, start: Start, cell: Cell, cleanup: contextlib.ExitStack
    ) -> None:
        self._owner = settings.owner
        self._filters = start.filters
        self._cell = cell
        self._observed = observer.is_possible(start.filters.seccomp_number)
        self._limits = limits = start.plan.limits
        limits = replace(limits, processes=limits.processes + cell.own_processes)
        self.group = settings.delegation and Group(settings.delegation, start.name)
        if self.group:
            cleanup.callback(self.group.remove)
            self.group.create(limits)
        else:
            from cloche_sandbox.watchdog import Watchdog

            self._watchdog = Watchdog(limits)
        cleanup.callback(self.end)
        self.pid = 0
        self.exit_code = 128 + signal.SIGKILL
        self._reaped_cpu_s = 0.0
        self._largest_bytes = 0

    def spawn(self, descriptors: list[int]) -> int | None:
        """Starts the first process with these as 0, 1, 2... Returns its seccomp listener.

        The last descriptor is for the status. None means that this host has no listener to give,
        or that the child failed and said why.
        """
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self.pid = os.fork()
                if self.pid == 0:
                    self._become_sandbox(descriptors, theirs)
            listeners = socket.recv_fds(ours, 1, 1)[1]
        return listeners[0] if listeners else None

    def _become_sandbox(self, descriptors: list[int], channel: socket.socket) -> NoReturn:
        try:
            copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, _SPARE_FD) for each in descriptors]
            for number, copy in enumerate(copies):
                os.dup2(copy, number)
            if self.group:
                self.group.join()
            # When the host runs short of memory, a sandbox goes before the daemon.
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            if not (self._observed and self._cell.own_processes):
                self._cap_users_processes()
            execute = self._cell.enter()
            if self._owner:
                os.setgroups([])
                os.setgid(self._owner[1])
                os.setuid(self._owner[0])
            kernel.set_capabilities(0)
            kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
            if self._observed:
                listener = observer.install(self._filters.seccomp_number, self._filters.observing)
                # Nobody can answer a call until this arrives, and `socket.send_fds` may import.
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
                channel.sendmsg([b"."], [rights])
            execute()
        except BaseException as error:
            os.write(2, f"{error}\n".encode(errors="replace"))
            os.write(len(descriptors) - 1, b"failed")
        finally:
            os._exit(1)

    def _cap_users_processes(self) -> None:
        """This limit counts all of the user's threads, so it only backs up the watchdog."""
        with open("/proc/loadavg") as file:
            threads = int(file.read().split()[3].partition("/")[2])
        kernel.lower_limit(0, resource.RLIMIT_NPROC, threads + self._limits.process_margin)

    def resume(self) -> None:
        """Continues the processes that were stopped."""
        import psutil

        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.status() == psutil.STATUS_STOPPED:
                    process.resume()

    def limit_hit(self) -> Limit | None:
        if self.group:
            return self.group.limit_hit()
        import psutil

        tree = psutil.Process().children(recursive=True)
        return self._watchdog.look(tree, self._cell.files_in_memory_bytes())

    def usage(self) -> tuple[float, int]:
        """CPU seconds and peak memory."""
        if self.group:
            return self.group.cpu_s(), self.group.peak_memory_bytes()
        peak_bytes = max(self._largest_bytes, self._watchdog.peak_memory_bytes)
        return max(self._reaped_cpu_s, self._watchdog.cpu_s), peak_bytes

    def reap(self) -> bool:
        """Collects the children that have ended. Returns whether any are left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self._reaped_cpu_s += usage.ru_utime + usage.ru_stime
                self._largest_bytes = max(self._largest_bytes, usage.ru_maxrss << 10)
                if pid == self.pid:
                    code = os.waitstatus_to_exitcode(status)
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def end(self, listener: int | None = None) -> None:
        """Kills our children, and the orphans that this makes ours, until none is left.

        A listener hangs up once every process is exiting. Given one, that is enough: taking
        their namespaces apart is slow, and can wait.
        """
        while self.reap():
            children = children_of(os.getpid())
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            if not children:
                continue
            waiting = select.poll()
            waiting.register(first := kernel.open_process(children[0]), select.POLLIN)
            if listener is not None:
                waiting.register(listener, 0)
            ready = dict(waiting.poll())
            os.close(first)
            if listener in ready:
                return


def children_of(pid: int) -> list[int]:
    """It must have only one thread."""
    with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as file:
        return [int(each) for each in file.readall().split()]
