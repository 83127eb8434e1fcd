"""What a backend can promise, and how firmly."""

from enum import StrEnum

GUARANTEES = ("files", "network", "memory", "processes", "disk", "tree_kill")


class Enforcement(StrEnum):
    ENFORCED = "enforced"
    BEST_EFFORT = "best_effort"
    UNAVAILABLE = "unavailable"
