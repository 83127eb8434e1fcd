"""A world as an overlay of its layers, and what such an overlay cannot do without real root.

Only root's overlays can rename a directory of a layer. Before Linux 6.6 a tmpfs has no attributes
for other users, so their overlays can neither remove or replace such a directory nor rename any.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice

from cloche_sandbox.job import Change
from cloche_sandbox.linux import kernel
from cloche_sandbox.linux.callers import AT_FDCWD, INT, Call, absolute
from cloche_sandbox.linux.calls import PATH_CALLS
from cloche_sandbox.linux.cell import NeedsCopy
from cloche_sandbox.linux.plan import WORLD_PATH
from cloche_sandbox.world import MTIME_S, Owner, apply_changes, merged, mode_of
from cloche_sandbox.written import WrittenFiles

if sys.platform != "linux":
    raise ImportError(f"{__name__} needs Linux")

_RENAMES = ("rename", "renameat", "renameat2")
_REMOVALS, _CREATIONS = ("rmdir", "unlinkat"), ("mkdir", "mkdirat")
_AT_REMOVEDIR = 0x200
# A larger top layer would cost each job too much to copy.
LIFTED_ENTRIES = 5_000
LIFTED_BYTES = 64 << 20


class Attributes(Enum):
    """Where an overlay can keep its records. The value is its option for that."""

    TRUSTED = ",redirect_dir=on"
    USER = ",userxattr"
    NONE = ""

    @staticmethod
    def on(tmpfs: str, *, real_root: bool) -> "Attributes":
        if real_root:
            return Attributes.TRUSTED
        try:
            os.setxattr(tmpfs, "user.cloche", b"")
        except OSError:
            return Attributes.NONE
        return Attributes.USER

    @property
    def risky_calls(self) -> tuple[str, ...]:
        """The calls that such an overlay may fail, where a directory would not."""
        if self is Attributes.NONE:
            return _RENAMES + _REMOVALS + _CREATIONS
        return _RENAMES if self is Attributes.USER else ()


class Overlay:
    """One job's world. `directory` is on a tmpfs, with an empty "upper", "work" and "merged"."""

    def __init__(self, directory: str, layers: tuple[str, ...], attributes: Attributes) -> None:
        self.merged = f"{directory}/merged"
        self._upper = f"{directory}/upper"
        self._work = f"{directory}/work"
        self._layers = layers
        self._attributes = attributes
        self._lower = {"": layers}

    def mount(self, changes: Iterable[Change], owner: Owner) -> None:
        # Written straight into the upper directory, the changes need no attributes.
        apply_changes(self._for_upper(changes), self._upper, owner)
        upper = f",upperdir={self._upper},workdir={self._work},index=off,metacopy=off"
        mount_layers(self._layers, self.merged, upper + self._attributes.value)

    def _for_upper(self, changes: Iterable[Change]) -> Iterator[Change]:
        """Adds the parents of each change, and once it is applied, hides what it replaced."""
        for change in changes:
            parent, _, name = change.path.rpartition("/")
            parts = parent.split("/") if parent else []
            for ancestor in ("/".join(parts[: count + 1]) for count in range(len(parts))):
                mode = mode_of(f"{self._upper}/{ancestor}")
                if not mode and self._lower_directories(ancestor):
                    yield Change(ancestor, "directory")
                elif not stat.S_ISDIR(mode):
                    yield change
                    break
            else:
                yield change
                self._hide_lower(change, parent, name)

    def _hide_lower(self, change: Change, parent: str, name: str) -> None:
        """A device with the number zero is an overlay's mark for a name that has gone."""
        path = f"{self._upper}/{change.path}"
        if change.kind == "remove":
            if any(mode_of(f"{each}/{name}") for each in self._lower_directories(parent)):
                os.mknod(path, stat.S_IFCHR)
        elif change.kind == "directory" and (lower := self._lower_directories(change.path)):
            for child in {child for each in lower for child in os.listdir(each)}:
                os.mknod(f"{path}/{child}", stat.S_IFCHR)
            os.utime(path, (MTIME_S, MTIME_S))

    def _lower_directories(self, path: str) -> tuple[str, ...]:
        """The layers' directories that merge at this path."""
        if path not in self._lower:
            parent, _, name = path.rpartition("/")
            found = []
            for each in self._lower_directories(parent):
                if stat.S_ISDIR(mode := mode_of(f"{each}/{name}")):
                    found.append(f"{each}/{name}")
                elif mode:
                    break
            if not found:
                return ()
            self._lower[path] = tuple(found)
        return self._lower[path]

    def check(self, call: Call) -> None:
        """Raises NeedsCopy before one of the risky calls that would fail."""
        if call.name == "unlinkat" and not call.arguments[2] & _AT_REMOVEDIR:
            return
        # A rename can be an exchange, so its target counts too.
        for directory_at, path_at, _ in PATH_CALLS[call.name]:
            directory = AT_FDCWD if directory_at is None else call.arguments[directory_at] & INT
            with contextlib.suppress(OSError):
                named = absolute(call.thread, directory, call.path(path_at or 0))
                if (path := _in_world(call.thread, named)) and self._fails(call.name, path):
                    raise NeedsCopy

    def _fails(self, call: str, path: str) -> bool:
        if call in _CREATIONS:
            return stat.S_ISCHR(mode_of(f"{self._upper}/{path}"))
        if not stat.S_ISDIR(mode_of(f"{self.merged}/{path}")):
            return False
        if call in _RENAMES and self._attributes is Attributes.NONE:
            return True
        return bool(self._lower_directories(path))

    def written_files(self, keep_in: str, most_bytes: int) -> WrittenFiles:
        changed = (f"{top}/{name}" for top, _, names in os.walk(self._upper) for name in names)
        given = {path: _stamp(path) for path in changed}

        def is_as_given(path: str, _status: os.stat_result) -> bool:
            return given.get(upper := f"{self._upper}/{path}") == _stamp(upper)

        return WrittenFiles(self.merged, keep_in, most_bytes, is_as_given, self._was_renamed)

    def _was_renamed(self, path: str) -> bool:
        """Such a directory shows the lower files of another path."""
        names = os.listxattr(f"{self._upper}/{path}", follow_symlinks=False)
        return "trusted.overlay.redirect" in names


