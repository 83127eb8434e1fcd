"""Hearing from the kernel what changed. Whatever it will not watch, the caller must poll.

Each file has a watch of its own, since only that hears of a write through a hard link elsewhere.
A write through a memory map makes no event, but the open before it does. So a file that anything
has opened is suspect, until the kernel says that nothing has it open for writing.
"""

import contextlib
import os
import select
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

from cloche.core.limits import LIMITS
from cloche.worlds.writers import READ_FLAGS, Writers, ask_kernel

if sys.platform == "linux":
    from inotify_simple import INotify

Target = TypeVar("Target", bound=Hashable)

# These are from inotify(7), as plain numbers since every event is tested against them.
_WRITTEN = 0x2 | 0x8  # MODIFY, CLOSE_WRITE
_OPEN = 0x20
_CHANGED = _WRITTEN | 0x4 | 0x3C0 | 0xC00  # ATTRIB, entries made, moved or deleted, and itself
_OPTIONS = 0x2000000 | 0x20000000  # DONT_FOLLOW, MASK_ADD
_LOST = 0x2000 | 0x4000  # UNMOUNT, Q_OVERFLOW
# This is POLLIN, from poll(2).
_READABLE = 0x1

# The kernel's queue is emptied this often while events come, so that a search cannot overflow it.
_LISTEN_S = 0.01
# Suspects are cleared in the background once nothing has been opened for this long.
_QUIET_S = 0.05
_SUSPECTS_AT_ONCE = 32
# Clearing opens files, so two daemons on one checkout would keep each other busy without a bound.
_CLEARINGS_FOR_EACH_WATCH = 8


@dataclass(eq=False)
class Feed(Generic[Target]):
    """The news for one checkout."""

    path_of: Callable[[Target], str]
    # Each is a target, a name in it, and whether content was written. None once some are lost.
    changes: set[tuple[Target, str, bool]] | None = field(default_factory=set)
    suspects: OrderedDict[int, None] = field(default_factory=OrderedDict)
    clearings_left: int = 0

    def tell(self, target: Target, name: str, written: bool) -> None:
        if self.changes is not None:
            self.changes.add((target, name, written))
            if len(self.changes) > LIMITS.unread_changes:
                self.changes = None


