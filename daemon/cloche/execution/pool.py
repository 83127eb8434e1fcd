"""Single-use sandboxes that wait with Node already booted."""

import asyncio
import contextlib

from cloche.core.limits import LIMITS
from cloche.toolchains.images import Image
from cloche_sandbox.host import Host, Sandbox
from cloche_sandbox.job import Boot, SandboxError


class WarmPool:
    """A warm sandbox has seen no world, so it serves any run with the same image and boot."""

    def __init__(self, host: Host, depth: int) -> None:
        self._host = host
        self._depth = min(depth, LIMITS.warm_sandboxes)
        # Oldest first.
        self._warm: list[tuple[Image, Boot, asyncio.Task[Sandbox | None]]] = []
        self._idle: asyncio.TimerHandle | None = None

    async def take(self, image: Image, boot: Boot) -> Sandbox:
        while waiting := next((each for each in self._warm if each[:2] == (image, boot)), None):
            self._warm.remove(waiting)
            try:
                sandbox = await asyncio.shield(waiting[2])
            except asyncio.CancelledError:
                waiting[2].add_done_callback(_discard)
                raise
            if sandbox and sandbox.alive:
                return sandbox
            _discard(waiting[2])
        return await self._host.start(image.profile, boot)

    def refill(self, image: Image, boot: Boot) -> None:
        if boot.directory is not None:
            return
        for _ in range(self._depth - sum(each[:2] == (image, boot) for each in self._warm)):
            self._warm.append((image, boot, asyncio.create_task(self._boot(image, boot))))
        self._keep(LIMITS.warm_sandboxes)
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(LIMITS.warm_idle_s, self._keep, 0)

    def close(self) -> None:
        self._depth = 0
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._warm) > count:
            self._warm.pop(0)[2].add_done_callback(_discard)

    async def _boot(self, image: Image, boot: Boot) -> Sandbox | None:
        # A run that finds no warm sandbox starts its own, and reports why that fails.
        with contextlib.suppress(SandboxError, OSError):
            return await self._host.start(image.profile, boot)
        return None


def _discard(booted: asyncio.Task[Sandbox | None]) -> None:
    if not booted.cancelled() and (sandbox := booted.result()):
        sandbox.discard()
