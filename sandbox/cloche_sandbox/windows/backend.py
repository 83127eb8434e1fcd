"""Gives each program an AppContainer of its own, inside a Job object, on a copy of its world."""

import contextlib
import functools
import os
import sys
from pathlib import Path

from cloche_sandbox.contract import Setup
from cloche_sandbox.copied.backend import PLACES, Cell, CopyingBackend
from cloche_sandbox.job import Boot, SandboxError
from cloche_sandbox.profile import Profile
from cloche_sandbox.windows import access
from cloche_sandbox.windows.host_changes import HostChanges, remove_sandbox
from cloche_sandbox.windows.plan import Folders, container_plan
from cloche_sandbox.windows.tree import JobTree


class AppContainer(CopyingBackend):
    """The `Backend` of Windows."""

    # A job caps processes, but the limit counts threads too.
    enforced = ("files", "network", "memory", "tree_kill")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._host_changes: HostChanges | None = None

    def plan(self, profile: Profile, boot: Boot) -> str:
        folders = Folders("<private>", boot.root, "<Windows>", "<LocalAppData>")
        plan, limits = container_plan(profile, boot, folders), profile.limits
        lines = [
            "AppContainer: a new one, deleted after the run",
            f"network capabilities: {', '.join(plan.capabilities) or 'none'}",
            *(f"may read: {path}" for path in (boot.root, folders.private, *profile.read_only)),
            *(f"may write: {path}" for path in (*plan.writable, "the AppContainer's own folder")),
            f"child processes: {'allowed' if profile.child_processes else 'refused'}",
            f"Job object: kill on close, {limits.memory_bytes} bytes, {limits.processes} processes",
            f"watchdog: {limits.disk_bytes} bytes of disk, {limits.processes} threads",
            *(f"variable: {name}={value}" for name, value in plan.env.items()),
            f"run: {plan.command_line}",
        ]
        return "\n".join(lines)

    def network_script(self, port: int) -> str:
        # curl gives 7 when it is refused and 28 when it is ignored. Without curl, nothing is said.
        connect = f"curl.exe --silent --max-time 1 http://127.0.0.1:{port}/"
        return f"{connect} & if errorlevel 7 if not errorlevel 29 echo closed"

    def _cell(self, profile: Profile, boot: Boot, cleanup: contextlib.ExitStack) -> Cell:
        windows, local = os.environ.get("SYSTEMROOT"), os.environ.get("LOCALAPPDATA")
        if sys.platform != "win32" or not windows or not local:
            raise SandboxError("The appcontainer backend needs Windows, with LOCALAPPDATA set.")
        with self._lock:
            if not self._host_changes:
                self._host_changes = HostChanges(
                    Path(local, "cloche-journals"), Path(windows).anchor
                )
                self._shared.callback(self._host_changes.close)
            root = self._host_changes.root(boot.root)
            readers = [self._host_changes.reader(path) for path in (root, *profile.read_only)]
        private = self._host_changes.new_directory()
        cleanup.callback(remove_sandbox, private)
        name = os.path.basename(private)
        container = access.create_container(name)
        plan = container_plan(profile, boot, Folders(private, root, windows, local))
        # The grants come first, so that what is put in these folders later inherits them.
        access.grant(private, container, access.READ)
        for place in PLACES:
            os.mkdir(os.path.join(private, place))
        for path in plan.writable:
            access.grant(path, container, access.WRITE)
        sids = [container, access.EXAMINER, *readers, *plan.capabilities]
        # Windows gives each AppContainer a folder, and points TEMP into it.
        folder = os.path.join(local, "Packages", name)
        return Cell(private, functools.partial(JobTree, profile, plan, sids), (folder,))
