"""What a daemon and its launcher say to each other.

The daemon sends `Settings` once. Then each `Start` gets exactly one reply, an `Outcome` or a
`SandboxError`. A `Job` or a `STOP` may come in between, and is ignored if it comes too late.
Both ends are trusted, and no sandbox holds the socket.
"""

import pickle
import struct
from dataclasses import dataclass

from cloche_sandbox.linux.calls import Filters
from cloche_sandbox.linux.cgroups import Delegation
from cloche_sandbox.linux.plan import LinuxPlan

STOP = "stop"
HEADER = struct.Struct("Q")


@dataclass(frozen=True)
class Settings:
    owner: tuple[int, int] | None
    delegation: Delegation | None
    # None for Landlock.
    bubblewrap: str | None
    # The daemon's mount namespace, in which a launcher must never mount.
    daemon_namespace: str
    # Where Landlock sandboxes get their private directories.
    directory: str


@dataclass(frozen=True)
class Start:
    plan: LinuxPlan
    filters: Filters
    # Unique among the sandboxes of this host.
    name: str


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body
