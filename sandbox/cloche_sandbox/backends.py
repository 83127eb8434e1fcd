"""The backends, and what each must provide: a plan that any OS can print, and a launch."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import Boot, Job, Outcome
from cloche_sandbox.shells import CMD, SH, SYSTEM_BASH, Shell

if TYPE_CHECKING:
    from cloche_sandbox.profile import Profile


class Sandbox(Protocol):
    """One program, for one job."""

    @property
    def alive(self) -> bool:
        """Whether it still waits for a job."""

    async def run(self, job: Job) -> Outcome:
        """Raises SandboxError when the sandbox failed. Cancelling the task kills the tree."""

    def discard(self) -> None:
        """Ends a sandbox that never got a job."""


class Backend(Protocol):
    """Making one starts nothing, and works on any OS."""

    def plan(self, profile: "Profile", boot: Boot) -> str:
        """What `start` would do, for an admin to read."""

    def stamp(self) -> object:
        """A cheap, hashable value that changes when the canary must run again."""

    def claims(self, profile: "Profile") -> dict[str, Enforcement]:
        """What it means to guarantee on this host. The canary tries each claim."""

    def network_script(self, port: int) -> str:
        """Shell code that reports "closed" if the host's listener on this port is out of reach."""

    async def start(self, profile: "Profile", boot: Boot) -> Sandbox: ...

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Setup:
    """What a backend is made from."""

    scratch: Path
    owner: tuple[int, int] | None
    bubblewrap: str | None


@dataclass(frozen=True)
class Kind:
    """What profiles may ask of a backend. The first network and world are its defaults."""

    # Imported on first use, as "module:class".
    implementation: str
    networks: tuple[str, ...]
    worlds: tuple[str, ...]
    require: tuple[str, ...]
    programs: tuple[str, ...] = ("/bin/sh", "/usr/bin/env")
    shell: Shell = SH

    def create(self, setup: Setup) -> Backend:
        module, name = self.implementation.split(":")
        backend: Backend = getattr(importlib.import_module(module), name)(setup)
        return backend


BACKENDS = {
    "bubblewrap": Kind(
        "cloche_sandbox.linux.backend:Bubblewrap",
        networks=("loopback", "none", "host"),
        worlds=("overlay", "copy", "read-only"),
        require=("files", "network", "disk", "tree_kill"),
    ),
    "landlock": Kind(
        "cloche_sandbox.linux.backend:Landlock",
        networks=("none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network"),
    ),
    "seatbelt": Kind(
        "cloche_sandbox.macos.backend:Seatbelt",
        networks=("none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network"),
        programs=(),
        shell=SYSTEM_BASH,
    ),
    "appcontainer": Kind(
        "cloche_sandbox.windows.backend:AppContainer",
        networks=("none", "host"),
        worlds=("copy", "read-only"),
        require=("files", "network", "tree_kill"),
        programs=(),
        shell=CMD,
    ),
}
# The backend of the `default` and `strict` profiles.
NATIVE = {"darwin": "seatbelt", "win32": "appcontainer"}.get(sys.platform, "bubblewrap")
