"""Watches one sandbox from its start to its outcome, in one blocking loop."""

import contextlib
import fcntl
import math
import os
import select
import sys
import time
from collections.abc import Callable
from typing import Protocol

from cloche_sandbox.job import Job, Limit, Outcome, Parked, SandboxError
from cloche_sandbox.limits import REPORT_BYTES
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.cell import Cell
from cloche_sandbox.linux.loose_links import LooseLinks
from cloche_sandbox.linux.observer import Observer
from cloche_sandbox.linux.parking import Place, Reached, Stopped
from cloche_sandbox.linux.tracker import Tracker
from cloche_sandbox.linux.tree import Tree, children_of
from cloche_sandbox.linux.wire import Park, Resume, Settings, Start
from cloche_sandbox.output import HeadAndTail
from cloche_sandbox.written import WrittenFiles

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_READ_BYTES = 1 << 16
_PIPE_BYTES = 1 << 18
_WATCHDOG_INTERVAL_S, _CGROUP_INTERVAL_S = 0.02, 0.1
# A program that waited for its job, and then makes no call for this long, may have been stopped.
_SILENCE_S = 0.5


class Daemon(Protocol):
    """The launcher's connection."""

    def fileno(self) -> int: ...

    def receive(self) -> object: ...

    def send(self, message: object) -> None: ...


