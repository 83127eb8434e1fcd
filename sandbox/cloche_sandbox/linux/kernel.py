"""The system calls that Python's standard library lacks, in all of its builds or in some."""

import contextlib
import ctypes
import os
import resource
import struct
import sys
from collections.abc import Callable, Iterator

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

libc = ctypes.CDLL(None, use_errno=True)

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_SLAVE, MS_SHARED = 1 << 12, 1 << 14, 1 << 19, 1 << 20
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_TIMERSLACK = 1, 4, 29
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_SET_THP_DISABLE = 36, 38, 41
CAP_SYS_PTRACE = 19
_MNT_DETACH, _AT_FDCWD, _MFD_CLOEXEC = 2, -100, 1
# Since number 424 all architectures share their numbers.
_PIDFD_OPEN, _OPENAT2 = 434, 437
_RESOLVE_IN_ROOT = 0x10
_CAPABILITY_VERSION_3 = 0x20080522


def _checked(result: int, what: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")
    return result


def syscall(what: str, number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(libc.syscall(ctypes.c_long(number), *words), what)


def succeeds(action: Callable[[], object]) -> bool:
    """Tries in a child what this process could not undo."""
    if not (child := os.fork()):
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def unshare(flags: int) -> None:
    _checked(libc.unshare(flags), "unshare")


def reset_personality() -> None:
    _checked(libc.personality(ctypes.c_ulong(0)), "personality")


def connect(descriptor: int, address: bytes) -> int:
    """Returns an errno or zero. Unlike Python's own, it gives up when a signal arrives."""
    return ctypes.get_errno() if libc.connect(descriptor, address, len(address)) else 0


def resolve_directory(root: bytes, path: bytes) -> bytes:
    """The real path of a directory, for a process in another mount namespace that has this root."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, top := os.open(root, os.O_PATH))
        how = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY, 0, _RESOLVE_IN_ROOT)
        stack.callback(os.close, found := syscall("openat2", _OPENAT2, top, path, how, len(how)))
        return os.readlink(b"/proc/self/fd/%d" % found)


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


def _capabilities() -> int:
    """The permitted ones, as bits."""
    words = (ctypes.c_uint32 * 6)()
    _checked(libc.capget((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), words), "capget")
    return int(words[4] << 32 | words[1])


def has_capability(number: int) -> bool:
    return bool(_capabilities() >> number & 1)


def set_capabilities(bits: int) -> None:
    """These become the effective and the permitted ones."""
    high, low = divmod(bits, 1 << 32)
    words = (ctypes.c_uint32 * 6)(low, low, 0, high, high, 0)
    _checked(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), words), "capset")


@contextlib.contextmanager
def acting_as(user: int, group: int) -> Iterator[None]:
    """Root keeps its capabilities and its real user, so the other user still cannot signal it."""
    before = os.geteuid(), os.getegid()
    os.setegid(group)
    os.seteuid(user)
    try:
        set_capabilities(_capabilities())
        yield
    finally:
        os.seteuid(before[0])
        os.setegid(before[1])


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def install_filter(seccomp_number: int, program: bytes, flags: int = 0) -> int:
    set_mode_filter = 1
    described = bytes(_Program(len(program) // 8, program))
    return syscall("seccomp", seccomp_number, set_mode_filter, flags, described)
