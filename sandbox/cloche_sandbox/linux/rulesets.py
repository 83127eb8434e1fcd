"""Landlock's rulesets: which files a sandbox may read, and which it may write."""

import contextlib
import functools
import os
import struct
import sys
from collections.abc import Iterable

from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.host_twins import covering, host_twins

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
# These are all the rights of version 3, the first that covers truncation.
_EVERYTHING = (1 << 15) - 1
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS, _SCOPES_VERSION = 3, 6
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_LOADER_CACHE = "/etc/ld.so.cache"
_HOST_FACTS = (_LOADER_CACHE, "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")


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


def restrict_self(ruleset: int) -> None:
    kernel.syscall("Landlock", _RESTRICT_SELF, ruleset, 0)


def confine_to(writable: Iterable[str]) -> None:
    """From now on this process can open and make nothing outside these directories."""
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    restrict_self(_ruleset(dict.fromkeys(writable, _EVERYTHING)))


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


class SharedRules:
    """The rules for each of a root's host files, which a launcher makes once for many sandboxes.

    A sandbox may do only what both these and its own rules allow. These allow every sandbox's
    private directory, and its own allow whole directories of programs, so together they are exact.
    """

    def __init__(self, root: str, read_only: tuple[str, ...], directory: str) -> None:
        self._root = root
        self._directory = directory
        self._others = dict.fromkeys((root, *read_only, _LOADER_CACHE, "/proc"), _READ)
        self._others |= dict.fromkeys(_DEVICES, _FOR_FILES) | {directory: _EVERYTHING}
        self._around_twins: set[str] = set()
        self.ruleset = -1
        self._stamps: object = None

    def refresh(self) -> None:
        """A rule holds for an inode, so it is made again when an installer has replaced a file."""
        if self._stamps != self._look():
            twins = tuple(host_twins(self._root))
            self._around_twins = covering(twins, self._directory)
            stamps, ruleset = self._look(), _ruleset(dict.fromkeys(twins, _READ) | self._others)
            self.__del__()
            self._stamps, self.ruleset = stamps, ruleset

    def narrowing(self, readable: Iterable[str], writable: Iterable[str]) -> int:
        """Makes one sandbox's own ruleset."""
        rules = dict.fromkeys((*self._around_twins, *readable, *_HOST_FACTS), _READ)
        rules |= dict.fromkeys(_DEVICES, _FOR_FILES)
        return _ruleset(rules | dict.fromkeys(writable, _EVERYTHING))

    def _look(self) -> object:
        inodes = [os.stat(path).st_ino for path in self._others if os.path.exists(path)]
        return inodes, [os.stat(p).st_ctime_ns for p in self._around_twins if os.path.exists(p)]

    def __del__(self) -> None:
        if self.ruleset >= 0:
            os.close(self.ruleset)


shared = functools.lru_cache(8)(SharedRules)