class Supervisor:
    """Starts one sandbox's program, and gathers what it says and does."""

    def __init__(
        self, settings: Settings, start: Start, cell: Cell, cleanup: contextlib.ExitStack
    ) -> None:
        self._start = start
        self._owner = settings.owner
        self._cell = cell
        self._cleanup = cleanup
        self._tree = Tree(settings, start, cell, cleanup)
        self._output = HeadAndTail(start.plan.limits.output_bytes)
        self._report = bytearray()
        self._status = bytearray()
        self._message = memoryview(b"")
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._listener: int | None = None
        self._observer: Observer | None = None
        self._written: WrittenFiles | None = None
        self._tracker: Tracker | None = None
        self._keep_volume_in = ""
        self._limit: Limit | None = None
        self._began: float | None = None
        self._deadline = self._next_look = 0.0
        self._ended = False
        self._resume_at = math.inf
        self.job: Job | Park | None = None

    def run(self, daemon: Daemon, job: Job | Park | None) -> Outcome:
        """Without a job, it waits for the daemon to send one."""
        self._watch(daemon.fileno(), lambda: self._obey(daemon.receive()))
        if self._start.plan.directory is None:
            self._spawn()
        if job:
            self._obey(job)
        try:
            self._serve()
        except Reached as reached:
            self._park(daemon, reached.call)
            self._serve()
        if isinstance(self.job, Park):
            raise SandboxError("The job ended before it could park.")
        return self._outcome()

    def _serve(self) -> None:
        poll, handlers, now = self._poll.poll, self._handlers, time.monotonic
        while not (self._ended or self._limit):
            timeout_ms = None
            if self._began is not None:
                timeout_ms = (self._next_look - now()) * 1000
                if timeout_ms <= 0:
                    self._look()
                    continue
            for descriptor, events in poll(timeout_ms):
                if descriptor == self._listener and not events & select.POLLIN:
                    self._poll.unregister(descriptor)
                else:
                    handlers[descriptor]()

    def _park(self, daemon: Daemon, call: tuple[int, ...]) -> None:
        """No call is answered meanwhile, so nothing can put a link in the way of the changes."""
        assert self._observer
        assert self._observer.place
        stopped = Stopped(call[1], self._cleanup)
        if not (observations := self._observer.observations(self._cell.world)):
            raise SandboxError("The job was not observed completely.")
        memory_bytes = stopped.memory_bytes + self._cell.files_in_memory_bytes()
        daemon.send(Parked(observations, memory_bytes))
        if not isinstance(message := daemon.receive(), Resume):
            self._tree.end()
            raise SandboxError("The sandbox was stopped.")
        self.job = message.job
        self._cell.change_world(message.changes)
        self._begin(message.job)
        self._observer.place.message = message.job.message
        self._observer.handle(call)
        stopped.resume()

    def _watch(self, fd: int, handler: Callable[[], object], events: int = select.POLLIN) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, events)

    def _obey(self, message: object) -> None:
        if not isinstance(message, Job | Park):
            self._tree.end()
            raise SandboxError("The sandbox was stopped.")
        self.job = message
        self._open(message if isinstance(message, Job) else message.job)
        if isinstance(message, Park):
            if not self._observer:
                raise SandboxError("A job that is not observed cannot park.")
            self._observer.place = Place(self._cell.world, message.paths)

    def _begin(self, job: Job) -> None:
        self._began = time.monotonic()
        self._deadline = self._began + job.timeout_s
        self._next_look = min(self._deadline, self._began + _WATCHDOG_INTERVAL_S)

    def _open(self, message: Job) -> None:
        self._cell.open_world(message)
        self._keep_volume_in = message.volume.keep_in if message.volume else ""
        if message.tracking:
            self._written = self._cell.written_files(message.tracking.keep_in)
            self._tracker = Tracker(message.tracking, self._written.listing, self._exited)
        self._begin(message)
        if not self._tree.pid:
            self._spawn()
        else:
            self._resume_at = time.monotonic() + min(_SILENCE_S, message.timeout_s / 2)
        if self._observer:
            self._observer.begin(self._tracker)
        self._message = memoryview(message.message)
        self._watch(self._message_pipe.fileno(), self._send_message, select.POLLOUT)
        self._send_message()

    def _send_message(self) -> None:
        pipe = self._message_pipe
        try:
            self._message = self._message[pipe.write(self._message) or 0 :]
        except BrokenPipeError:
            self._message = memoryview(b"")
        if not self._message:
            self._poll.unregister(pipe)
            pipe.close()

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        # Opening /dev/stdout checks the owner of the pipe.
        if self._owner:
            os.fchown(ends[0], *self._owner)
        return ends

    def _collect(self, sink: Callable[[bytes], None]) -> int:
        """Returns the writing end of a pipe that drains into the sink."""
        reading, writing = self._pipe()
        self._cleanup.callback(os.close, reading)
        os.set_blocking(reading, False)
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(reading, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._sinks[reading] = sink
        self._watch(reading, lambda: self._drain(reading))
        return writing

    def _drain(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._sinks[pipe](data)
        else:
            self._poll.unregister(pipe)
            del self._sinks[pipe]
        return bool(data)

    def _add_report(self, data: bytes) -> None:
        room = REPORT_BYTES - len(self._report)
        self._report += data[:room]
        if len(data) > room:
            self._limit = self._limit or Limit.REPORT

    def _spawn(self) -> None:
        nothing = os.open(os.devnull, os.O_RDONLY)
        output, report, status = map(
            self._collect, (self._output.add, self._add_report, self._status.extend)
        )
        message, writing = self._pipe()
        os.set_blocking(writing, False)
        self._message_pipe = self._cleanup.enter_context(open(writing, "wb", buffering=0))  # noqa: SIM115
        try:
            given = [nothing, output, output, report, message, *self._cell.descriptors, status]
            self._listener = self._tree.spawn(given)
        finally:
            for descriptor in (nothing, output, report, message, status):
                os.close(descriptor)
        process = kernel.open_process(self._tree.pid)
        self._cleanup.callback(os.close, process)
        self._watch(process, self._exited)
        # Root in a container lacks this capability, but a user may look into its own processes.
        if self._owner and not kernel.has_capability(kernel.CAP_SYS_PTRACE):
            self._cleanup.enter_context(kernel.acting_as(*self._owner))
        if self._listener is not None:
            self._cleanup.callback(os.close, self._listener)
            self._observer = Observer(
                self._listener,
                self._start.filters.names,
                on_exec=self._on_exec if self._cell.own_processes else None,
                before_freeing=self._look_at_disk,
                emulators=self._cell.emulators,
                links=LooseLinks() if self._start.plan.options else None,
            )
            self._watch(self._listener, self._observer.answer)

    def _exited(self) -> None:
        self._ended = True

    def _on_exec(self, pid: int) -> tuple[int, ...]:
        if pid == self._tree.pid:
            return ()
        self._cell.cap_processes(pid)
        return self._tree.pid, *children_of(self._tree.pid)

    def _look_at_disk(self, thorough: bool = False) -> None:
        if not self._limit and self._cell.disk_full(thorough=thorough):
            self._limit = Limit.DISK

    def _look(self) -> None:
        before = time.monotonic()
        self._tree.reap()
        self._limit = self._tree.limit_hit()
        self._look_at_disk(thorough=True)
        if before >= self._resume_at:
            self._resume_at = math.inf
            if not (self._observer and self._observer.has_recorded):
                self._tree.resume()
        if before >= self._deadline:
            self._limit = self._limit or Limit.TIME
        after = time.monotonic()
        interval_s = _CGROUP_INTERVAL_S if self._tree.group else _WATCHDOG_INTERVAL_S
        # Looking may take at most a tenth of our time.
        self._next_look = min(self._deadline, after + max(interval_s, 9 * (after - before)))

    def _outcome(self) -> Outcome:
        wall_s = 0.0 if self._began is None else time.monotonic() - self._began
        tree = self._tree
        self._limit = self._limit or tree.limit_hit()
        self._look_at_disk(thorough=True)
        # Without a cgroup, the usage is known only once every process is collected.
        keeps_files = self._written or self._keep_volume_in
        tree.end(self._listener if tree.group and not keeps_files else None)
        for pipe in list(self._sinks):
            while self._drain(pipe):
                pass
        output = self._output.kept()
        history = self._tracker.history() if self._tracker else None
        if not self._limit and (history is None or history.stopped_at is None):
            if not self._cell.ran_program(bytes(self._status)):
                said = output[-1000:].decode(errors="replace").strip()
                raise SandboxError(said or "The sandbox was ended from outside.")
            if self._began is None and tree.exit_code == 128 + 9:
                raise SandboxError("The sandbox was ended from outside while it waited for a job.")
        observations = self._observer.observations(self._cell.world) if self._observer else None
        keep_in = "" if self._limit else self._keep_volume_in
        return Outcome(
            tree.exit_code,
            self._limit,
            bytes(self._report),
            output,
            self._output.omitted_bytes,
            wall_s,
            *tree.usage(),
            observations,
            self._written.listing() if self._written and not self._limit else None,
            history if observations else None,
            self._cell.kept_volume(keep_in) if keep_in else None,
        )
