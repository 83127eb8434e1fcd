"""The system calls that Python's standard library lacks, in all of its builds or in some."""

import ctypes
import os
import resource
import sys

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

libc = ctypes.CDLL(None, use_errno=True)

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_SLAVE, MS_SHARED = 1 << 12, 1 << 14, 1 << 19, 1 << 20
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
_MNT_DETACH, _AT_FDCWD, _MFD_CLOEXEC = 2, -100, 1
# Since number 424 all architectures share their numbers.
_PIDFD_OPEN = 434
_CAPABILITY_VERSION_3 = 0x20080522


def _checked(result: int, what: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")
    return result


def syscall(what: str, number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(libc.syscall(ctypes.c_long(number), *words), what)


def memory_file() -> int:
    return _checked(libc.memfd_create(b"cloche", _MFD_CLOEXEC), "memfd_create")


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return syscall("pidfd_open", _PIDFD_OPEN, pid, 0)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    texts = map(os.fsencode, (source, target, kind))
    result = libc.mount(*texts, ctypes.c_ulong(flags), options.encode() or None)
    _checked(result, f"mount {kind or source} on {target}")


def unmount(target: str) -> None:
    _checked(libc.umount2(os.fsencode(target), _MNT_DETACH), f"unmount {target}")


def prctl(option: int, value: int) -> None:
    _checked(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "prctl")


def set_times(path: str, timespecs: bytes | None) -> None:
    """Takes the program's own structure, with its "now" and "leave as it is" values."""
    _checked(libc.utimensat(_AT_FDCWD, os.fsencode(path), timespecs, 0), "utimensat")


def lower_limit(pid: int, which: int, value: int) -> None:
    most = resource.prlimit(pid, which)[1]
    value = value if most == resource.RLIM_INFINITY else min(value, most)
    resource.prlimit(pid, which, (value, value))


def drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(libc.capset(header, bytes(24)), "capset")


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def install_filter(seccomp_number: int, program: bytes, flags: int = 0) -> int:
    set_mode_filter = 1
    described = bytes(_Program(len(program) // 8, program))
    return syscall("seccomp", seccomp_number, set_mode_filter, flags, described)
