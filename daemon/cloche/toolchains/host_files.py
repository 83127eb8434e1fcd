"""Adds the host's programs and directories to a root. It only reads them, and never uses PATH."""

import functools
import os
import posixpath
from collections.abc import Collection
from pathlib import Path

from cloche.core.records import sha256
from cloche.core.version import VERSION
from cloche.store.host_trees import HostFiles
from cloche.toolchains.libraries import closure

# Where a sandbox looks for programs, and where the host's are looked for.
ON_PATH = ("usr/bin", "bin")
SYSTEM_BINS = ("/usr/bin", "/bin", "/usr/local/bin")
# What only an admin installs. A link that leads anywhere else may lead into a checkout.
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/opt", "/nix/store")


@functools.cache
def recipe(module: str) -> str:
    """Names the code that gathers a tree, since another version of it may gather other files."""
    return sha256(VERSION.encode() + Path(module).read_bytes() + Path(__file__).read_bytes())


def is_within(path: str, *directories: str) -> bool:
    return f"{path}/".startswith(tuple(f"{each.rstrip('/')}/" for each in directories))


def is_installed(path: str) -> bool:
    """Whether a real path is part of the system, and of no checkout that is kept there."""
    if not is_within(path, *_SYSTEM) or not os.access(path, os.R_OK):
        return False
    while path != "/":
        if os.path.lexists(f"{path}/.git"):
            return False
        path = os.path.dirname(path)
    return True


def add_program(found: HostFiles, program: str, place: str) -> None:
    """The program with its libraries. Raises UnusableProgram, and then adds nothing."""
    files = closure(program, place)
    found.watch(*{os.path.dirname(each) for each in files.values()} - found.landmarks.keys())
    found.files |= files


def add_directory(found: HostFiles, top: str, place: str, without: Collection[str] = ()) -> None:
    """All below the real path `top`, except the paths in `without`, which are relative to it.

    A link that leaves it is replaced by its target if that is part of the system, or else dropped.
    """
    found.watch(top)
    left_out = {f"{top}/{each}" for each in without}
    # Each directory comes with those that it was reached through, so that a loop of links ends.
    stack: list[tuple[str, str, tuple[str, ...]]] = [(top, place, ())]
    while stack:
        directory, inside, above = stack.pop()
        if directory in above or not os.access(directory, os.R_OK | os.X_OK):
            continue
        for entry in list(os.scandir(directory)):
            path, at = entry.path, f"{inside}/{entry.name}"
            if path in left_out or entry.name == ".git":
                continue
            if entry.is_symlink():
                path = os.path.realpath(path)
                if is_within(path, top):
                    found.link(at, posixpath.join(place, os.path.relpath(path, top)))
                if at in found.links or not is_installed(path):
                    continue
            if entry.is_dir():
                stack.append((path, at, (*above, directory)))
            elif entry.is_file() and os.access(path, os.R_OK):
                found.files[at] = path
