"""The way in: proves that a profile holds on this host, and starts sandboxes."""

import asyncio
import os
import sys
from pathlib import Path

from cloche_sandbox import canary
from cloche_sandbox.backends import BACKENDS, Backend, Setup
from cloche_sandbox.backends import Sandbox as Sandbox
from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import ROOT, Boot, SandboxError
from cloche_sandbox.linux.plan import prepare_root as prepare_linux_root
from cloche_sandbox.profile import Profile

# In a range that neither distributions nor systemd hand out, and that containers can map.
SANDBOX_UID = 60999
_PROOFS = 256


def sandbox_owner(uid: int | None = None) -> tuple[int, int] | None:
    """The user and group of sandboxes, which must own the layers. Only Linux's root has one."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return None
    if uid == 0:
        raise SandboxError("Sandboxes cannot run as root. Choose an unused, unprivileged uid.")
    return (uid or SANDBOX_UID,) * 2


def prepare_root(directory: Path) -> None:
    """Adds what this system's backends expect in a root, beside the programs."""
    if sys.platform == "linux":
        prepare_linux_root(directory)


def describe_plan(profile: Profile, backend: str | None = None) -> str:
    """What a sandbox of this profile is made of. Works on any OS, for any backend."""
    boot = Boot("<toolchain>", (f"{ROOT}/<program>",))
    setup = Setup(Path("<scratch>"), None, None)
    return BACKENDS[backend or profile.backend].create(setup).plan(profile, boot)


class Host:
    def __init__(
        self, scratch: Path, *, bubblewrap: str | None = None, uid: int | None = None
    ) -> None:
        self._setup = Setup(scratch.absolute(), sandbox_owner(uid), bubblewrap)
        self._backends: dict[str, Backend] = {}
        self._proofs: dict[object, dict[str, Enforcement]] = {}
        self._proving = asyncio.Lock()

    async def prove(self, profile: Profile, root: str) -> dict[str, Enforcement]:
        """What the canary finds. Raises SandboxError when a required guarantee is not enforced."""
        backend = self._backend(profile)
        key = (profile, root, backend.stamp())
        if key not in self._proofs:
            async with self._proving:
                if key not in self._proofs:
                    proof = await canary.prove(backend, profile, root, self._setup.scratch)
                    if len(self._proofs) >= _PROOFS:
                        del self._proofs[next(iter(self._proofs))]
                    self._proofs[key] = proof
        return dict(self._proofs[key])

    async def start(self, profile: Profile, boot: Boot) -> Sandbox:
        """With `boot.directory` None the program boots now; otherwise at `run`."""
        return await self._backend(profile).start(profile, boot)

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.close()

    def _backend(self, profile: Profile) -> Backend:
        if profile.backend not in self._backends:
            self._backends[profile.backend] = BACKENDS[profile.backend].create(self._setup)
        return self._backends[profile.backend]
