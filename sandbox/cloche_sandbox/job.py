"""What goes into a sandbox, and what comes out. The same on every backend."""

from dataclasses import dataclass
from enum import IntFlag, StrEnum
from typing import Literal

# Backends differ in where they put things, so arguments and variables name these two places by
# markers, which the backend replaces. No real argument can hold a NUL.
ROOT = "\0root"
WORLD = "\0world"

# The program writes its report to the first, and reads the job's message from the second.
REPORT_FD = 3
MESSAGE_FD = 4

# In a tracked job, a look at this path and a name is a `Mark`. The second one ends the job.
MARK = "/cloche-mark/"
STOP_MARK = "stop"


class SandboxError(Exception):
    """The sandbox failed, and not the program in it. The message says how to fix the host."""


@dataclass(frozen=True)
class Boot:
    """How to start a program. Two equal boots give interchangeable sandboxes."""

    # A host directory that holds the program, the profile's programs and their libraries.
    root: str
    argv: tuple[str, ...]
    # Added to the profile's variables, which win.
    env: tuple[tuple[str, str], ...] = ()
    # A place in the world, relative to its root. With None, the program starts outside the world,
    # so it can start before the world is known.
    directory: str | None = None
    # The canary listens on this port of the host. A backend whose shell cannot connect tries it.
    canary_port: int = 0


@dataclass(frozen=True)
class Change:
    """One difference between the layers and the world that a job needs."""

    # Relative to the world's root. Whatever is there is removed first.
    path: str
    kind: Literal["remove", "directory", "file", "executable", "link"]
    # The host file to copy, or the link's target.
    source: str = ""


@dataclass(frozen=True)
class Tracking:
    """Asks what each process of a job did, and for the files that they wrote."""

    # An empty host directory, which receives those files.
    keep_in: str
    # The names of the executables that may start. Any other ends the job. None allows all.
    programs: frozenset[str] | None = None
    # `programs` holds only once there are this many marks.
    after_marks: int = 0


@dataclass(frozen=True)
class Job:
    """The world, the message and the time that a started program is given."""

    # Host directories that are merged into the world, topmost first. They are never written to.
    layers: tuple[str, ...]
    # Parents come before their children.
    changes: tuple[Change, ...]
    message: bytes
    timeout_s: float
    tracking: Tracking | None = None


class Limit(StrEnum):
    """A limit that a job can hit."""

    TIME = "time"
    MEMORY = "memory"
    DISK = "disk"
    PROCESSES = "processes"
    REPORT = "report"


class Access(IntFlag):
    """What a process may have learnt from a path, or done to it."""

    # Whether it exists, with its type, mode and size, or its target if it is a link.
    EXAMINED = 1
    # Its content too: opened, truncated or executed.
    READ = 2
    # The names in a directory.
    LISTED = 4
    EXECUTED = 8
    # Renamed or hard-linked, from or to.
    MOVED = 16
    REMOVED = 32
    # A symbolic link was created here.
    LINKED = 64


@dataclass(frozen=True)
class Observations:
    """Every path that the process tree named to the kernel once it had its job."""

    # Where the program saw the world.
    world: str
    # Absolute, but otherwise as the program gave them: links and ".." are not resolved.
    # The values are `Access` bits.
    paths: dict[str, int]
    # It tried to reach an address that is not loopback.
    wanted_network: bool


@dataclass(frozen=True)
class KeptFile:
    """A file or a link that a job wrote."""

    kind: Literal["file", "executable", "link"]
    # Its copy in `Tracking.keep_in`, or the link's target.
    source: str


# Every name in a directory of the world. None stands for an entry that is as the job gave it.
Listing = dict[str, "Listing | KeptFile | None"]


@dataclass(frozen=True)
class Process:
    """One program, from its start to its next exec, with its threads and forks."""

    # Its place in `History.processes`. None when the parent had gone.
    parent: int | None
    # The executable's name. For a script, that is its interpreter.
    program: str
    argv: tuple[str, ...]
    directory: str
    # What its standard output and error were when it started.
    streams: tuple[str, str]
    # As `Observations.paths`, by the number of marks that had been made.
    paths: dict[int, dict[str, int]]


@dataclass(frozen=True)
class Mark:
    """A moment that a program chose. The program waits while it is noted."""

    name: str
    # These two are places in `History.processes`.
    process: int
    alive: frozenset[int]
    world: Listing


@dataclass(frozen=True)
class History:
    """What the processes of a tracked job did. Parents come first."""

    processes: tuple[Process, ...]
    marks: tuple[Mark, ...]
    # The process at which the job was ended, by `Tracking.programs` or `STOP_MARK`.
    stopped_at: int | None


@dataclass(frozen=True)
class Outcome:
    """How a job ended, and what it said and did."""

    # A program that a signal ended has 128 plus the signal's number.
    exit_code: int
    limit: Limit | None
    report: bytes
    # Standard output and error together. Past the profile's limit, the head and the tail.
    output: bytes
    output_omitted_bytes: int
    wall_s: float
    cpu_s: float
    peak_memory_bytes: int
    # None when the backend could not see everything.
    observations: Observations | None
    # For a tracked job: the world at its end, and what `observations` holds for each process.
    written: Listing | None = None
    history: History | None = None
