"""A Landlock sandbox, from inside its launcher: a private directory, and the step into it."""

import contextlib
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

from cloche_sandbox.job import MESSAGE_FD, Change, Job, Listing, SandboxError
from cloche_sandbox.linux import kernel, observer, rulesets, sockets
from cloche_sandbox.linux.callers import Call, Emulator
from cloche_sandbox.linux.calls import OPEN_FLAGS
from cloche_sandbox.linux.own_files import METADATA_CALLS, OwnFiles
from cloche_sandbox.linux.plan import PRIVATE, PRIVATE_WORLD
from cloche_sandbox.linux.wire import Settings, Start
from cloche_sandbox.watchdog import disk_usage_bytes
from cloche_sandbox.world import apply_changes, copy_world, remove_tree
from cloche_sandbox.written import WrittenFiles, in_copy

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_RESOLVER_FILES = ("hosts", "host.conf", "gai.conf", "nsswitch.conf")
# The rule for /proc/self covers only the first process, and any may ask these of itself.
_PROCESS_FILES = {
    f"/proc/self/{name}".encode(): name for name in ("cmdline", "limits", "stat", "statm", "status")
}


class LandlockCell:
    """A `Cell` that needs no namespace."""

    own_processes = 0

    def __init__(self, settings: Settings, start: Start, cleanup: contextlib.ExitStack) -> None:
        if lack := rulesets.version_lack(own_user=bool(settings.owner)):
            raise SandboxError(lack)
        self._plan = plan = start.plan
        self._filters = start.filters
        self._canary_port = start.canary_port
        self._owner = settings.owner
        self._private = f"{settings.directory}/{start.name.rpartition('-')[2]}"
        self.world = self._place(PRIVATE_WORLD)
        self.descriptors: list[int] = []
        self._given_bytes = 0
        cleanup.callback(remove_tree, self._private)
        places = [f"{self._private}/tmp", f"{self._private}/home", os.path.dirname(self.world)]
        for place in (self._private, *places):
            os.mkdir(place, 0o700 if place == self._private else 0o755)
            if self._owner:
                os.chown(place, *self._owner)
        self._writable = places if plan.world == "copy" else places[:2]
        for path in plan.read_only:
            if not os.path.exists(path):
                raise SandboxError(f"The profile's path {path} does not exist")
        self._observed = observer.is_possible(start.filters.seccomp_number)
        # Some runners must resolve localhost to start, and only a listener can serve frozen files.
        self._shown = *plan.read_only, *(() if self._observed else ("/etc/hosts",))
        self._shared = rulesets.shared(plan.root, self._shown, settings.directory)
        self._shared.refresh()
        self._frozen_files = {
            os.fsencode(path): plan.root + path
            for path in (f"/etc/{name}" for name in _RESOLVER_FILES)
            if plan.network != "host"
        }
        self.emulators: dict[str, Emulator] = dict.fromkeys(OPEN_FLAGS, self._open_stand_in)
        # What must be emulated and cannot be is refused.
        self._refused: list[str] = []
        files = OwnFiles(self._writable)
        # Landlock does not cover modes and times. A user of their own keeps sandboxes off the
        # host's; otherwise we make those calls for them.
        if not self._owner:
            self.emulators |= dict.fromkeys(METADATA_CALLS, files.change_metadata)
            self._refused += () if self._observed else METADATA_CALLS
        self._has_sockets = plan.network == "loopback" and self._observed and sockets.are_possible()
        if self._has_sockets:
            own = sockets.Sockets(files, self._owner)
            cleanup.callback(own.close)
            self.emulators |= own.emulators
        elif plan.network == "loopback":
            self._refused.append("socket")

    def open_world(self, job: Job) -> None:
        # The copy is made out of a running program's reach, or that could put a link in its way.
        os.mkdir(copy := f"{self._private}/copy")
        if self._owner:
            os.chown(copy, *self._owner)
        copy_world(job, copy, self._owner)
        os.rename(copy, self.world)
        self._given_bytes = disk_usage_bytes(self._private)

    def change_world(self, changes: Iterable[Change]) -> None:
        before_bytes = disk_usage_bytes(self._private)
        apply_changes(changes, self.world, self._owner)
        self._given_bytes += disk_usage_bytes(self._private) - before_bytes

    def written_files(self, keep_in: str) -> WrittenFiles:
        return in_copy(self.world, keep_in, self._plan.limits.disk_bytes)

    def kept_volume(self, keep_in: str) -> Listing:
        raise SandboxError("A Landlock sandbox has no volume.")

    def enter(self) -> Callable[[], NoReturn]:
        readable = self._plan.root, os.path.dirname(self.world), *self._shown
        ruleset = self._shared.narrowing(readable, self._writable)
        os.setsid()
        os.set_inheritable(MESSAGE_FD + 1, False)
        os.chdir(self._place(self._plan.directory or "/"))
        kernel.lower_limit(0, resource.RLIMIT_FSIZE, self._plan.limits.disk_bytes)
        return lambda: self._execute(ruleset)

    def _place(self, text: str) -> str:
        return text.replace(PRIVATE, self._private)

    def _execute(self, ruleset: int) -> NoReturn:
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        # Changing its user closed this process to the launcher, which must read its next calls.
        kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
        for each in (self._shared.ruleset, ruleset):
            rulesets.restrict_self(each)
        confining = self._filters.confining_without(self._refused)
        kernel.install_filter(self._filters.seccomp_number, confining)
        if self._canary_port:
            self._knock()
        argv = [self._place(argument) for argument in self._plan.argv]
        os.execve(argv[0], argv, {name: self._place(v) for name, v in self._plan.env.items()})

    def _knock(self) -> None:
        """The canary's shell cannot make sockets, so this tries its listener for it."""
        with contextlib.suppress(OSError), socket.socket() as trial:
            trial.connect(("127.0.0.1", self._canary_port))
        for kind in (socket.SOCK_DGRAM, *(() if self._has_sockets else (socket.SOCK_STREAM,))):
            for family in (socket.AF_UNIX, socket.AF_INET):
                with contextlib.suppress(PermissionError), socket.socket(family, kind):
                    raise SandboxError("The seccomp filter let a socket through")

    def _open_stand_in(self, call: Call) -> int | None:
        """There are no mounts, so the few files that stand in for the host's are handed over."""
        flags_at = OPEN_FLAGS[call.name]
        flags = call.arguments[flags_at]
        with contextlib.suppress(OSError):
            path = call.path(flags_at - 1)
            name = _PROCESS_FILES.get(path)
            stand_in = f"/proc/{call.thread}/{name}" if name else self._frozen_files.get(path)
            if stand_in and flags & os.O_ACCMODE == os.O_RDONLY:
                with open(stand_in, "rb", buffering=0) as file:
                    return call.give(file.fileno(), flags)
        return None

    def cap_processes(self, pid: int) -> None:
        """Without a user namespace, no limit counts only this sandbox's processes."""

    def disk_full(self, *, thorough: bool) -> bool:
        allowed = self._given_bytes + self._plan.limits.disk_bytes
        return thorough and disk_usage_bytes(self._private) >= allowed

    def files_in_memory_bytes(self) -> int:
        return 0

    def ran_program(self, status: bytes) -> bool:
        return not status
