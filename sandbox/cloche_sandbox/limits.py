"""What one sandbox may use."""

from dataclasses import dataclass

REPORT_BYTES = 32 << 20
# A larger outcome stays out of the caller's memory until the caller admits it.
SMALL_OUTCOME_BYTES = 256 << 10
OPEN_FILES = 65_536
# A profile, a config.toml or a cloche.toml may be this large.
SETTINGS_FILE_BYTES = 1 << 20
# A sandbox may create one file or directory for each of these in its disk limit.
DISK_BYTES_PER_FILE = 4096
# Past this many bytes of distinct paths, a run counts as not observed.
OBSERVED_BYTES = 16 << 20
# Past this many, a job has no journal.
JOURNAL_BYTES = 48 << 20
# Past either of these, a tracked job counts as not observed.
TRACKED_PROCESSES = 50_000
MARKS = 2_000
# The directories that come out of a sandbox may be this deep.
WRITTEN_DEPTH = 200
# Under Landlock, this many sockets may be open that have neither listened nor connected.
UNUSED_SOCKETS = 512
# Over a whole run there, this many may listen.
LISTENERS = 200_000


@dataclass(frozen=True)
class Limits:
    """What one job's whole process tree may use."""

    time_s: float
    # Written files count, where they are held in memory.
    memory_bytes: int
    disk_bytes: int
    # Threads count.
    processes: int
    output_bytes: int

    @property
    def process_margin(self) -> int:
        """How many processes its user needs to spare, where a limit counts all of that user's."""
        return 4 * self.processes + 1024