class Watcher(Generic[Target]):
    """Thread-safe. Watches are on inodes, so one may stand for targets in several checkouts."""

    # Linux alone has these.
    _inotify: Any
    _mounts: Any
    _news: Any
    _wake: int

    def __init__(self, watches: int | None = None) -> None:
        if watches is None:
            # Editors need the other half.
            limit = Path("/proc/sys/fs/inotify/max_user_watches")
            watches = int(limit.read_text()) // 2 if limit.exists() else 0
        self._budget = 0
        self._lock = threading.Lock()
        self._feeds: set[Feed[Target]] = set()
        # For each watch: its inode, and what it stands for.
        self._watches: dict[int, tuple[int, list[tuple[Feed[Target], Target]]]] = {}
        self._opened_s = 0.0
        self._closing = contextlib.ExitStack()
        if watches and sys.platform == "linux":
            with contextlib.suppress(OSError):  # The user has no inotify instance left.
                self._start()
                self._budget = watches

    @property
    def room(self) -> int:
        """How many more files can be watched."""
        return max(0, self._budget - len(self._watches))

    def close(self) -> None:
        self._closing.close()

    def subscribe(self, path_of: Callable[[Target], str]) -> Feed[Target]:
        with self._lock:
            self._feeds.add(feed := Feed(path_of))
        return feed

    def unsubscribe(self, feed: Feed[Target]) -> None:
        with self._lock:
            self._feeds.discard(feed)
            watches = list(self._watches.items())
        for number, (_, listeners) in watches:
            for target in [target for owner, target in list(listeners) if owner is feed]:
                self.release(feed, number, target)

    def watch(
        self, feed: Feed[Target], target: Target, inode: int, before: int | None, *, is_file: bool
    ) -> int | None:
        """Watches what is at the target now, in place of `before`. An inode keeps its number."""
        # A directory costs far more to poll than a file does, so it may overdraw the budget.
        most, mask = (self._budget, _CHANGED | _OPEN) if is_file else (self._budget * 1.5, _CHANGED)
        number = None
        with self._lock:
            if before is not None or len(self._watches) < most:
                try:  # noqa: SIM105 (this runs for every file)
                    number = self._inotify.add_watch(feed.path_of(target), mask | _OPTIONS)
                except OSError:
                    pass
            if number not in (None, before):
                self._watches.setdefault(number, (inode, []))[1].append((feed, target))
        if before not in (None, number):
            self.release(feed, before, target)
        return number

    def release(self, feed: Feed[Target], number: int | None, target: Target) -> None:
        if number is None:
            return
        with self._lock:
            listeners = self._watches[number][1]
            listeners.remove((feed, target))
            if all(owner is not feed for owner, _ in listeners):
                feed.suspects.pop(number, None)
            if not listeners:
                del self._watches[number]
                with contextlib.suppress(OSError):  # It went with its inode.
                    self._inotify.rm_watch(number)

    def suspect(self, feed: Feed[Target], number: int) -> None:
        """The file may have been opened while nothing listened."""
        with self._lock:
            if not feed.suspects:
                os.write(self._wake, b"!")
            feed.suspects[number] = None
            self._opened_s = time.monotonic()

    def drain(self, feed: Feed[Target]) -> set[tuple[Target, str, bool]] | None:
        """Every change so far. None when some may be lost."""
        if not self._budget:
            return set()
        with self._lock:
            self._read_events()
            suspects = list(feed.suspects)
        for start in range(0, len(suspects), _SUSPECTS_AT_ONCE):
            self._clear(feed, suspects[start : start + _SUSPECTS_AT_ONCE])
        with self._lock:
            # A writer that left before its file was cleared has made an event by now.
            self._read_events()
            if self._mounts.poll(0):
                for each in self._feeds:
                    each.changes = None
            changes, feed.changes = feed.changes, set()
            feed.clearings_left = _CLEARINGS_FOR_EACH_WATCH * self._budget
        return changes

    def _start(self) -> None:
        if sys.platform == "linux":
            self._inotify = self._closing.enter_context(INotify(nonblocking=True))
            # A mount over a watched directory gives no inotify event.
            self._mounts, self._news = select.poll(), select.poll()
            mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
            self._closing.callback(os.close, mounts)
            self._mounts.register(mounts, select.POLLPRI)
        woken, self._wake = os.pipe()
        self._closing.callback(os.close, woken)
        for descriptor in (woken, self._inotify.fileno()):
            self._news.register(descriptor, _READABLE)
        listener = threading.Thread(target=self._listen, args=(woken,), daemon=True)
        listener.start()
        self._closing.callback(listener.join)
        self._closing.callback(os.close, self._wake)

    def _listen(self, woken: int) -> None:
        """Does between the accepts what would otherwise delay the next. Ends with its pipe."""
        due: Feed[Target] | None = None
        while True:
            if woken in dict(self._news.poll(0 if due else None)) and not os.read(woken, 4096):
                return
            if due and time.monotonic() - self._opened_s > _QUIET_S:
                due.clearings_left -= _SUSPECTS_AT_ONCE
                with self._lock:
                    some = list(islice(due.suspects, _SUSPECTS_AT_ONCE))
                self._clear(due, some)
            else:
                time.sleep(_LISTEN_S)
            with self._lock:
                self._read_events()
                due = next((f for f in self._feeds if f.suspects and f.clearings_left > 0), None)

    def _read_events(self) -> None:
        # One read takes all that the kernel has queued.
        for number, mask, _, name in set(self._inotify.read(timeout=0)):
            if mask & _LOST:
                for feed in self._feeds:
                    feed.changes = None
            for feed, target in self._watches.get(number, (0, ()))[1]:
                if mask & _OPEN:
                    feed.suspects[number] = None
                    self._opened_s = time.monotonic()
                else:
                    feed.tell(target, name, bool(mask & _WRITTEN))

    def _clear(self, feed: Feed[Target], some: Iterable[int]) -> None:
        """Ends the suspicion of these watches. A file that has a writer counts as written."""
        with self._lock, contextlib.ExitStack() as closing:
            numbers = [number for number in some if number in feed.suspects]
            descriptors = [self._open(number, closing) for number in numbers]
            # These opens are heard of now. So is any other before the kernel is asked.
            opened_s = self._opened_s
            self._read_events()
            self._opened_s = opened_s
            for number, descriptor in zip(numbers, descriptors, strict=True):
                is_clear = descriptor is not None and ask_kernel(descriptor) is Writers.NONE
                for owner, target in self._watches[number][1]:
                    owner.suspects.pop(number, None)
                    if not is_clear:
                        owner.tell(target, "", True)

    def _open(self, number: int, closing: contextlib.ExitStack) -> int | None:
        inode, listeners = self._watches[number]
        for feed, target in listeners:
            with contextlib.suppress(OSError):
                if os.lstat(path := feed.path_of(target)).st_ino == inode:
                    closing.callback(os.close, descriptor := os.open(path, READ_FLAGS))
                    return descriptor
        return None
