"""Reaches into a thread that waits in a reported call: its memory, and its descriptors."""

import ctypes
import errno
import fcntl
import os
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cloche_sandbox.linux.kernel import libc

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

# An argument of type int fills only the lower half of its register.
INT = 0xFFFFFFFF
AT_FDCWD = -100 & INT
_PATH_MAX, _USUAL_PATH_BYTES = 4096, 256
_ADDRESS_BYTES = 128
_ADD_DESCRIPTOR = 0x40182103


class Memory:
    """Reads the memory of a sandbox's threads."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PATH_MAX)
        self._view = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)()

    def read(self, thread: int, address: int, size_bytes: int) -> bytes:
        """Stops early at the end of the thread's mapped memory."""
        remote = self._remote
        remote[0] = address
        remote[1] = size_bytes
        count = libc.process_vm_readv(thread, self._local, 1, remote, 1, 0)
        if count >= 0:
            return self._view[:count].tobytes()
        if (code := ctypes.get_errno()) != errno.EPERM or address > sys.maxsize:
            raise OSError(code, "process_vm_readv")
        # That call goes by our real user, and this file by our effective one.
        file = os.open(b"/proc/%d/mem" % thread, os.O_RDONLY)
        try:
            return os.pread(file, size_bytes, address)
        finally:
            os.close(file)

    def read_path(self, thread: int, address: int) -> bytes:
        path, end, _ = self.read(thread, address, _USUAL_PATH_BYTES).partition(b"\0")
        return path if end else self.read(thread, address, _PATH_MAX).partition(b"\0")[0]

    def read_socket_address(self, thread: int, address: int, size_bytes: int) -> bytes:
        return self.read(thread, address, min(size_bytes & INT, _ADDRESS_BYTES))


@dataclass(slots=True)
class Call:
    """A system call that waits for the launcher's answer."""

    name: str
    thread: int
    arguments: Sequence[int]
    memory: Memory
    listener: int
    identifier: int

    def path(self, argument: int) -> bytes:
        address = self.arguments[argument]
        return self.memory.read_path(self.thread, address) if address else b""

    def give(self, descriptor: int, flags: int) -> int:
        """Returns the caller's number for its copy. `flags` may hold O_CLOEXEC."""
        request = struct.pack("QIIII", self.identifier, 0, descriptor, 0, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, bytearray(request)))


# Makes a call in the program's place, and returns its result or raises its error. With None, the
# kernel makes it, and must itself refuse what is forbidden: the arguments can change meanwhile.
Emulator = Callable[[Call], int | None]


def descriptor_link(thread: int, descriptor: int) -> bytes:
    if descriptor == AT_FDCWD:
        return b"/proc/%d/cwd" % thread
    return b"/proc/%d/fd/%d" % (thread, descriptor)


def absolute(thread: int, directory: int, path: bytes) -> bytes:
    """The path as the thread would name it from its root. Links are not resolved."""
    if path[:1] == b"/":
        return path
    base = os.readlink(descriptor_link(thread, directory))
    return base.rstrip(b"/") + b"/" + path if path else base
