"""What each backend must provide: a plan that any OS can print, and a launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cloche_sandbox.guarantee import Enforcement
from cloche_sandbox.job import Admit, Boot, Change, Job, Outcome, Parked
from cloche_sandbox.profile import Profile


class Sandbox(Protocol):
    """One program, for one job."""

    @property
    def alive(self) -> bool:
        """Whether it still waits for a job."""

    async def run(self, job: Job, admit: Admit | None = None) -> Outcome:
        """Raises SandboxError when the sandbox failed. Cancelling the task kills the tree."""

    async def park(self, job: Job, paths: Sequence[str]) -> Parked:
        """Runs it up to `PARK_MARK`, or its first use of one of these files of the world.

        Raises SandboxError if it does not get there with every call observed.
        """

    async def resume(
        self, job: Job, changes: Sequence[Change], admit: Admit | None = None
    ) -> Outcome:
        """Goes on as `job`, whose world is the parked one's with these changes. Raises as `run`."""

    def discard(self) -> None:
        """Ends a sandbox that never got a job, or that is parked."""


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
