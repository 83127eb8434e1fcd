"""The daemon's side of the launchers: a bounded pool, and a handle for each sandbox."""

import asyncio
import contextlib
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from cloche_sandbox.job import Admit, Change, Job, Outcome, Parked, SandboxError
from cloche_sandbox.limits import SMALL_OUTCOME_BYTES
from cloche_sandbox.linux.wire import HEADER, STOP, Park, Resume, Settings, Start, encode

MAX_LAUNCHERS = 1024
# All but a few idle launchers end after this long.
_IDLE_S, _KEPT_IDLE = 60.0, 2
# A launcher may take this long beyond the job's own time, for instance to copy a world.
_GRACE_S = 600.0
_STOP_S = 10.0
_RESUME_INTERVAL_S = 0.25

Reply = Outcome | SandboxError


class Launcher(asyncio.Protocol):
    """One launcher process, and the connection to it."""

    def __init__(self, pool: "Pool", process: "subprocess.Popen[bytes]") -> None:
        self._pool = pool
        self._process = process
        self._received = bytearray()
        self._received_bytes = 0
        # While this is pending, a large reply gives it its size, and then waits in the launcher.
        self.announcement: asyncio.Future[int] | None = None
        self._is_wanted = True
        self.parked: asyncio.Future[Parked] | None = None
        self._reply: asyncio.Future[Reply] | None = None
        self.gone = asyncio.get_running_loop().create_future()
        self.retirement: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    @property
    def is_usable(self) -> bool:
        return not self.transport.is_closing() and self._pool.is_current

    def send(self, message: object) -> None:
        if not self.transport.is_closing():
            self.transport.write(encode(message))
            self.resume()

    def resume(self) -> None:
        """Continues a launcher that someone stopped. Its program is in another process group."""
        if sys.platform == "linux" and self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGCONT)

    def begin(self, start: Start) -> "asyncio.Future[Reply]":
        self._reply = asyncio.get_running_loop().create_future()
        self.announcement, self._is_wanted = None, True
        self.send(start)
        return self._reply

    def abandon(self) -> None:
        """Stops the job. If its reply is large, that is read and dropped."""
        self.announcement, self._is_wanted = None, False
        self.transport.resume_reading()
        self.send(STOP)

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        self._received_bytes += len(data)
        if len(received) < HEADER.size:
            return
        (body_bytes,) = HEADER.unpack_from(received)
        is_large = body_bytes > SMALL_OUTCOME_BYTES
        if is_large and not self._is_wanted:
            del received[HEADER.size :]
        if self._received_bytes >= HEADER.size + body_bytes:
            self._received, self._received_bytes = bytearray(), 0
            body = memoryview(received)[HEADER.size :]
            reply = pickle.loads(body) if body else SandboxError("The sandbox was stopped.")
            if isinstance(reply, Parked) and self.parked:
                self.parked.set_result(reply)
                # If it was stopped meanwhile, its reply follows at once.
                self.data_received(bytes(body[body_bytes:]))
                return
            self._pool.has_worked |= isinstance(reply, Outcome)
            self._settle(reply)
            self._pool.take_back(self)
        elif is_large and self.announcement and not self.announcement.done():
            self.transport.pause_reading()
            self.announcement.set_result(body_bytes)

    def _settle(self, reply: Reply) -> None:
        if self._reply:
            self._reply.set_result(reply)
            self._reply = None
            self._pool.slots.release()

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.forget(self)
        self.resume()
        ending = asyncio.get_running_loop().run_in_executor(None, self._last_words)
        ending.add_done_callback(lambda done: self._ended(done.result()))

    def _last_words(self) -> str:
        try:
            said = self._process.communicate(timeout=_STOP_S)[1]
        except subprocess.TimeoutExpired:
            self.kill()
            self._process.wait()
            said = b""
        return said[-1000:].decode(errors="replace").strip()

    def _ended(self, said: str) -> None:
        self._settle(SandboxError(said or "The sandbox's launcher ended unexpectedly."))
        self._pool.launchers.discard(self)
        self.gone.set_result(None)

    def kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
            self._process.kill()


