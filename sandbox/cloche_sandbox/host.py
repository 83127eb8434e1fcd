"""The way in: proves that a profile holds on this host, and starts sandboxes."""

import asyncio
import importlib
import os
import sys
from pathlib import Path

from cachetools import LRUCache

from cloche_sandbox import canary
from cloche_sandbox.contract import Backend, Setup
from cloche_sandbox.contract import Sandbox as Sandbox
from cloche_sandbox.guarantee import Conditions, Enforcement
from cloche_sandbox.job import ROOT, Boot, SandboxError
from cloche_sandbox.linux.plan import prepare_root as prepare_linux_root
from cloche_sandbox.profile import Profile

# This is in a range that neither distributions nor systemd hand out, and that containers can map.
SANDBOX_UID = 60999
_PROOFS = 256
# A backend is imported on first use, since a host needs few of them.
_IMPLEMENTATIONS = {
    "bubblewrap": ("cloche_sandbox.linux.backend", "Bubblewrap"),
    "landlock": ("cloche_sandbox.linux.backend", "Landlock"),
    "seatbelt": ("cloche_sandbox.macos.backend", "Seatbelt"),
    "appcontainer": ("cloche_sandbox.windows.backend", "AppContainer"),
}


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
    return _create(backend or profile.backend, setup).plan(profile, boot)


def _create(name: str, setup: Setup) -> Backend:
    module, kind = _IMPLEMENTATIONS[name]
    backend: Backend = getattr(importlib.import_module(module), kind)(setup)
    return backend


class Host:
    """This machine's backends, and what has been proved of them."""

    def __init__(
        self, scratch: Path, *, bubblewrap: str | None = None, uid: int | None = None
    ) -> None:
        self._setup = Setup(scratch.absolute(), sandbox_owner(uid), bubblewrap)
        self._backends: dict[str, Backend] = {}
        self._proofs: LRUCache[object, canary.Proof] = LRUCache(_PROOFS)
        self._proving = asyncio.Lock()

    async def prove(self, profile: Profile, root: str) -> dict[str, Enforcement]:
        """What the canary finds. Raises SandboxError when a required guarantee is not enforced."""
        return dict((await self._proof(profile, root)).guarantees)

    async def conditions(self, profile: Profile, root: str) -> Conditions:
        """What a dispatch must freeze beside the guarantees. Raises as `prove` does."""
        proof = await self._proof(profile, root)
        return Conditions(self._backend(profile).host_limits(profile), proof.unobserved)

    async def _proof(self, profile: Profile, root: str) -> canary.Proof:
        backend = self._backend(profile)
        key = (profile, root, backend.stamp())
        if key not in self._proofs:
            async with self._proving:
                if key not in self._proofs:
                    proof = await canary.prove(backend, profile, root, self._setup.scratch)
                    self._proofs[key] = proof
        return self._proofs[key]

    async def start(self, profile: Profile, boot: Boot) -> Sandbox:
        """With `boot.directory` None the program boots now; otherwise at `run`."""
        return await self._backend(profile).start(profile, boot)

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.close()

    def _backend(self, profile: Profile) -> Backend:
        if profile.backend not in self._backends:
            self._backends[profile.backend] = _create(profile.backend, self._setup)
        return self._backends[profile.backend]
