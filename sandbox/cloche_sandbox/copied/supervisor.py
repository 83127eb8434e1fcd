"""Watches one process tree from its start to its outcome, with threads, which any OS has."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import psutil

from cloche_sandbox.job import Limit, Outcome, SandboxError
from cloche_sandbox.limits import REPORT_BYTES, SMALL_OUTCOME_BYTES, Limits
from cloche_sandbox.output import HeadAndTail
from cloche_sandbox.watchdog import Watchdog, disk_usage_bytes

_READ_BYTES = 1 << 16
_LOOK_INTERVAL_S = 0.02
# A process that escaped the kill can hold a pipe open for ever.
_DRAIN_S = 5.0


class Streams(NamedTuple):
    """Descriptors for the program. They are closed once it has started."""

    output: int
    report: int
    message: int


class Tree(Protocol):
    """A confined program, and all that it starts."""

    # The report starts with this once the confinement is in place.
    greeting: bytes

    def wait(self, timeout_s: float) -> int | None:
        """The program's exit code, or None while it runs."""

    def pids(self) -> list[int]: ...

    def limit_hit(self) -> Limit | None:
        """A limit that the OS itself enforced."""

    def usage(self) -> tuple[float, int]:
        """Processor seconds and peak bytes of memory, as far as the OS keeps an account."""

    def end(self) -> int:
        """Kills what is left, and returns the program's exit code."""


class Supervisor:
    """Gathers what one tree says, and holds it to its limits."""

    def __init__(
        self,
        limits: Limits,
        writable: Sequence[str],
        stop: threading.Event,
        wait_for_room: Callable[[int], None],
    ) -> None:
        self._limits = limits
        self._writable = writable
        self._stop = stop
        self._watchdog = Watchdog(limits)
        self._wait_for_room = wait_for_room
        # This runs in the caller's process, so what is large waits on disk.
        self._spool = tempfile.SpooledTemporaryFile(SMALL_OUTCOME_BYTES)  # noqa: SIM115
        self._report = tempfile.SpooledTemporaryFile(SMALL_OUTCOME_BYTES)  # noqa: SIM115
        self._output = HeadAndTail(limits.output_bytes, self._spool)
        self._limit: Limit | None = None
        self._readers: list[threading.Thread] = []
        # The world was there before the program, and does not count.
        self._given_bytes = self._disk_bytes()

    def run(self, spawn: Callable[[Streams], Tree], message: str, timeout_s: float) -> Outcome:
        """`message` is the path of a file that holds the job's message."""
        with (
            self._collect(self._output.add) as output,
            self._collect(self._add_report) as report,
            open(message, "rb") as file,
        ):
            tree = spawn(Streams(output, report, file.fileno()))
        began = time.monotonic()
        try:
            limit = self._watch(tree, began + timeout_s) or tree.limit_hit()
            wall_s = time.monotonic() - began
            cpu_s, peak_bytes = tree.usage()
        finally:
            exit_code = tree.end()
        for reader in self._readers:
            reader.join(_DRAIN_S)
        limit = limit or self._limit or self._disk_limit()
        if (size_bytes := self._report.tell() + self._output.kept_bytes) > SMALL_OUTCOME_BYTES:
            self._wait_for_room(size_bytes)
        self._report.seek(0)
        said = self._report.read()
        if not limit and not said.startswith(tree.greeting):
            reason = said[-1000:].decode(errors="replace").strip()
            raise SandboxError(reason or "The sandbox did not start its program.")
        return Outcome(
            exit_code,
            limit,
            said.removeprefix(tree.greeting),
            self._output.kept(),
            self._output.omitted_bytes,
            wall_s,
            max(cpu_s, self._watchdog.cpu_s),
            max(peak_bytes, self._watchdog.peak_memory_bytes),
            observations=None,
        )

    def close(self) -> None:
        self._spool.close()
        self._report.close()

    def _watch(self, tree: Tree, deadline: float) -> Limit | None:
        next_disk_look = 0.0
        while tree.wait(_LOOK_INTERVAL_S) is None:
            if self._stop.is_set():
                raise SandboxError("The sandbox was stopped.")
            limit = self._limit or tree.limit_hit() or self._watchdog.look(_processes(tree))
            if not limit and (before := time.monotonic()) >= next_disk_look:
                limit = self._disk_limit()
                # Walking the world may take at most a tenth of our time.
                next_disk_look = before + 10 * (time.monotonic() - before)
            if limit or time.monotonic() >= deadline:
                return limit or Limit.TIME
        return None

    def _disk_bytes(self) -> int:
        return sum(map(disk_usage_bytes, self._writable))

    def _disk_limit(self) -> Limit | None:
        written_bytes = self._disk_bytes() - self._given_bytes
        return Limit.DISK if written_bytes > self._limits.disk_bytes else None

    def _add_report(self, data: bytes) -> None:
        room = REPORT_BYTES - self._report.tell()
        self._report.write(data[:room])
        if len(data) > room:
            self._limit = Limit.REPORT

    @contextlib.contextmanager
    def _collect(self, sink: Callable[[bytes], None]) -> Iterator[int]:
        """Yields the writing end of a pipe that drains into the sink."""
        reading, writing = os.pipe()

        def drain() -> None:
            with open(reading, "rb", buffering=0) as pipe:
                try:
                    while data := pipe.read(_READ_BYTES):
                        sink(data)
                # The host's disk is full, or a process that escaped writes after the outcome.
                except (OSError, ValueError):
                    self._limit = Limit.REPORT

        self._readers.append(threading.Thread(target=drain, daemon=True))
        self._readers[-1].start()
        try:
            yield writing
        finally:
            os.close(writing)


def _processes(tree: Tree) -> Iterator[psutil.Process]:
    for pid in tree.pids():
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)
