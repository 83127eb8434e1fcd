"""Tells the processes of a tracked job apart, while each waits in one of its calls."""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import replace

from cloche_sandbox.job import STOP_MARK, History, Listing, Mark, Process, Tracking
from cloche_sandbox.limits import MARKS, TRACKED_PROCESSES

_IDS = re.compile(rb"^Tgid:\s*(\d+)$.*^PPid:\s*(\d+)$", re.MULTILINE | re.DOTALL)
_ARGV_BYTES = 4096


class Tracker:
    """An exec may fail or pass through `#!`, so a program is read at its first call after one."""

    def __init__(
        self, tracking: Tracking, list_world: Callable[[], Listing], stop: Callable[[], None]
    ) -> None:
        self._tracking = tracking
        self._list_world = list_world
        self._stop = stop
        self._processes: list[Process] = []
        self._paths: list[dict[int, dict[bytes, int]]] = []
        self._by_thread: dict[int, int] = {}
        # What each thread was running when it asked for an exec.
        self._before_exec: dict[int, tuple[str, bytes]] = {}
        self._marks: list[Mark] = []
        self._stopped_at: int | None = None

    def paths_of(self, thread: int, call: str) -> dict[bytes, int]:
        """Where the paths of this call belong. Raises OSError when that cannot be known."""
        number = self._by_thread.get(thread)
        if number is None:
            number = self._adopt(thread)
        elif (before := self._before_exec.pop(thread, None)) and before != _running(thread):
            number = self._add(thread, number)
        if call.startswith("execve"):
            self._before_exec[thread] = _running(thread)
        return self._paths[number].setdefault(len(self._marks), {})

    def mark(self, thread: int, name: str) -> None:
        if name == STOP_MARK:
            return self._stop_at(self._by_thread[thread])
        if len(self._marks) == MARKS:
            raise OSError("There are too many marks.")
        self._by_thread = {each: n for each, n in self._by_thread.items() if _is_alive(each)}
        alive = frozenset(self._by_thread.values())
        if thread in self._by_thread:
            self._marks.append(Mark(name, self._by_thread[thread], alive, self._list_world()))
        return None

    def all_paths(self) -> dict[bytes, int]:
        merged: dict[bytes, int] = {}
        for segments in self._paths:
            for paths in segments.values():
                for path, access in paths.items():
                    merged[path] = merged.get(path, 0) | access
        return merged

    def history(self) -> History:
        processes = (
            replace(process, paths={number: _decoded(paths) for number, paths in segments.items()})
            for process, segments in zip(self._processes, self._paths, strict=True)
        )
        return History(tuple(processes), tuple(self._marks), self._stopped_at)

    def _adopt(self, thread: int) -> int:
        """A new thread or fork runs the program of its nearest known ancestor."""
        ancestor = thread
        while ancestor and ancestor not in self._by_thread:
            ancestor = _parent(ancestor)
        if not ancestor:
            self._add(ancestor := leader_and_parent(thread)[0], None)
        self._by_thread[thread] = self._by_thread[ancestor]
        return self._by_thread[thread]

    def _add(self, thread: int, parent: int | None) -> int:
        if (number := len(self._processes)) == TRACKED_PROCESSES:
            raise OSError("There are too many processes.")
        executable, words = _running(thread)
        program = os.path.basename(executable)
        argv = tuple(os.fsdecode(words).removesuffix("\0").split("\0"))
        directory = os.readlink(f"/proc/{thread}/cwd")
        streams = _stream(thread, 1), _stream(thread, 2)
        self._processes.append(Process(parent, program, argv, directory, streams, {}))
        self._paths.append({})
        self._by_thread[thread] = number
        allowed = self._tracking.programs
        # One with no parent is the sandbox's own, or a fork of a program that was allowed.
        is_held = parent is not None and allowed and len(self._marks) >= self._tracking.after_marks
        if is_held and program not in (allowed or ()):
            self._stop_at(number)
        return number

    def _stop_at(self, number: int) -> None:
        if self._stopped_at is None:
            self._stopped_at = number
        self._stop()


def _running(thread: int) -> tuple[str, bytes]:
    with open(f"/proc/{thread}/cmdline", "rb", buffering=0) as file:
        return os.readlink(f"/proc/{thread}/exe"), file.read(_ARGV_BYTES)


def _stream(thread: int, descriptor: int) -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(f"/proc/{thread}/fd/{descriptor}")
    return ""


def leader_and_parent(thread: int) -> tuple[int, int]:
    """The thread's leader, and that process's parent."""
    with open(f"/proc/{thread}/status", "rb", buffering=0) as file:
        ids = _IDS.search(file.readall())
    return (int(ids[1]), int(ids[2])) if ids else (thread, 0)


def _parent(thread: int) -> int:
    """The leader of a thread, or the parent of a leader. Zero when it has gone."""
    with contextlib.suppress(OSError):
        leader, parent = leader_and_parent(thread)
        return parent if leader == thread else leader
    return 0


def _is_alive(thread: int) -> bool:
    # A process that has exited and was not yet collected has no executable.
    with contextlib.suppress(OSError):
        return bool(os.readlink(f"/proc/{thread}/exe"))
    return False


def _decoded(paths: dict[bytes, int]) -> dict[str, int]:
    return {os.fsdecode(path): access for path, access in paths.items()}
