"""Notices that the installed code is no longer the code that this process started with."""

import os
from collections.abc import Iterator

import cloche_sandbox


def code_stamp() -> frozenset[tuple[str, int]]:
    """It is empty while an upgrade moves files about, which is a change too."""
    try:
        packages = (os.path.dirname(os.path.dirname(__file__)), *cloche_sandbox.__path__)
        return frozenset(file for package in packages for file in _files(package))
    except OSError:
        return frozenset()


def _files(directory: str) -> Iterator[tuple[str, int]]:
    for entry in list(os.scandir(directory)):
        if entry.name.endswith((".py", "js")) and entry.is_file():
            yield entry.path, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)
