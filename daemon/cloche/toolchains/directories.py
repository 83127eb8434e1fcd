"""Freezes whole directories of the host, with the libraries of the programs in them."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress

from cloche.core.limits import GIB, LIMITS
from cloche.store.host_trees import HostFiles
from cloche.toolchains.host_files import add_directory, add_program, is_installed
from cloche.toolchains.libraries import UnusableProgram

# What comes from the daemon's home directory goes here, since a sandbox has a home of its own.
_FROM_HOME = "/opt/home"


class UnusableDirectory(Exception):
    """Its message is a whole sentence that names the path."""


def inside(path: str) -> str:
    """Where a sandbox sees a path of the host."""
    return _FROM_HOME + path[1:] if path.startswith("~/") else path


def frozen_directories(paths: Sequence[str], without: Sequence[str] = ()) -> HostFiles:
    """Each may be a file too. `without` has globs for what is in each, or in one by its path."""
    found = HostFiles()
    for path in paths:
        _add(found, os.path.expanduser(path), inside(path)[1:], without)
    for place, source in sorted(found.files.items()):
        if os.access(source, os.X_OK) or ".so" in os.path.basename(place):
            # A plugin that lacks a library cannot be loaded on the host either.
            with suppress(UnusableProgram):
                add_program(found, source, place)
    return found


def _add(found: HostFiles, path: str, place: str, without: Sequence[str]) -> None:
    found.watch(path)
    real, before = os.path.realpath(path), set(found.files)
    if not os.access(real, os.R_OK):
        raise UnusableDirectory(f"{path} does not exist, or cannot be read.")
    if os.path.isdir(real):
        patterns = (os.path.expanduser(each).removeprefix(f"{path}/") for each in without)
        left_out = [each for pattern in patterns for each in glob.glob(pattern, root_dir=real)]
        add_directory(found, real, place, left_out)
    elif os.path.isfile(real):
        found.files[place] = real
    else:
        raise UnusableDirectory(f"{path} is neither a directory nor a file.")
    sizes = map(os.path.getsize, found.files.values())
    if len(found.files) > LIMITS.frozen_files or sum(sizes) > LIMITS.frozen_bytes:
        most = f"{LIMITS.frozen_files:,} files or {LIMITS.frozen_bytes / GIB:g} GiB"
        raise UnusableDirectory(f"With {path}, more than {most} would be frozen.")
    added = [found.files[place] for place in found.files.keys() - before]
    # An installer replaces a file, which changes its directory. A person may edit one in place.
    if is_installed(real):
        found.watch(*set(map(os.path.dirname, added)))
    else:
        found.watch(*added, *(directory for directory, _, _ in os.walk(real)))