def lift_top_layer(layers: tuple[str, ...], upper: str, owner: Owner) -> tuple[str, ...]:
    """Copies a small top layer into `upper`, where any user can rename its directories.

    Returns the layers that are left to go beneath.
    """
    entries = list(islice(merged(layers[:1]), LIFTED_ENTRIES + 1))
    files = (each.source for each in entries if each.kind in ("file", "executable"))
    if len(entries) > LIFTED_ENTRIES or sum(map(os.path.getsize, files)) > LIFTED_BYTES:
        return layers
    apply_changes(entries, upper, owner)
    return layers[1:]


def mount_layers(layers: tuple[str, ...], target: str, options: str = "") -> None:
    # Named by descriptor, a layer's path needs no escaping and stays out of the mount table.
    with contextlib.ExitStack() as stack:
        names = []
        for layer in layers:
            descriptor = os.open(layer, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            names.append(f"/proc/self/fd/{descriptor}")
        flags = kernel.MS_NOSUID | kernel.MS_NODEV
        kernel.mount("overlay", target, "overlay", flags, f"lowerdir={':'.join(names)}{options}")


def _in_world(thread: int, path: bytes) -> str | None:
    """Where a path leads for this thread, relative to the world. Its last name is not followed."""
    parent, name = os.path.split(path.rstrip(b"/"))
    if name in (b"", b".", b".."):
        return None
    place = kernel.resolve_directory(b"/proc/%d/root" % thread, parent)
    above, world, inside = os.fsdecode(os.path.join(place, name)).partition(f"{WORLD_PATH}/")
    return inside if world and not above else None


def _stamp(path: str) -> object:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
