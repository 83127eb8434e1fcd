"""What each backend must provide: a plan that any OS can print, and a launch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import Admit, Boot, Job, Outcome
from cloche_sandbox.profile import Profile


class Sandbox(Protocol):
    """One program, for one job."""

    @property
    def alive(self) -> bool:
        """Whether it still waits for a job."""

    async def run(self, job: Job, admit: Admit | None = None) -> Outcome:
        """Raises SandboxError when the sandbox failed. Cancelling the task kills the tree."""

    def discard(self) -> None:
        """Ends a sandbox that never got a job."""


class Backend(Protocol):
    """One way to confine programs. Making it starts nothing, and works on any OS."""

    def plan(self, profile: Profile, boot: Boot) -> str:
        """What `start` would do, for an admin to read."""

    def stamp(self) -> object:
        """A cheap, hashable value that changes when the canary must run again."""

    def claims(self, profile: Profile) -> dict[str, Enforcement]:
        """What it means to guarantee on this host. The canary tries each claim."""

    def host_limits(self, profile: Profile) -> dict[str, str]:
        """What this process inherited that the backend cannot keep from its programs."""

    def network_script(self, port: int) -> str:
        """Shell code that reports "closed" if the host's listener on this port is out of reach."""

    async def start(self, profile: Profile, boot: Boot) -> Sandbox: ...

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Setup:
    """What a backend is made from."""

    scratch: Path
    owner: tuple[int, int] | None
    bubblewrap: str | None