class Pool:
    """Starts launchers as they are needed, and lends out the idle ones."""

    def __init__(
        self, command: list[str], settings: Settings, inheritance: Callable[[], object]
    ) -> None:
        """`inheritance` gives a value for what a new launcher would inherit."""
        self._inheritance = inheritance
        self._inherited = inheritance()
        self._command = command
        self._settings = settings
        self._idle: list[Launcher] = []
        self._retired = False
        self.has_worked = False
        self.launchers: set[Launcher] = set()
        self.slots = asyncio.Semaphore(MAX_LAUNCHERS)

    @property
    def is_current(self) -> bool:
        return self._inheritance() == self._inherited

    async def start(self, start: Start, explain: Callable[[str], str]) -> "LaunchedSandbox":
        await self.slots.acquire()
        try:
            launcher = self._idle.pop() if self._idle else await self._launch()
        except BaseException:
            self.slots.release()
            raise
        if launcher.retirement:
            launcher.retirement.cancel()
        return LaunchedSandbox(launcher, launcher.begin(start), explain)

    async def _launch(self) -> Launcher:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
            except OSError:
                ours.close()
                raise
        launcher = Launcher(self, process)
        await asyncio.get_running_loop().create_connection(lambda: launcher, sock=ours)
        self.launchers.add(launcher)
        launcher.send(self._settings)
        return launcher

    def take_back(self, launcher: Launcher) -> None:
        self._idle.append(launcher)
        wait_s = 0 if self._retired else _IDLE_S
        launcher.retirement = asyncio.get_running_loop().call_later(wait_s, self._retire, launcher)

    def _retire(self, launcher: Launcher) -> None:
        if self._retired or len(self._idle) > _KEPT_IDLE:
            self.forget(launcher)
            launcher.transport.abort()

    def forget(self, launcher: Launcher) -> None:
        if launcher in self._idle:
            self._idle.remove(launcher)

    def retire(self) -> None:
        """Lets running sandboxes finish, and keeps no launcher afterwards."""
        self._retired = True
        for launcher in list(self._idle):
            self._retire(launcher)

    async def close(self) -> None:
        self._idle.clear()
        for launcher in self.launchers:
            launcher.transport.abort()
        if self.launchers:
            await asyncio.wait([launcher.gone for launcher in self.launchers])


class LaunchedSandbox:
    """A `Sandbox` that a launcher holds."""

    def __init__(
        self, launcher: Launcher, reply: "asyncio.Future[Reply]", explain: Callable[[str], str]
    ) -> None:
        self._launcher = launcher
        self._reply = reply
        self._explain = explain
        self._used = self._is_parked = False

    @property
    def alive(self) -> bool:
        return not (self._used or self._reply.done()) and self._launcher.is_usable

    def _send(self, message: object) -> None:
        # After its reply, the launcher may be serving another sandbox.
        if not self._reply.done():
            self._launcher.send(message)

    def _use(self, message: Job | Park | Resume) -> None:
        if self._used or self._is_parked != isinstance(message, Resume):
            raise SandboxError("A sandbox runs only one job.")
        self._used = True
        self._send(message)

    async def run(self, job: Job, admit: Admit | None = None) -> Outcome:
        self._use(job)
        return await self._outcome(job, admit)

    async def park(self, job: Job, paths: Sequence[str]) -> Parked:
        parked: asyncio.Future[Parked] = asyncio.get_running_loop().create_future()
        if not self._reply.done():
            self._launcher.parked = parked
        self._use(Park(job, tuple(paths)))
        awaited: list[asyncio.Future[Any]] = [parked, self._reply]
        try:
            await asyncio.wait(awaited, return_when="FIRST_COMPLETED")
        except asyncio.CancelledError:
            self._send(STOP)
            raise
        if self._reply.done():
            raise SandboxError(self._explain(str(self._reply.result())))
        self._used, self._is_parked = False, True
        return parked.result()

    async def resume(
        self, job: Job, changes: Sequence[Change], admit: Admit | None = None
    ) -> Outcome:
        self._use(Resume(job, tuple(changes)))
        return await self._outcome(job, admit)

    async def _outcome(self, job: Job, admit: Admit | None) -> Outcome:
        try:
            # A job may start once more, on a copy of its world.
            await self._await_reply(2 * job.timeout_s + _GRACE_S, admit)
        except asyncio.CancelledError:
            if not self._reply.done():
                self._launcher.abandon()
            await self._await_reply(_STOP_S)
            raise
        finally:
            if not self._reply.done():
                self._launcher.kill()
        reply = self._reply.result() if self._reply.done() else SandboxError("Its launcher hung.")
        if isinstance(reply, SandboxError):
            raise SandboxError(self._explain(str(reply)))
        return reply

    async def _await_reply(self, timeout_s: float, admit: Admit | None = None) -> None:
        awaited: list[asyncio.Future[Any]] = [self._reply]
        size = asyncio.get_running_loop().create_future()
        if admit and not self._reply.done():
            self._launcher.announcement = size
            awaited.append(size)
        for _ in range(math.ceil(timeout_s / _RESUME_INTERVAL_S)):
            await asyncio.wait(awaited, timeout=_RESUME_INTERVAL_S, return_when="FIRST_COMPLETED")
            if self._reply.done():
                return
            if admit and size.done() and size in awaited:
                awaited.remove(size)
                await admit(size.result())
                self._launcher.transport.resume_reading()
            self._launcher.resume()

    def discard(self) -> None:
        if not self._used:
            self._used = True
            self._send(STOP)
