"""Whatever admission must run, it runs here: bounded, and in a sandbox."""

import asyncio

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.store.views import View
from cloche.toolchains.images import NODE, Image
from cloche_sandbox.host import Host
from cloche_sandbox.job import REPORT_FD, ROOT, Boot, Job, Outcome, SandboxError


def evaluating(root: str, expression: str) -> Boot:
    """Starts a Node that reports the value of one expression."""
    script = f"require('fs').writeSync({REPORT_FD}, {expression})"
    return Boot(root, (f"{ROOT}/{NODE}", "-e", script))


class Probes:
    """Runs the short programs that tell what a Node is, a few at once."""

    def __init__(self, host: Host, at_once: int) -> None:
        self._host = host
        # These are not the tests' slots, so a refusal never waits for someone else's suite.
        self._turns = asyncio.Semaphore(at_once)

    async def run(self, image: Image, view: View | None, boot: Boot, message: bytes) -> Outcome:
        layers, changes = (view.layers, view.changes) if view else ((), ())
        async with self._turns:
            try:
                sandbox = await self._host.start(image.profile, boot)
                return await sandbox.run(Job(layers, changes, message, LIMITS.probe_s))
            except SandboxError as error:
                text = f"A sandbox failed: {error} Run `cloche doctor`."
                raise Refusal(Reason.SANDBOX_UNAVAILABLE, text) from None
