"""Answers seccomp notifications, and records the paths that they name."""

import contextlib
import ctypes
import fcntl
import os
import struct
import sys
from collections.abc import Callable, Sequence

from cloche_sandbox.job import MARK, Access, Observations
from cloche_sandbox.limits import OBSERVED_BYTES
from cloche_sandbox.linux.calls import ADDRESS_CALLS, FREEING_CALLS, OPEN_FLAGS, PATH_CALLS
from cloche_sandbox.linux.kernel import libc
from cloche_sandbox.linux.tracker import Tracker

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_RECEIVE, _SEND, _STILL_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_SYNC_WAKE_UP = _CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_EMPTY_NOTIFICATION = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("QqiI")
# Where a call's arguments start in a notification.
_ARGUMENTS = 6
_INT = 0xFFFFFFFF
AT_FDCWD = -100 & _INT
_PATH_MAX, _USUAL_PATH_BYTES = 4096, 256
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
_DNS_PORT = 53
_MARK = MARK.encode()
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"

# Does a call in the program's place, given its name, thread and arguments. Returns an errno or 0.
Emulator = Callable[["Observer", str, int, Sequence[int]], int]


class Observer:
    def __init__(
        self,
        listener: int,
        names: dict[int, str],
        *,
        on_exec: Callable[[int], bool],
        before_freeing: Callable[[], None],
        emulators: dict[str, Emulator],
    ) -> None:
        """Calls go unrecorded until `on_exec`, given a pid, says that it is the program."""
        self._listener = listener
        self._calls = {
            number: (
                name,
                PATH_CALLS.get(name, ()),
                OPEN_FLAGS.get(name),
                name in FREEING_CALLS or name in ADDRESS_CALLS or name in emulators,
            )
            for number, name in names.items()
        }
        self._on_exec = on_exec
        self._before_freeing = before_freeing
        self._emulators = emulators
        self.started = False
        self._recording = False
        self._paths: dict[bytes, int] = {}
        self._tracker: Tracker | None = None
        self._room_bytes = OBSERVED_BYTES
        self._complete = False
        self._wanted_network = False
        self._buffer = ctypes.create_string_buffer(_PATH_MAX)
        self._view = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)()
        # Linux 6.6 and later can switch straight between the caller and us.
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)

    def begin(self, tracker: Tracker | None = None) -> None:
        self._tracker = tracker
        self._recording = self._complete = True

    def observations(self, world: str) -> Observations | None:
        if not self._complete:
            return None
        named = self._tracker.all_paths() if self._tracker else self._paths
        paths = {os.fsdecode(path): access for path, access in named.items()}
        return Observations(world, paths, self._wanted_network)

    def answer(self) -> None:
        """Handles one notification. This is the hot path: a file makes thousands."""
        try:
            call = _NOTIFICATION.unpack(fcntl.ioctl(self._listener, _RECEIVE, _EMPTY_NOTIFICATION))
        except (FileNotFoundError, InterruptedError):
            return  # The caller was interrupted, and its call did not run.
        name, operands, flags_at, special = self._calls[call[3]]
        thread = call[1]
        error, flags = 0, _CONTINUE
        if not self.started:
            self.started = name == "execve" and self._on_exec(thread)
        if self.started:
            try:
                if self._recording:
                    if self._tracker:
                        self._paths = self._tracker.paths_of(thread, name)
                    for directory_at, path_at, access in operands:
                        self._operand(call, directory_at, path_at, access)
                    if special and name in ADDRESS_CALLS:
                        self._address(call, name)
            except OSError:
                self._lose_sight(call[0])
            if special or (flags_at and call[_ARGUMENTS + flags_at] & os.O_TRUNC):
                if name in self._emulators:
                    error, flags = self._emulators[name](self, name, thread, call[_ARGUMENTS:]), 0
                elif name not in ADDRESS_CALLS:
                    self._before_freeing()
        try:  # noqa: SIM105 (contextlib.suppress costs a microsecond)
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(call[0], 0, -error, flags))
        except FileNotFoundError:
            pass

    def _lose_sight(self, notification: int) -> None:
        """A caller that was killed meanwhile learnt nothing. Any other may have."""
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, _STILL_VALID, struct.pack("Q", notification))
            self._complete = False

    def _operand(
        self, call: tuple[int, ...], directory_at: int | None, path_at: int | None, access: int
    ) -> None:
        path = b""
        if path_at is not None:
            address = call[_ARGUMENTS + path_at]
            path = self.read_path(call[1], address) if address else b""
            # This is fstat or the like, on a descriptor whose opening was recorded.
            if not path and (access == Access.EXAMINED or directory_at is None):
                return
        if path[:1] != b"/":
            directory = AT_FDCWD if directory_at is None else call[_ARGUMENTS + directory_at]
            path = self._absolute(call[1], directory & _INT, path)
        known = self._paths.get(path)
        if self._tracker and path.startswith(_MARK):
            self._tracker.mark(call[1], os.fsdecode(path.removeprefix(_MARK)))
        elif known is None:
            self._add(path, access)
        elif access & ~known:
            self._paths[path] = known | access

    def _add(self, path: bytes, access: int) -> None:
        self._room_bytes -= len(path) + 32
        if self._room_bytes < 0:
            self._complete = self._recording = False
        elif path[:1] == b"/":  # Otherwise it is a pipe or a socket, which has no names below it.
            self._paths[path] = self._paths.get(path, 0) | access

    def _absolute(self, thread: int, directory: int, path: bytes) -> bytes:
        base = os.readlink(descriptor_link(thread, directory))
        return base.rstrip(b"/") + b"/" + path if path else base

    def _address(self, call: tuple[int, ...], name: str) -> None:
        pointer, length = call[_ARGUMENTS + ADDRESS_CALLS[name] :][:2]
        address = self.read(call[1], pointer, min(length & _INT, 128))
        family = int.from_bytes(address[:2], sys.byteorder)
        if family == _AF_UNIX:
            if path := address[2:].partition(b"\0")[0]:
                absolute = path if path[:1] == b"/" else self._absolute(call[1], AT_FDCWD, path)
                self._add(absolute, int(Access.EXAMINED))
        elif family in (_AF_INET, _AF_INET6) and name != "bind":
            host = address[4:8] if family == _AF_INET else address[8:24]
            self._wanted_network |= is_outside(host, int.from_bytes(address[2:4]))

    def read(self, thread: int, address: int, size_bytes: int) -> bytes:
        """Stops early at the end of the caller's mapped memory."""
        remote = self._remote
        remote[0] = address
        remote[1] = size_bytes
        count = libc.process_vm_readv(thread, self._local, 1, remote, 1, 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), "process_vm_readv")
        return self._view[:count].tobytes()

    def read_path(self, thread: int, address: int) -> bytes:
        path, end, _ = self.read(thread, address, _USUAL_PATH_BYTES).partition(b"\0")
        return path if end else self.read(thread, address, _PATH_MAX).partition(b"\0")[0]


def is_outside(host: bytes, port: int) -> bool:
    host = host.removeprefix(_IPV4_IN_IPV6)
    number = int.from_bytes(host)
    local = number == 0 or (number >> 24 == 127 if len(host) == 4 else number == 1)
    # With no name server configured, a look-up of an outside name goes to loopback.
    return not local or port == _DNS_PORT


def descriptor_link(thread: int, descriptor: int) -> bytes:
    if descriptor == AT_FDCWD:
        return b"/proc/%d/cwd" % thread
    return b"/proc/%d/fd/%d" % (thread, descriptor)
