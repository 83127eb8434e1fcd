"""What a backend can promise, and how firmly."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

GUARANTEES = ("files", "network", "memory", "processes", "disk", "tree_kill")
# These host limits change how fast a test runs, and refuse it nothing.
_SCHEDULING = ("nice", "policy", "io_priority", "processors")


class Enforcement(StrEnum):
    """How firmly a guarantee holds."""

    ENFORCED = "enforced"
    BEST_EFFORT = "best_effort"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True)
class Conditions:
    """How this host's sandboxes differ from those of a host that lacks nothing."""

    # The daemon inherited these and cannot undo them, such as {"open_files": "1024"}.
    host_limits: Mapping[str, str]
    # The paths that a program names cannot be seen.
    unobserved: bool

    def tighter_than(self, frozen: Mapping[str, str]) -> list[str]:
        """The host limits that could refuse a test something that the frozen ones allow."""
        return [
            f"{name}={value}"
            for name, value in self.host_limits.items()
            if name not in _SCHEDULING and (name not in frozen or int(value) < int(frozen[name]))
        ]
