"""Finds what this host lacks, and says exactly how to fix it."""

import os
import shutil


def find_bubblewrap(configured: str | None) -> str:
    name = configured or os.environ.get("CLOCHE_BWRAP") or "bwrap"
    if not (path := shutil.which(name)):
        raise FileNotFoundError(name)
    return os.path.abspath(path)


def missing_bubblewrap(configured: str | None) -> str:
    name = configured or os.environ.get("CLOCHE_BWRAP") or "bwrap"
    return f"bubblewrap was not found as {name}. Install it: `sudo apt-get install bubblewrap`."


def likely_fix(failure: str) -> str:
    return "Run `cloche doctor` for the fix."
