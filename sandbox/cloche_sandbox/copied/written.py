"""Takes what a job wrote out of a world that no process can change any longer.

Windows cannot open a name beneath a descriptor, and no status there shows every change.
"""

import filecmp
import itertools
import os
import shutil
import stat

from cloche_sandbox.job import Change, Job, KeptFile, Listing, SandboxError
from cloche_sandbox.limits import WRITTEN_DEPTH
from cloche_sandbox.world import merged

# Windows marks a junction and a symbolic link alike in this way.
_REPARSE_POINT = 0x400


class FinishedWorld:
    """Made before the program starts, and listed after its whole tree has ended."""

    def __init__(self, job: Job, world: str, keep_in: str, most_bytes: int) -> None:
        self._world = world
        self._copies = (os.path.join(keep_in, str(number)) for number in itertools.count())
        self._room_bytes = most_bytes
        changes = itertools.chain(merged(job.layers), job.changes)
        self._given = {
            each.path: each for each in changes if os.path.lexists(os.path.join(world, each.path))
        }

    def listing(self, prefix: str = "") -> Listing:
        if prefix.count("/") > WRITTEN_DEPTH:
            raise _refusal(f"it is more than {WRITTEN_DEPTH} directories deep")
        listing: Listing = {}
        for entry in list(os.scandir(os.path.join(self._world, prefix))):
            status = entry.stat(follow_symlinks=False)
            given = self._given.get(prefix + entry.name, Change("", "remove"))
            if entry.is_symlink() or getattr(status, "st_file_attributes", 0) & _REPARSE_POINT:
                link = KeptFile("link", os.readlink(entry).replace(os.sep, "/"))
                is_as_given = (given.kind, given.source) == (link.kind, link.source)
                listing[entry.name] = None if is_as_given else link
            elif stat.S_ISDIR(status.st_mode):
                listing[entry.name] = self.listing(f"{prefix}{entry.name}/")
            elif stat.S_ISREG(status.st_mode):
                listing[entry.name] = self._file(entry.path, status.st_size, given)
        return listing

    def _file(self, path: str, size_bytes: int, given: Change) -> KeptFile | None:
        if given.kind in ("file", "executable") and filecmp.cmp(given.source, path, shallow=False):
            return None
        self._room_bytes -= size_bytes
        if self._room_bytes < 0:
            raise _refusal("it is larger than the profile's `limits.disk`")
        # Windows has no mode to say this, so a file stays what it was.
        copy = shutil.copyfile(path, next(self._copies))
        return KeptFile("executable" if given.kind == "executable" else "file", copy)


def _refusal(reason: str) -> SandboxError:
    return SandboxError(f"What the script wrote cannot be kept: {reason}.")
