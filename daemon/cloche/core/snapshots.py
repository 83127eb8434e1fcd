"""The names of the files that hold snapshots and nothing else."""


def is_snapshot(path: str) -> bool:
    return path.endswith((".snap", ".snapshot"))


def may_be_a_snapshot(path: str) -> bool:
    """A test can keep one under any name, and often in a directory that says so."""
    return "snapshots" in path.rpartition("/")[0].lower()
