"""Takes what a job wrote out of its world. Its processes may still run, so no link is followed."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable
from typing import Literal

from cloche_sandbox.job import KeptFile, Listing, SandboxError
from cloche_sandbox.limits import WRITTEN_DEPTH

if sys.platform == "win32":
    raise ImportError(f"{__name__} needs POSIX")

_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# The entry went, or became something else, after it was listed.
_RACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)
_CHUNK_BYTES = 1 << 20


class WrittenFiles:
    """Lists one world as often as it is asked, and copies each version of a file once."""

    def __init__(
        self,
        world: str,
        keep_in: str,
        most_bytes: int,
        is_as_given: Callable[[str, os.stat_result], bool],
        was_renamed: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._world = world
        self._keep_in = keep_in
        self._room_bytes = most_bytes
        self._is_as_given = is_as_given
        self._was_renamed = was_renamed
        self._kept: dict[tuple[str, object], KeptFile] = {}

    def listing(self) -> Listing:
        try:
            return self._directory(os.open(self._world, _OPEN), "", renamed=False)
        except OSError as error:
            raise SandboxError(f"What the script wrote cannot be kept: {error}.") from None

    def _directory(self, descriptor: int, prefix: str, *, renamed: bool) -> Listing:
        listing: Listing = {}
        try:
            if prefix.count("/") > WRITTEN_DEPTH:
                raise OSError(f"it is more than {WRITTEN_DEPTH} directories deep")
            for name in os.listdir(descriptor):
                try:
                    listing[name] = self._entry(descriptor, name, prefix + name, renamed=renamed)
                except OSError as error:
                    if error.errno not in _RACED:
                        raise
        finally:
            os.close(descriptor)
        return listing

    def _entry(
        self, parent: int, name: str, path: str, *, renamed: bool
    ) -> Listing | KeptFile | None:
        status = os.lstat(name, dir_fd=parent)
        if not renamed and self._is_as_given(path, status):
            return None
        if stat.S_ISLNK(status.st_mode):
            return KeptFile("link", os.readlink(name, dir_fd=parent))
        if stat.S_ISDIR(status.st_mode):
            renamed = renamed or self._was_renamed(path)
            below = os.open(name, _OPEN | os.O_DIRECTORY, dir_fd=parent)
            return self._directory(below, f"{path}/", renamed=renamed)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "A socket or a pipe has no place in a world.")
        key = path, _stamp(status)
        if key not in self._kept:
            kind: Literal["executable", "file"]
            kind = "executable" if status.st_mode & stat.S_IXUSR else "file"
            self._kept[key] = KeptFile(kind, self._copy(os.open(name, _OPEN, dir_fd=parent)))
        return self._kept[key]

    def _copy(self, descriptor: int) -> str:
        copy = f"{self._keep_in}/{len(self._kept)}"
        with open(descriptor, "rb", buffering=0) as source, open(copy, "wb") as target:
            while chunk := source.read(_CHUNK_BYTES):
                # Sparse files and hard links take less room in the sandbox than they would here.
                self._room_bytes -= len(chunk)
                if self._room_bytes < 0:
                    raise OSError("it is larger than the profile's `limits.disk`")
                target.write(chunk)
        return copy


def in_copy(world: str, keep_in: str, most_bytes: int) -> WrittenFiles:
    """For a world that is a plain directory, and that no program has touched yet."""
    given = {}
    for parent, _, names in os.walk(world):
        for path in (f"{parent}/{name}" for name in names):
            with contextlib.suppress(FileNotFoundError):
                given[path[len(world) + 1 :]] = _stamp(os.lstat(path))
    return WrittenFiles(
        world, keep_in, most_bytes, lambda path, status: given.get(path) == _stamp(status)
    )


def _stamp(status: os.stat_result) -> object:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
