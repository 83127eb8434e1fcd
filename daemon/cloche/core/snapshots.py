"""The names of the files that hold snapshots and nothing else."""


def is_snapshot(path: str) -> bool:
    return path.endswith((".snap", ".snapshot"))
