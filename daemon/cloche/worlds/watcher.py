"""Hearing from the kernel what changed. Whatever it will not watch, the caller must poll."""

import contextlib
import ctypes
import os
import select
import sys
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

if sys.platform == "linux":
    from inotify_simple import INotify

Target = TypeVar("Target", bound=Hashable)

# From inotify(7). Plain numbers, as they are tested for every event.
_WRITTEN = 0x2 | 0x8  # MODIFY, CLOSE_WRITE: the only news of a write through a memory map
_MASK = _WRITTEN | 0x4 | 0x3C0 | 0xC00  # ATTRIB, entries made, moved or deleted, and itself
_DONT_FOLLOW = 0x2000000
_LOST = 0x2000 | 0x4000  # UNMOUNT, Q_OVERFLOW

# On any other file system, such as NFS or FUSE, files can change without this kernel's knowledge.
_LOCAL_FILE_SYSTEMS = {
    0xEF53: "ext",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
    0xF2F52010: "f2fs",
    0x2FC12FC1: "zfs",
    0xCA451A4E: "bcachefs",
}


class Budget:
    """The watches that all checkouts may hold: half of the user's, so that editors have theirs."""

    def __init__(self, watches: int | None = None) -> None:
        if watches is None:
            limit = Path("/proc/sys/fs/inotify/max_user_watches")
            watches = int(limit.read_text()) // 2 if limit.exists() else 0
        self.left = watches
        self._lock = threading.Lock()

    def spend(self, watches: int) -> None:
        with self._lock:
            self.left -= watches


class Watcher(Generic[Target]):
    """Watches are on inodes, so one watch may stand for several targets."""

    # Linux alone has these.
    _inotify: Any
    _mounts: Any

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._targets: dict[int, list[Target]] = {}
        self._local: dict[int, bool] = {}
        self._closing = contextlib.ExitStack()
        self._active = False
        if sys.platform == "linux" and budget.left > 0:
            with contextlib.suppress(OSError):  # The user has no inotify instance left.
                self._inotify = self._closing.enter_context(INotify(nonblocking=True))
                # A mount over a watched directory gives no inotify event.
                self._mounts = select.poll()
                mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
                self._closing.callback(os.close, mounts)
                self._mounts.register(mounts, select.POLLPRI)
                self._active = True

    def close(self) -> None:
        self._closing.close()
        self._budget.spend(-len(self._targets))
        self._targets.clear()

    def can_watch(self, path: str, device: int) -> bool:
        if self._active and device not in self._local:
            answer = (ctypes.c_ulong * 32)()
            failed = ctypes.CDLL(None).statfs(os.fsencode(path), answer)
            self._local[device] = not failed and answer[0] & 0xFFFFFFFF in _LOCAL_FILE_SYSTEMS
        return self._active and self._local[device]

    def watch(self, path: str, target: Target, before: int | None) -> int | None:
        """Watch what is at `path` now, in place of `before`. The same inode keeps its number."""
        number = None
        if before is not None or self._budget.left > 0:
            try:  # noqa: SIM105 (this runs for every file)
                number = self._inotify.add_watch(path, _MASK | _DONT_FOLLOW)
            except OSError:
                pass
        if number != before:
            self.release(before, target)
            if number in self._targets:
                self._targets[number].append(target)
            elif number is not None:
                self._targets[number] = [target]
                self._budget.spend(1)
        return number

    def release(self, number: int | None, target: Target) -> None:
        if number is not None:
            self._targets[number].remove(target)
            if not self._targets[number]:
                del self._targets[number]
                self._budget.spend(-1)
                with contextlib.suppress(OSError):  # It went with its inode.
                    self._inotify.rm_watch(number)

    def drain(self) -> list[tuple[Target, str, bool]] | None:
        """(target, name in it, written) for every change so far. None when some may be lost."""
        if not self._active:
            return []
        # One read takes all that the kernel has queued.
        events = set(self._inotify.read(timeout=0))
        if self._mounts.poll(0) or any(event.mask & _LOST for event in events):
            self._local.clear()
            return None
        return [
            (target, event.name, bool(event.mask & _WRITTEN))
            for event in events
            for target in self._targets.get(event.wd, ())
        ]
