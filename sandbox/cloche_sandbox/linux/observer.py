"""Answers seccomp notifications, and records the paths that they name."""

import contextlib
import errno
import fcntl
import functools
import os
import struct
import sys
from collections.abc import Callable, Collection, Mapping

from cloche_sandbox.job import MARK, Access, Observations
from cloche_sandbox.limits import OBSERVED_BYTES
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.callers import AT_FDCWD, INT, Call, Emulator, Memory, absolute
from cloche_sandbox.linux.calls import (
    ADDRESS_CALLS,
    ALLOW_ALL,
    CHANGING_CALLS,
    FREEING_CALLS,
    OPEN_FLAGS,
    PATH_CALLS,
)
from cloche_sandbox.linux.journaling import PREFIXES, Journaling
from cloche_sandbox.linux.loose_links import LooseLinks
from cloche_sandbox.linux.parking import Place, WantsJob
from cloche_sandbox.linux.tracker import Tracker

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_RECEIVE, _SEND, _STILL_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_SYNC_WAKE_UP = _CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_EMPTY_NOTIFICATION = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("QqiI")
# A call's arguments start at this field of a notification.
_ARGUMENTS = 6
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
_DNS_PORT = 53
_REPLACED, _LINKED = int(Access.REPLACED), int(Access.LINKED)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MARK = MARK.encode()
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def install(seccomp_number: int, program: bytes) -> int:
    """Has this process's calls reported, and returns the listener."""
    try:
        return kernel.install_filter(seccomp_number, program, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        # Linux 5.19 added the second flag.
        return kernel.install_filter(seccomp_number, program, _NEW_LISTENER)


@functools.cache
def is_possible(seccomp_number: int) -> bool:
    """A process can have only one listener, and an ancestor such as WSL2's init may hold it."""

    def trial() -> None:
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
        install(seccomp_number, ALLOW_ALL)

    return kernel.succeeds(trial)


class Observer:
    """Serves the listener of one sandbox."""

    def __init__(
        self,
        listener: int,
        names: dict[int, str],
        *,
        on_exec: Callable[[int], Collection[int]] | None,
        before_freeing: Callable[[], None],
        emulators: Mapping[str, Emulator],
        links: LooseLinks | None,
    ) -> None:
        """With `on_exec`, calls are let be until it says of a pid that it is the program.

        It says so by naming the confinement's own processes, whose calls are never recorded.
        """
        self._listener = listener
        self._calls = {
            number: (
                name,
                PATH_CALLS.get(name, ()),
                OPEN_FLAGS.get(name),
                name in ADDRESS_CALLS or name in emulators,
            )
            for number, name in names.items()
        }
        self._on_exec = on_exec
        self._own: Collection[int] = ()
        self._before_freeing = before_freeing
        self._emulators = emulators
        self._links = links
        self._recording = False
        self._paths: dict[bytes, int] = {}
        self._changed: set[bytes] = set()
        self._tracker: Tracker | None = None
        # With one, `answer` raises `Reached` when the job gets there.
        self.place: Place | None = None
        self._journaling: Journaling | None = None
        self._room_bytes = OBSERVED_BYTES
        self._complete = False
        self._wanted_network = False
        self._dialled, self._bound = set[int](), set[int]()
        self._memory = Memory()
        # Linux 6.6 and later can switch straight between the caller and us.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)

    def begin(self, tracker: Tracker | None = None) -> None:
        self._tracker = tracker
        self._recording = self._complete = True

    @property
    def has_recorded(self) -> bool:
        return bool(self._paths)

    def observations(self, world: str) -> Observations | None:
        if not self._complete:
            return None
        paths = {os.fsdecode(path): access for path, access in self._named().items()}
        journal = self._journaling.journal() if self._journaling else None
        ports = frozenset(self._dialled), frozenset(self._bound)
        changed = frozenset(map(os.fsdecode, self._changed))
        return Observations(world, paths, self._wanted_network, journal, *ports, changed)

    def _named(self) -> dict[bytes, int]:
        return self._tracker.all_paths() if self._tracker else self._paths

    def answer(self) -> None:
        """Handles one notification. This is the hot path: a file makes thousands."""
        try:
            call = _NOTIFICATION.unpack(fcntl.ioctl(self._listener, _RECEIVE, _EMPTY_NOTIFICATION))
        except (FileNotFoundError, InterruptedError):
            return  # The caller was interrupted, and its call did not run.
        self.handle(call)

    def handle(self, call: tuple[int, ...]) -> None:
        name, operands, flags_at, special = self._calls[call[3]]
        thread = call[1]
        result = None
        if self._on_exec and name == "execve" and (own := self._on_exec(thread)):
            self._on_exec, self._own = None, own
        if not self._on_exec and thread not in self._own:
            writing = call[_ARGUMENTS + flags_at] & _WRITING if flags_at else 0
            replaces = _REPLACED if writing & os.O_TRUNC else 0
            is_change = writing != 0 or name in CHANGING_CALLS
            try:
                if self._recording:
                    if self._tracker:
                        self._paths = self._tracker.paths_of(thread, name)
                    for directory_at, path_at, access in operands:
                        self._operand(call, directory_at, path_at, access | replaces, is_change)
                    if special and name in ADDRESS_CALLS:
                        self._address(call, name)
            except OSError:
                self._lose_sight(call[0])
            except WantsJob:
                assert self.place
                result = self._emulate(name, call, self.place.give_job)
            if name in FREEING_CALLS or replaces:
                self._before_freeing()
            if special and name in self._emulators and result is None:
                result = self._emulate(name, call, self._emulators[name])
        if result is None:
            response = _RESPONSE.pack(call[0], 0, 0, _CONTINUE)
        else:
            response = _RESPONSE.pack(call[0], max(result, 0), min(result, 0), 0)
        try:  # noqa: SIM105 (contextlib.suppress costs a microsecond)
            fcntl.ioctl(self._listener, _SEND, response)
        except FileNotFoundError:
            pass

    def _emulate(self, name: str, call: tuple[int, ...], emulator: Emulator) -> int | None:
        """An error is a negative result, as in the kernel."""
        waiting = Call(name, call[1], call[_ARGUMENTS:], self._memory, self._listener, call[0])
        try:
            return emulator(waiting)
        except OSError as error:
            return -(error.errno or errno.EINVAL)

    def _lose_sight(self, notification: int) -> None:
        """A caller that was killed meanwhile learnt nothing. Any other may have."""
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, _STILL_VALID, struct.pack("Q", notification))
            self._complete = False

    def _operand(
        self,
        call: tuple[int, ...],
        directory_at: int | None,
        path_at: int | None,
        access: int,
        is_change: bool,
    ) -> None:
        path = b""
        if path_at is not None:
            address = call[_ARGUMENTS + path_at]
            path = self._memory.read_path(call[1], address) if address else b""
            # This is fstat or the like, on a descriptor whose opening was recorded.
            if not path and (access == Access.EXAMINED or directory_at is None):
                return
        if path[:1] != b"/":
            directory = AT_FDCWD if directory_at is None else call[_ARGUMENTS + directory_at]
            path = absolute(call[1], directory & INT, path)
        if path.startswith(PREFIXES):
            self._journaling = self._journaling or Journaling(self._named())
            self._journaling.hear(call[1], path)
            return
        if access & _LINKED:
            access = self._link(call, path, access)
        elif (links := self._links) and links.names:
            access = links.used(path, access)
        if self.place:
            self.place.check(path, self._calls[call[3]][0], call)
        if self._journaling:
            self._journaling.record(call[1], path, access, is_change)
        if is_change:
            self._changed.add(path)
        known = self._paths.get(path)
        if self._tracker and path.startswith(_MARK):
            self._tracker.mark(call[1], os.fsdecode(path.removeprefix(_MARK)))
        elif known is None:
            self._add(path, access)
        elif access & ~known:
            self._paths[path] = known | access

    def _link(self, call: tuple[int, ...], path: bytes, access: int) -> int:
        """Gives the access to a new link. Where that counts, its target has the same."""
        target = self._memory.read_path(call[1], call[_ARGUMENTS])
        if self._links:
            access = self._links.made(path, target, access)
        if access & _LINKED:
            self._also(call[1], os.path.join(os.path.dirname(path), target), access)
        return access

    def _also(self, thread: int, path: bytes, access: int) -> None:
        """Records a path that a call names and neither opens nor changes."""
        self._add(path, access)
        if self._journaling:
            self._journaling.record(thread, path, access, False)

    def _add(self, path: bytes, access: int) -> None:
        self._room_bytes -= len(path) + 32
        if self._room_bytes < 0:
            self._complete = self._recording = False
        elif path[:1] == b"/":  # Otherwise it is a pipe or a socket, which has no names below it.
            self._paths[path] = self._paths.get(path, 0) | access

    def _address(self, call: tuple[int, ...], name: str) -> None:
        pointer, length = call[_ARGUMENTS + ADDRESS_CALLS[name] :][:2]
        address = self._memory.read_socket_address(call[1], pointer, length)
        family = int.from_bytes(address[:2], sys.byteorder)
        if family == _AF_UNIX:
            if path := address[2:].partition(b"\0")[0]:
                self._also(call[1], absolute(call[1], AT_FDCWD, path), int(Access.EXAMINED))
        elif family in (_AF_INET, _AF_INET6):
            host = address[4:8] if family == _AF_INET else address[8:24]
            port = int.from_bytes(address[2:4])
            if name == "bind":
                self._bound.add(port)
            elif is_outside(host, port):
                self._wanted_network = True
            else:
                self._dialled.add(port)


def is_outside(host: bytes, port: int) -> bool:
    host = host.removeprefix(_IPV4_IN_IPV6)
    number = int.from_bytes(host)
    local = number == 0 or (number >> 24 == 127 if len(host) == 4 else number == 1)
    # With no name server configured, a look-up of an outside name goes to loopback.
    return not local or port == _DNS_PORT
