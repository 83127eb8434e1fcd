"""Runs each job on a thread of its own: copy the world, confine a program, watch it, clean up."""

import asyncio
import contextlib
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass, replace

from cloche_sandbox.contract import Sandbox, Setup
from cloche_sandbox.copied.supervisor import Streams, Supervisor, Tree
from cloche_sandbox.copied.written import FinishedWorld
from cloche_sandbox.guarantee import GUARANTEES, Enforcement
from cloche_sandbox.job import (
    Admit,
    Boot,
    Change,
    Job,
    Listing,
    Outcome,
    Parked,
    SandboxError,
    Tracking,
)
from cloche_sandbox.profile import Profile
from cloche_sandbox.world import copy_world

# These are names in a sandbox's private directory.
PLACES = ("world", "home", "tmp")
MESSAGE = "message"

_STOP_POLL_S = 0.05


@dataclass(frozen=True)
class Cell:
    """A confinement that waits for its program."""

    # It holds the `PLACES`, still empty.
    private: str
    spawn: Callable[[Streams], Tree]
    # The OS lets the program write in these as well.
    also_writable: tuple[str, ...] = ()


class CopyingBackend(ABC):
    """A `Backend` that gives each job a real copy of its world."""

    # The OS itself enforces these guarantees. A watchdog looks after the others.
    enforced: tuple[str, ...]

    def __init__(self, setup: Setup) -> None:
        self._running: dict[asyncio.Future[Outcome], threading.Event] = {}
        self._closed = False
        # This holds what all sandboxes share, which the first to need it makes under the lock.
        self._shared = contextlib.ExitStack()
        self._lock = threading.Lock()

    @abstractmethod
    def _cell(self, profile: Profile, boot: Boot, cleanup: contextlib.ExitStack) -> Cell: ...

    def stamp(self) -> object:
        return None

    def claims(self, profile: Profile) -> dict[str, Enforcement]:
        claims = dict.fromkeys(GUARANTEES, Enforcement.BEST_EFFORT)
        claims |= dict.fromkeys(self.enforced, Enforcement.ENFORCED)
        if profile.network == "host":
            claims["network"] = Enforcement.UNAVAILABLE
        return claims

    def host_limits(self, profile: Profile) -> dict[str, str]:
        return {}

    async def start(self, profile: Profile, boot: Boot) -> Sandbox:
        return _Waiting(self, profile, boot)

    async def run(self, profile: Profile, boot: Boot, job: Job, admit: Admit | None) -> Outcome:
        if self._closed:
            raise SandboxError("The host is closed.")
        stop = threading.Event()
        loop = asyncio.get_running_loop()

        async def admitted(size_bytes: int) -> None:
            if admit:
                await admit(size_bytes)

        def wait_for_room(size_bytes: int) -> None:
            waiting = asyncio.run_coroutine_threadsafe(admitted(size_bytes), loop)
            while not futures.wait([waiting], _STOP_POLL_S).done:
                if stop.is_set() and waiting.cancel():
                    raise SandboxError("The sandbox was stopped.")

        # The loop's own threads are few, and a run would hold one for minutes.
        thread = futures.ThreadPoolExecutor(1)
        running = asyncio.wrap_future(
            thread.submit(self._run, profile, boot, job, stop, wait_for_room)
        )
        thread.shutdown(wait=False)
        self._running[running] = stop
        running.add_done_callback(self._running.pop)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            stop.set()
            await asyncio.shield(asyncio.gather(running, return_exceptions=True))
            raise

    async def close(self) -> None:
        self._closed = True
        for stop in self._running.values():
            stop.set()
        await asyncio.gather(*self._running, return_exceptions=True)
        await asyncio.to_thread(self._shared.close)

    def _run(
        self,
        profile: Profile,
        boot: Boot,
        job: Job,
        stop: threading.Event,
        wait_for_room: Callable[[int], None],
    ) -> Outcome:
        try:
            with contextlib.ExitStack() as cleanup:
                cell = self._cell(profile, boot, cleanup)
                copy_world(job, world := os.path.join(cell.private, "world"), None)
                written = job.tracking and _written_files(job, job.tracking, world, profile)
                with open(os.path.join(cell.private, MESSAGE), "wb") as message:
                    message.write(job.message)
                writable = (cell.private, *cell.also_writable)
                supervisor = Supervisor(profile.limits, writable, stop, wait_for_room)
                cleanup.callback(supervisor.close)
                outcome = supervisor.run(cell.spawn, message.name, job.timeout_s)
                if written and not outcome.limit:
                    return replace(outcome, written=written())
                return outcome
        except OSError as error:
            raise SandboxError(f"The sandbox failed: {error}") from error


def _written_files(
    job: Job, tracking: Tracking, world: str, profile: Profile
) -> Callable[[], Listing]:
    """Called before the program starts. The result lists the world once the program has ended."""
    most_bytes = profile.limits.disk_bytes
    if sys.platform == "win32":
        return FinishedWorld(job, world, tracking.keep_in, most_bytes).listing
    # A process can outlive its kill here, so the listing must be one that follows no link.
    from cloche_sandbox.written import in_copy

    return in_copy(world, tracking.keep_in, most_bytes).listing


@dataclass
class _Waiting:
    """Nothing starts before the job: copying its world takes longer than a boot."""

    backend: CopyingBackend
    profile: Profile
    boot: Boot
    alive: bool = True

    async def run(self, job: Job, admit: Admit | None = None) -> Outcome:
        self.alive = False
        return await self.backend.run(self.profile, self.boot, job, admit)

    async def park(self, job: Job, paths: Sequence[str]) -> Parked:
        raise SandboxError("A job that is not observed cannot park.")

    async def resume(
        self, job: Job, changes: Sequence[Change], admit: Admit | None = None
    ) -> Outcome:
        raise SandboxError("No job is parked.")

    def discard(self) -> None:
        self.alive = False


def placed(text: str, places: dict[str, str]) -> str:
    """Replaces each marker with its place."""
    for marker, place in places.items():
        text = text.replace(marker, place)
    if "\0" in text:
        raise SandboxError("An argument or a variable holds a NUL character.")
    return text
