"""Telling from a file's status that its content has not changed, and what room it takes."""

import os
import struct
import sys

SECOND_NS = 1_000_000_000
# A file's times come from a clock that ticks, so a second change in one tick leaves them alone.
FINE_TICK_NS = 20_000_000
COARSE_TICK_NS = 2 * SECOND_NS

_STAMP = struct.Struct("<QQQqqI")
_UINT64 = 2**64 - 1


def stamp(status: os.stat_result) -> bytes:
    return _STAMP.pack(
        status.st_dev,
        status.st_ino & _UINT64,
        status.st_size,
        # Users can set any mtime, and 64 bits of nanoseconds end in 2262.
        status.st_mtime_ns % 2**63,
        status.st_ctime_ns,
        status.st_mode,
    )


def disk_bytes(status: os.stat_result) -> int:
    if sys.platform == "win32":
        return status.st_size
    return status.st_blocks * 512


def ctime_of(stamped: bytes) -> int:
    return int(_STAMP.unpack(stamped)[4])


def trusted_stamp(status: os.stat_result, now_ns: int) -> bytes:
    """The stamp, or nothing when a change after `now_ns` could still leave it as it is."""
    if sys.platform == "win32":
        # There `st_ctime` is the time of creation, and an edit can put the other time back.
        return b""
    tick_ns = FINE_TICK_NS if status.st_ctime_ns % SECOND_NS else COARSE_TICK_NS
    return stamp(status) if status.st_ctime_ns + tick_ns < now_ns else b""
