"""The names of the files that hold snapshots and nothing else."""

import re

# Some runners keep a readable copy that is named after the test file, or a directory of their own.
_NAMED_BY_RUNNER = re.compile(
    r".*\.[cm]?[jt]sx?\.md"
    r"|(.*/)?tap-snapshots/.*\.test\.cjs"
    r"|(.*\.[cm]?[jt]sx?-snapshots|(.*/)?__screenshots__)/.*\.(png|jpe?g|webp|txt|aria\.yml)"
)


def is_snapshot(path: str) -> bool:
    is_hidden = "/." in f"/{path}"
    is_named = not is_hidden and bool(_NAMED_BY_RUNNER.fullmatch(path))
    return path.endswith((".snap", ".snapshot")) or is_named


def may_be_a_snapshot(path: str) -> bool:
    """A test can keep one under any name, and often in a directory that says so."""
    return "snapshots" in path.rpartition("/")[0].lower()
