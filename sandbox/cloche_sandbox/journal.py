"""When each process of a job named each path, for a program that runs several files in turn."""

from dataclasses import dataclass, field

# A look at this path and a name starts a segment of that name. The first one starts the journal.
TURN = "/cloche-turn/"
# A look at this path and a text adds that text to the current segment.
NOTE = "/cloche-note/"


@dataclass
class Looks:
    """What one process did in one segment."""

    # These are as in `Observations.paths`.
    paths: dict[str, int] = field(default_factory=dict)
    # This is how often it opened each path.
    opens: dict[str, int] = field(default_factory=dict)
    # It tried to write, create, remove or alter these.
    changed: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Segment:
    """The time from one `TURN` to the next."""

    name: str
    # The keys are places in `Journal.parents`.
    looks: dict[int, Looks] = field(default_factory=dict)


@dataclass(frozen=True)
class Journal:
    """The first segment has no name, and only the paths that were named before the journal."""

    segments: tuple[Segment, ...]
    # Each process has the place of its parent here, or None if that is not known.
    parents: tuple[int | None, ...]
