"""Confines each program with sandbox-exec, on a clone of its world."""

import contextlib
import functools
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cloche_sandbox.contract import Setup
from cloche_sandbox.copied.backend import PLACES, Cell, CopyingBackend
from cloche_sandbox.copied.supervisor import Streams
from cloche_sandbox.job import Boot, SandboxError
from cloche_sandbox.macos import processes
from cloche_sandbox.macos.plan import GREETING, SeatbeltPlan, seatbelt_plan
from cloche_sandbox.profile import Profile
from cloche_sandbox.world import remove_tree

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_LIMITS = (
    ("address_space", "RLIMIT_AS"),
    ("cpu_time", "RLIMIT_CPU"),
    ("data_size", "RLIMIT_DATA"),
    ("file_size", "RLIMIT_FSIZE"),
    ("open_files", "RLIMIT_NOFILE"),
    ("stack_size", "RLIMIT_STACK"),
    ("user_processes", "RLIMIT_NPROC"),
)


class Seatbelt(CopyingBackend):
    """The `Backend` of macOS."""

    enforced = ("files", "network")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._directory = ""
        self._reaper: subprocess.Popen[bytes] | None = None

    def plan(self, profile: Profile, boot: Boot) -> str:
        plan, limits = seatbelt_plan(profile, boot, "<private>"), profile.limits
        lines = [
            f"{SANDBOX_EXEC}, with this policy:",
            plan.policy,
            *(f"-D {name}={shlex.quote(path)}" for name, path in plan.parameters.items()),
            f"world: a {'read-only ' * (profile.world == 'read-only')}clone",
            f"watchdog: {limits.memory_bytes} bytes of memory, {limits.disk_bytes} of disk",
            f"watchdog: {limits.processes} processes and threads",
            *(f"variable: {name}={shlex.quote(value)}" for name, value in plan.env.items()),
            f"run: {shlex.join(plan.argv)}",
        ]
        return "\n".join(lines)

    def host_limits(self, profile: Profile) -> dict[str, str]:
        """None is reset here, so the dispatch names each one that is set."""
        if sys.platform == "win32":
            return {}
        import resource

        found = {name: resource.getrlimit(getattr(resource, each))[0] for name, each in _LIMITS}
        return {name: str(soft) for name, soft in found.items() if soft != resource.RLIM_INFINITY}

    def network_script(self, port: int) -> str:
        return f"if true 5<>/dev/tcp/127.0.0.1/{port}; then echo open; else echo closed; fi >&3"

    def _cell(self, profile: Profile, boot: Boot, cleanup: contextlib.ExitStack) -> Cell:
        if not os.path.exists(SANDBOX_EXEC):
            raise SandboxError(f"The seatbelt backend needs macOS and its {SANDBOX_EXEC}.")
        private = tempfile.mkdtemp(prefix="", dir=self._reaped_directory())
        cleanup.callback(remove_tree, private)
        for name in PLACES:
            os.mkdir(f"{private}/{name}")
        profile = replace(profile, read_only=tuple(map(os.path.realpath, profile.read_only)))
        plan = seatbelt_plan(profile, replace(boot, root=os.path.realpath(boot.root)), private)
        return Cell(private, functools.partial(_Session, plan, private))

    def _reaped_directory(self) -> str:
        with self._lock:
            if not self._directory:
                # Its path is short, since tests put Unix sockets beneath it.
                self._directory = os.path.realpath(tempfile.mkdtemp(prefix="cloche-", dir="/tmp"))
            if not self._reaper or self._reaper.poll() is not None:
                command = [sys.executable, "-P", "-m", "cloche_sandbox.macos.reaper"]
                self._reaper = self._shared.enter_context(
                    subprocess.Popen(
                        [*command, self._directory], stdin=subprocess.PIPE, start_new_session=True
                    )
                )
        return self._directory


class _Session:
    greeting = GREETING.encode()

    def __init__(self, plan: SeatbeltPlan, private: str, streams: Streams) -> None:
        self._private = private
        with Path(private, processes.LEADER).open("w") as leader:
            self._process = subprocess.Popen(
                [SANDBOX_EXEC, *plan.arguments()],
                stdin=streams.message,
                stdout=streams.output,
                stderr=streams.report,
                cwd=plan.directory,
                env={},
                umask=0o022,
                start_new_session=True,
            )
            leader.write(str(self._process.pid))

    def wait(self, timeout_s: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout_s)
        return None

    def pids(self) -> list[int]:
        return processes.members(self._private)

    def limit_hit(self) -> None:
        """macOS enforces none."""

    def usage(self) -> tuple[float, int]:
        return 0.0, 0

    def end(self) -> int:
        self._process.kill()
        processes.kill_members(self._private)
        code = self._process.wait()
        return code if code >= 0 else 128 - code
