"""What a daemon and its launcher say to each other.

The daemon sends `Settings` once. Then each `Start` gets exactly one reply, an `Outcome` or a
`SandboxError`. A `Job` or a `STOP` may come in between, and is ignored if it comes too late.
After a `Park` it may send `Parked` first, and then waits for a `Resume` or a `STOP`.
Both ends are trusted, and no sandbox holds the socket.
"""

import pickle
import struct
from dataclasses import dataclass

from cloche_sandbox.job import Change, Job
from cloche_sandbox.linux.calls import Filters
from cloche_sandbox.linux.cgroups import Delegation
from cloche_sandbox.linux.plan import LinuxPlan

STOP = "stop"
HEADER = struct.Struct("Q")


@dataclass(frozen=True)
class Settings:
    """What holds for every sandbox of a launcher."""

    owner: tuple[int, int] | None
    delegation: Delegation | None
    # This is None for Landlock.
    bubblewrap: str | None
    # A launcher must never mount in this namespace, which is the daemon's.
    daemon_namespace: str
    # Landlock sandboxes get their private directories in here.
    directory: str


@dataclass(frozen=True)
class Start:
    """Asks for one sandbox."""

    plan: LinuxPlan
    filters: Filters
    # No other sandbox of this host has it.
    name: str
    # The job leaves no effect outside its sandbox, so it may be started again.
    replay_safe: bool
    # This is `Boot.canary_port`.
    canary_port: int


@dataclass(frozen=True)
class Park:
    """A job that runs only up to its first use of one of these files."""

    job: Job
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Resume:
    """Lets a parked job go on as this one, once its world has these changes."""

    job: Job
    changes: tuple[Change, ...]


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body
