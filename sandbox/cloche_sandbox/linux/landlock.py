"""A Landlock sandbox, from inside its launcher: a private directory, and rules that hold to it."""

import contextlib
import errno
import functools
import os
import resource
import signal
import socket
import stat
import struct
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from cloche_sandbox.job import MESSAGE_FD, Job, SandboxError
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.host_twins import covering, host_twins
from cloche_sandbox.linux.observer import AT_FDCWD, Emulator, Observer, descriptor_link
from cloche_sandbox.linux.plan import PRIVATE, PRIVATE_WORLD
from cloche_sandbox.linux.wire import Settings, Start
from cloche_sandbox.watchdog import disk_usage_bytes
from cloche_sandbox.world import copy_world, remove_tree
from cloche_sandbox.written import WrittenFiles, in_copy

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
# Every right of version 3, the first that covers truncation.
_EVERYTHING = (1 << 15) - 1
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS, _SCOPES_VERSION = 3, 6
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_LOADER_CACHE = "/etc/ld.so.cache"
_HOST_FACTS = (_LOADER_CACHE, "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")
_AT_SYMLINK_NOFOLLOW, _INT = 0x100, 0xFFFFFFFF


def version() -> int:
    try:
        return kernel.syscall("Landlock", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def version_lack(*, own_user: bool) -> str | None:
    """Sandboxes that share the daemon's user need Landlock to stop their signals."""
    needed, linux = (3, "6.2") if own_user else (_SCOPES_VERSION, "6.12")
    if (found := version()) >= needed:
        return None
    return (
        f"Landlock version {needed} is needed, and this host has {found or 'none'}. "
        f"Use Linux {linux} or later, with `landlock` in the kernel's `lsm=` list."
    )


def _ruleset(rules: dict[str, int]) -> int:
    scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version() >= _SCOPES_VERSION else 0
    handled = struct.pack("QQQ", _EVERYTHING, 0, scopes)
    ruleset = kernel.syscall("Landlock", _CREATE_RULESET, handled, len(handled), 0)
    for path, rights in rules.items():
        with contextlib.suppress(FileNotFoundError):
            opened = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights & (-1 if os.path.isdir(path) else _FOR_FILES), opened)
            kernel.syscall("Landlock", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(opened)
    return ruleset


class _SharedRules:
    """The rules for each of a root's host files, which a launcher makes once for many sandboxes.

    A sandbox may do only what both these and its own rules allow. These allow every sandbox's
    private directory, and its own allow whole directories of programs, so together they are exact.
    """

    def __init__(self, root: str, read_only: tuple[str, ...], directory: str) -> None:
        self._root = root
        self._directory = directory
        self._others = dict.fromkeys((root, *read_only, _LOADER_CACHE, "/proc"), _READ)
        self._others |= dict.fromkeys(_DEVICES, _FOR_FILES) | {directory: _EVERYTHING}
        self.around_twins: set[str] = set()
        self.ruleset = -1
        self._stamps: object = None

    def refresh(self) -> None:
        """A rule holds for an inode, so it is made again when an installer has replaced a file."""
        if self._stamps != self._look():
            twins = tuple(host_twins(self._root))
            self.around_twins = covering(twins, self._directory)
            stamps, ruleset = self._look(), _ruleset(dict.fromkeys(twins, _READ) | self._others)
            self.__del__()
            self._stamps, self.ruleset = stamps, ruleset

    def _look(self) -> object:
        inodes = [os.stat(path).st_ino for path in self._others if os.path.exists(path)]
        return inodes, [os.stat(p).st_ctime_ns for p in self.around_twins if os.path.exists(p)]

    def __del__(self) -> None:
        if self.ruleset >= 0:
            os.close(self.ruleset)


_shared_rules = functools.lru_cache(8)(_SharedRules)


class LandlockCell:
    own_processes = 0

    def __init__(self, settings: Settings, start: Start, cleanup: contextlib.ExitStack) -> None:
        if lack := version_lack(own_user=bool(settings.owner)):
            raise SandboxError(lack)
        self._plan = plan = start.plan
        self._filters = start.filters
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
        self._shared = _shared_rules(plan.root, (*plan.read_only,), settings.directory)
        self._shared.refresh()
        # Landlock does not cover modes and times. A user of their own keeps sandboxes off the
        # host's; otherwise we make those calls for them.
        emulated = () if self._owner else ("chmod", "fchmod", "fchmodat", "utimensat")
        self.emulators: dict[str, Emulator] = dict.fromkeys(emulated, self._change_metadata)

    def open_world(self, job: Job) -> None:
        # Out of a running program's reach, or it could put a link in the way of our writes.
        os.mkdir(copy := f"{self._private}/copy")
        if self._owner:
            os.chown(copy, *self._owner)
        copy_world(job, copy, self._owner)
        os.rename(copy, self.world)
        self._given_bytes = disk_usage_bytes(self._private)

    def written_files(self, keep_in: str) -> WrittenFiles:
        return in_copy(self.world, keep_in, self._plan.limits.disk_bytes)

    def _rules(self) -> dict[str, int]:
        world = os.path.dirname(self.world)
        readable = *self._shared.around_twins, self._plan.root, world, *self._plan.read_only
        rules = dict.fromkeys((*readable, *_HOST_FACTS), _READ)
        rules |= dict.fromkeys(_DEVICES, _FOR_FILES)
        return rules | dict.fromkeys(self._writable, _EVERYTHING)

    def enter(self) -> Callable[[], NoReturn]:
        """In the forked child, while it still has its privileges. Returns its last step."""
        ruleset = _ruleset(self._rules())
        os.setsid()
        os.set_inheritable(MESSAGE_FD + 1, False)
        os.chdir(self._place(self._plan.directory or "/"))
        limits = self._plan.limits
        kernel.lower_limit(0, resource.RLIMIT_FSIZE, limits.disk_bytes)
        # This limit counts all of the user's threads, so it is only a backstop for the watchdog.
        with open("/proc/loadavg") as file:
            threads = int(file.read().split()[3].partition("/")[2])
        kernel.lower_limit(0, resource.RLIMIT_NPROC, threads + 4 * limits.processes + 1024)
        return lambda: self._execute(ruleset)

    def _place(self, text: str) -> str:
        return text.replace(PRIVATE, self._private)

    def _execute(self, ruleset: int) -> NoReturn:
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        for each in (self._shared.ruleset, ruleset):
            kernel.syscall("Landlock", _RESTRICT_SELF, each, 0)
        kernel.install_filter(self._filters.seccomp_number, self._filters.confining)
        # The canary's shell cannot make sockets, so each sandbox tries for itself.
        for family in (
            socket.AF_UNIX,
            *(() if self._plan.network == "host" else (socket.AF_INET,)),
        ):
            with contextlib.suppress(PermissionError), socket.socket(family):
                raise SandboxError("The seccomp filter let a socket through")
        argv = [self._place(argument) for argument in self._plan.argv]
        os.execve(argv[0], argv, {name: self._place(v) for name, v in self._plan.env.items()})

    def _change_metadata(
        self, observer: Observer, name: str, thread: int, arguments: Sequence[int]
    ) -> int:
        """Acts on the very file that it checked, so the program cannot swap it meanwhile."""
        if name == "chmod":
            arguments = (AT_FDCWD, *arguments)
        elif name == "fchmod":
            arguments = (arguments[0], 0, arguments[1])
        directory, pointer, value, flags = (*arguments, 0)[:4]
        no_follow = name == "utimensat" and flags & _AT_SYMLINK_NOFOLLOW
        try:
            path = observer.read_path(thread, pointer) if pointer else b""
            link = descriptor_link(thread, directory & _INT)
            path = os.path.join(link, path) if path else link
            opened = os.open(path, os.O_PATH | (os.O_NOFOLLOW if no_follow else 0))
            try:
                file = f"/proc/self/fd/{opened}"
                if not f"{os.readlink(file)}/".startswith(tuple(f"{p}/" for p in self._writable)):
                    return errno.EPERM
                if name == "utimensat":
                    times = observer.read(thread, value, 32).ljust(32, b"\0") if value else None
                    kernel.set_times(file, times)
                else:
                    os.chmod(file, stat.S_IMODE(value & 0xFFFF))
            finally:
                os.close(opened)
        except OSError as error:
            return error.errno or errno.EPERM
        return 0

    def cap_processes(self, pid: int) -> None:
        """Done in `enter`."""

    def disk_full(self, *, thorough: bool) -> bool:
        allowed = self._given_bytes + self._plan.limits.disk_bytes
        return thorough and disk_usage_bytes(self._private) >= allowed

    def files_in_memory_bytes(self) -> int:
        return 0

    def ran_program(self, status: bytes) -> bool:
        return not status
