"""The system calls that a launcher is told about, and where their paths are."""

import errno
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from cloche_sandbox.job import Access

_EXAMINED = int(Access.EXAMINED)
_READ = int(Access.EXAMINED | Access.READ)
_MOVED = int(Access.EXAMINED | Access.MOVED)

# This holds the place of the directory among the arguments, that of the path, and the access. No
# directory means the working directory, and no path means the descriptor itself.
Operand = tuple[int | None, int | None, int]


def _each(names: str, *operands: Operand) -> dict[str, tuple[Operand, ...]]:
    return dict.fromkeys(names.split(), operands)


PATH_CALLS = {
    **_each("open creat truncate", (None, 0, _READ)),
    **_each("openat", (0, 1, _READ)),
    **_each(
        "stat lstat access readlink statfs chdir mkdir mknod chmod chown lchown utime utimes "
        "getxattr lgetxattr listxattr llistxattr setxattr lsetxattr removexattr lremovexattr",
        (None, 0, _EXAMINED),
    ),
    **_each(
        "newfstatat statx faccessat faccessat2 readlinkat mkdirat mknodat fchmodat fchownat "
        "futimesat utimensat",
        (0, 1, _EXAMINED),
    ),
    **_each("inotify_add_watch", (None, 1, _EXAMINED)),
    **_each("getdents getdents64", (0, None, _EXAMINED | int(Access.LISTED))),
    **_each("execve", (None, 0, _READ | int(Access.EXECUTED))),
    **_each("execveat", (0, 1, _READ | int(Access.EXECUTED))),
    **_each("rename link", (None, 0, _MOVED), (None, 1, _MOVED)),
    **_each("renameat renameat2 linkat", (0, 1, _MOVED), (2, 3, _MOVED)),
    **_each("unlink rmdir", (None, 0, _EXAMINED | int(Access.REMOVED))),
    **_each("unlinkat", (0, 1, _EXAMINED | int(Access.REMOVED))),
    **_each("symlink", (None, 1, _EXAMINED | int(Access.LINKED))),
    **_each("symlinkat", (1, 2, _EXAMINED | int(Access.LINKED))),
    **_each("ftruncate"),
}
# The address is this argument, and its length is the next.
ADDRESS_CALLS = {"bind": 1, "connect": 1, "sendto": 4}
# These can give disk space back, so a full disk must be noticed before them.
FREEING_CALLS = frozenset(
    {"unlink", "unlinkat", "rmdir", "truncate", "ftruncate", "creat"}
    | {"rename", "renameat", "renameat2"}
)
# With O_TRUNC in this argument, so can these.
OPEN_FLAGS = {"open": 1, "openat": 2}
# These alter what is at their paths, whatever their flags.
CHANGING_CALLS = FREEING_CALLS | {
    *("mkdir", "mkdirat", "mknod", "mknodat", "link", "linkat", "symlink", "symlinkat"),
    *("chmod", "fchmodat", "utime", "utimes", "futimesat", "utimensat"),
}

_instruction = struct.Struct("HBBI").pack
_LOAD_NUMBER = _instruction(0x20, 0, 0, 0)
_IF_EQUAL, _IF_GREATER, _RETURN, _ERRNO = 0x15, 0x25, 0x06, 0x50000
ALLOW_ALL = _instruction(_RETURN, 0, 0, 0x7FFF0000)


@dataclass(frozen=True)
class Filters:
    """Compiled seccomp programs, so that a launcher needs no compiler."""

    seccomp_number: int
    # This one reports calls to the launcher. Bubblewrap itself runs under it.
    observing: bytes
    # This one refuses calls. Only the program runs under it.
    confining: bytes
    names: dict[int, str]

    def confining_without(self, calls: Iterable[str]) -> bytes:
        """The confining program, made to refuse these reported calls as well."""
        refused = set(calls)
        numbers = (number for number, name in self.names.items() if name in refused)
        rules = (_refusal(_IF_EQUAL, number, errno.EPERM) for number in numbers)
        return b"".join(rules) + self.confining


def refusal_above(number: int) -> bytes:
    """Instructions to put before a program, as libseccomp has no rule for a range of calls."""
    return _refusal(_IF_GREATER, number, errno.ENOSYS)


def _refusal(jump: int, number: int, code: int) -> bytes:
    refuse = _instruction(_RETURN, 0, 0, _ERRNO | code)
    return _LOAD_NUMBER + _instruction(jump, 0, 1, number) + refuse
