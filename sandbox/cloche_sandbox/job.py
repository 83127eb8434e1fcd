"""What goes into a sandbox, and what comes out. The same on every backend."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntFlag, StrEnum
from typing import Literal

from cloche_sandbox.journal import Journal

# Backends differ in where they put things, so arguments and variables name these two places by
# markers, which the backend replaces. No real argument can hold a NUL.
ROOT = "\0root"
WORLD = "\0world"

# The program writes its report to the first, and reads the job's message from the second.
REPORT_FD = 3
MESSAGE_FD = 4

# A job sees each of `Job.sealed` in this directory.
SEALED = "/dev/sealed"
# It sees `Job.volume` here, which is the one place in that directory that it can write to.
VOLUME = f"{SEALED}/volume"

# In a tracked job, a look at this path and a name is a `Mark`. The second one ends the job.
MARK = "/cloche-mark/"
STOP_MARK = "stop"
# A job that runs ahead parks at a look at the first path. The second says that it cannot go on.
PARK_MARK, STALE_MARK = "/cloche-park", "/cloche-stale"
# It also parks as it opens this one, and may then read there, once, the message of its real job.
JOB_MARK = "/cloche-job"

# This is given the size of a large outcome, and returns once the caller has memory for it.
Admit = Callable[[int], Awaitable[None]]


class SandboxError(Exception):
    """The sandbox failed, and not the program in it. The message says how to fix the host."""


@dataclass(frozen=True)
class Boot:
    """How to start a program. Two equal boots give interchangeable sandboxes."""

    # This host directory holds the program, the profile's programs and their libraries.
    root: str
    argv: tuple[str, ...]
    # These are added to the profile's variables, which win.
    env: tuple[tuple[str, str], ...] = ()
    # The program starts here, relative to the world's root. With None, it starts outside the
    # world, so it can start before the world is known.
    directory: str | None = None
    # The canary listens on this port of the host. A backend whose shell cannot connect tries it.
    canary_port: int = 0


@dataclass(frozen=True)
class Change:
    """One difference between the layers and the world that a job needs."""

    # The path is relative to the world's root. Whatever is there is removed first.
    path: str
    kind: Literal["remove", "directory", "file", "executable", "link"]
    # This is the host file to copy, or the link's target.
    source: str = ""


@dataclass(frozen=True)
class Tracking:
    """Asks what each process of a job did, and for the files that they wrote."""

    # This empty host directory receives those files.
    keep_in: str
    # Executables with these names may start. Any other ends the job. None allows all.
    programs: frozenset[str] | None = None
    # `programs` holds only once there are this many marks.
    after_marks: int = 0


@dataclass(frozen=True)
class Volume:
    """A directory beside the world, whose changes are thrown away as the world's are."""

    # It starts as this host directory, which is never written to, or else empty.
    source: str = ""
    # If given, this host directory receives all of its files at the job's end.
    keep_in: str = ""


@dataclass(frozen=True)
class Job:
    """The world, the message and the time that a started program is given."""

    # These host directories are merged into the world, topmost first. They are never written to.
    layers: tuple[str, ...]
    # Parents come before their children.
    changes: tuple[Change, ...]
    message: bytes
    timeout_s: float
    tracking: Tracking | None = None
    # These host directories are shown read-only, each under a name. Only bubblewrap shows them.
    sealed: tuple[tuple[str, str], ...] = ()
    # Only bubblewrap gives one.
    volume: Volume | None = None


class Limit(StrEnum):
    """A limit that a job can hit."""

    TIME = "time"
    MEMORY = "memory"
    DISK = "disk"
    PROCESSES = "processes"
    REPORT = "report"


class Access(IntFlag):
    """What a process may have learnt from a path, or done to it."""

    # It saw whether the path exists, with its type, mode and size, or its target if it is a link.
    EXAMINED = 1
    # It reached the content too, by opening, truncating or executing it.
    READ = 2
    # It read the names in a directory.
    LISTED = 4
    EXECUTED = 8
    # The path was either end of a rename or of a hard link.
    MOVED = 16
    REMOVED = 32
    # A symbolic link was created here, or with this as its target.
    LINKED = 64
    # It was opened to replace its content.
    REPLACED = 128


@dataclass(frozen=True)
class Observations:
    """Every path that the process tree named to the kernel once it had its job."""

    # The program saw the world at this path.
    world: str
    # They are absolute, but links and ".." are not resolved.
    # The values are `Access` bits.
    paths: dict[str, int]
    # It tried to reach an address that is not loopback.
    wanted_network: bool
    # This is there if the program asked for one.
    journal: Journal | None = None
    # It tried to reach these ports of loopback, and to listen on those.
    dialled: frozenset[int] = frozenset()
    bound: frozenset[int] = frozenset()
    # These of the paths were opened for writing, or made, moved, removed or given a mode or time.
    changed: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Parked:
    """A job that ran ahead and waits."""

    observations: Observations
    memory_bytes: int


@dataclass(frozen=True)
class KeptFile:
    """A file or a link that a job wrote."""

    kind: Literal["file", "executable", "link"]
    # This is its copy in `Tracking.keep_in`, or the link's target.
    source: str


# This has every name in a directory of the world. None stands for an entry that is as it was given.
Listing = dict[str, "Listing | KeptFile | None"]


@dataclass(frozen=True)
class Process:
    """One program, from its start to its next exec, with its threads and forks."""

    # This is a place in `History.processes`, or None when the parent had gone.
    parent: int | None
    # This is the executable's name. For a script, that is its interpreter.
    program: str
    argv: tuple[str, ...]
    directory: str
    # Its standard output and error were these when it started.
    streams: tuple[str, str]
    # They are as in `Observations.paths`, by the number of marks that had been made.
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
    # The job was ended at this process, by `Tracking.programs` or `STOP_MARK`.
    stopped_at: int | None


@dataclass(frozen=True)
class Outcome:
    """How a job ended, and what it said and did."""

    # A program that a signal ended has 128 plus the signal's number.
    exit_code: int
    limit: Limit | None
    report: bytes
    # Standard output and error are together. Past the profile's limit, the head and the tail stay.
    output: bytes
    output_omitted_bytes: int
    wall_s: float
    cpu_s: float
    peak_memory_bytes: int
    # This is None when the backend could not see everything.
    observations: Observations | None
    # A tracked job has its world at the end, and what `observations` holds for each process.
    written: Listing | None = None
    history: History | None = None
    # This is there under `Volume.keep_in`, unless a limit was hit.
    volume: Listing | None = None
