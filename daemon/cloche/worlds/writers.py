"""Whether a process has a file open for writing.

Such a process can write through a memory map, which makes no event. It moves the file's times only
for the first write to a page since that page went to the disk.
"""

import contextlib
import ctypes
import errno
import functools
import os
import re
import sys
from enum import Enum, auto
from pathlib import Path

from cloche.worlds.file_systems import Kind

# A pipe that took a file's place must not block the open.
READ_FLAGS = os.O_RDONLY | sum(
    getattr(os, flag, 0) for flag in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK")
)

# Shared mappings count even while read-only, since mprotect can make them writable.
_SHARED_MAPPING = re.compile(rb"^\S+ ...s \S+ \S+ (\d+)", re.MULTILINE)
# An overlay may put its layer's number in the high bits of an inode's.
_INODE_BITS = 2**32 - 1
# From sync_file_range(2): wait for the pages that are on their way, then start on the dirty ones.
_WRITE_OUT = 1 | 2

if sys.platform == "linux":
    import fcntl
    import signal

    # This one keeps the interpreter's lock, so that no other thread prolongs a lease.
    _fcntl = ctypes.PyDLL(None, use_errno=True).fcntl
    _sync_file_range = ctypes.CDLL(None).sync_file_range
    _sync_file_range.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint


class Writers(Enum):
    """What the kernel says of a file."""

    NONE = auto()
    SOME = auto()
    # It answers only a file's owner, or a process with CAP_LEASE.
    UNKNOWN = auto()


NO_WRITERS = Writers.NONE


def ask_kernel(descriptor: int) -> Writers:
    """A read lease is granted only while nothing has the file open, or mapped, for writing."""
    if sys.platform == "linux":
        # A writer that comes meanwhile would raise SIGIO, which kills. SIGURG is ignored.
        _fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        if not _fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK):
            _fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return NO_WRITERS
        if ctypes.get_errno() == errno.EAGAIN:
            return Writers.SOME
    return Writers.UNKNOWN


def is_told_of(path: str) -> bool:
    """Whether the kernel answers for this file."""
    try:
        descriptor = os.open(path, READ_FLAGS)
    except OSError:
        return False
    try:
        return ask_kernel(descriptor) is not Writers.UNKNOWN
    finally:
        os.close(descriptor)


class WriterSearch:
    """Serves one pass over some files. Unless it is `thorough`, it does not search processes."""

    def __init__(self, *, thorough: bool) -> None:
        self._thorough = thorough

    def before_reading(self, descriptor: int, inode: int, kind: Kind) -> Writers:
        """Unless there are some, any later write opens the file first, or moves its times."""
        # NFS refuses a lease for reasons of its own.
        writers = Writers.UNKNOWN if kind is Kind.OTHER else ask_kernel(descriptor)
        if kind is Kind.OVERLAY and self._may_be_mapped(inode):
            return Writers.SOME
        if sys.platform == "linux" and writers is Writers.UNKNOWN:
            _sync_file_range(descriptor, 0, 0, _WRITE_OUT)
        return writers

    def is_stamp_enough(self, inode: int, kind: Kind) -> bool:
        """Whether the stamp of a file that nothing has watched for a while still proves it."""
        return kind is not Kind.MEMORY and not (kind is Kind.OVERLAY and self._may_be_mapped(inode))

    def _may_be_mapped(self, inode: int) -> bool:
        return not self._thorough or inode & _INODE_BITS in self._mapped

    @functools.cached_property
    def _mapped(self) -> set[int]:
        inodes: set[int] = set()
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                mappings = Path(f"/proc/{process}/maps").read_bytes()
                inodes.update(int(each) & _INODE_BITS for each in _SHARED_MAPPING.findall(mappings))
        return inodes
