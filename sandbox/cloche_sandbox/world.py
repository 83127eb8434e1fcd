"""Writes a job's world into a directory that no test code has touched yet, and removes it."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator

from cloche_sandbox.job import Change, Job, SandboxError

# A time is no part of a digest, so it must not vary. The store's layers have this one too.
MTIME_S = 1_000_000_000

_CLONE_NOFOLLOW = 1
# Windows reads these as another path, a stream or a device.
_NOT_A_WINDOWS_PATH = re.compile(
    r"[\\:]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)(\.|/|$)", re.IGNORECASE
)

Owner = tuple[int, int] | None


def copy_world(job: Job, directory: str, owner: Owner) -> None:
    """Makes a real copy of what an overlay of the job's layers, with its changes, would show."""
    apply_changes(merged(job.layers), directory, owner)
    apply_changes(job.changes, directory, owner)


def merged(layers: tuple[str, ...]) -> Iterator[Change]:
    """The changes that make an empty directory show what an overlay of the layers would."""
    pending = [("", layers)]
    while pending:
        parent, sources = pending.pop()
        found: dict[str, list[os.DirEntry[str]]] = {}
        for source in sources:
            for entry in os.scandir(source):
                found.setdefault(entry.name, []).append(entry)
        for name, entries in found.items():
            path, top = parent + name, entries[0]
            if top.is_symlink():
                yield Change(path, "link", os.readlink(top))
            elif top.is_dir():
                yield Change(path, "directory")
                # Anything but a directory hides the layers beneath it.
                merges = [entry.is_dir(follow_symlinks=False) for entry in entries]
                visible = entries[: [*merges, False].index(False)]
                pending.append((f"{path}/", tuple(entry.path for entry in visible)))
            else:
                executable = top.stat().st_mode & stat.S_IXUSR
                yield Change(path, "executable" if executable else "file", top.path)


def apply_changes(changes: Iterable[Change], directory: str, owner: Owner) -> None:
    # These parents are known to be real directories. A link would lead the write out of the world.
    checked = {""}
    touched = {""}
    for change in changes:
        parent = ""
        *ancestors, name = change.path.split("/")
        if {"", ".", ".."} & {*ancestors, name}:
            raise SandboxError(f"{change.path!r} is not a path in the world")
        if sys.platform == "win32" and _NOT_A_WINDOWS_PATH.search(change.path):
            raise SandboxError(f"Windows cannot hold a file named {change.path!r}. Rename it.")
        for part in ancestors:
            parent += f"/{part}"
            if parent not in checked and not stat.S_ISDIR(mode_of(directory + parent)):
                break
            checked.add(parent)
        else:
            path = f"{parent}/{name}"
            if _remove(directory + path):
                checked = {""}
                touched = {each for each in touched if not f"{each}/".startswith(f"{path}/")}
            touched.add(parent)
            _create(change, directory + path, owner)
            continue
        if change.kind != "remove":
            raise SandboxError(f"{change.path!r} is not below a directory of the world")
    for path in touched:
        os.utime(directory + path, (MTIME_S, MTIME_S))


def mode_of(path: str) -> int:
    """Gives zero when nothing is there. A link is not followed."""
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def _remove(path: str) -> bool:
    """Returns whether it was a directory."""
    mode = mode_of(path)
    if stat.S_ISDIR(mode):
        shutil.rmtree(path)
    elif mode:
        os.unlink(path)
    return stat.S_ISDIR(mode)


def _create(change: Change, path: str, owner: Owner) -> None:
    if change.kind == "remove":
        return
    if change.kind == "link":
        os.symlink(change.source, path)
    else:
        if change.kind == "directory":
            os.mkdir(path)
        elif sys.platform != "darwin" or not _cloned(change.source, path):
            shutil.copyfile(change.source, path)
        os.chmod(path, 0o644 if change.kind == "file" else 0o755)
    if sys.platform != "win32":
        if owner:
            os.lchown(path, *owner)
        os.utime(path, (MTIME_S, MTIME_S), follow_symlinks=False)
    elif change.kind != "link":
        os.utime(path, (MTIME_S, MTIME_S))


def _cloned(source: str, path: str) -> bool:
    """A clone shares its blocks until it is written. It needs APFS, and one volume."""
    return _clonefile()(os.fsencode(source), os.fsencode(path), _CLONE_NOFOLLOW) == 0


@functools.cache
def _clonefile() -> Callable[[bytes, bytes, int], int]:
    return ctypes.CDLL("/usr/lib/libSystem.B.dylib").clonefile


def remove_tree(path: str) -> None:
    """Removes what a test has used, however deep, and whatever it made unreadable."""
    if sys.platform == "win32":
        # The prefix lifts the limit on a path's length.
        with contextlib.suppress(RecursionError):
            shutil.rmtree(rf"\\?\{path}", onerror=_remove_read_only)
        return
    remove = ["/bin/rm", "-rf", "--", path]
    if subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["/bin/chmod", "-R", "--", "u+rwX", path], capture_output=True)
        subprocess.run(remove, capture_output=True)


def _remove_read_only(remove: Callable[[str], object], path: str, _error: object) -> None:
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IWRITE)
        remove(path)
