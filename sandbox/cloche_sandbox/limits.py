"""What one sandbox may use."""

from dataclasses import dataclass

REPORT_BYTES = 256 << 20
# Files and directories that a sandbox may create: one for each of these in its disk limit.
DISK_BYTES_PER_FILE = 4096
# Past this many bytes of distinct paths, a run counts as not observed.
OBSERVED_BYTES = 16 << 20
# Past either of these, a tracked job counts as not observed.
TRACKED_PROCESSES = 50_000
MARKS = 2_000
# Of the directories that come out of a sandbox.
WRITTEN_DEPTH = 200


@dataclass(frozen=True)
class Limits:
    time_s: float
    # Written files count, where they are held in memory.
    memory_bytes: int
    disk_bytes: int
    # Threads count.
    processes: int
    output_bytes: int
