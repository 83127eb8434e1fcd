"""Tells whether two processes of one host see the same files at the same paths."""

import os
from contextlib import suppress

HEADER = "cloche-file-view"


def file_view() -> str:
    """This process's mount namespace, where the system has them, and its root directory."""
    namespace = "none"
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/mnt")
    root = os.stat("/") if os.name == "posix" else None
    return f"{namespace} {root.st_dev} {root.st_ino}" if root else namespace


def file_sha256(path: str) -> str:
    """The digest of the file that this process sees at `path`. Empty when it sees none."""
    import hashlib

    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
