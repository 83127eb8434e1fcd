"""The host's own copies of what is frozen in a root, which a Landlock sandbox may read.

It has no root of its own, so the loader, `#!` lines and built-in paths all lead to the host.
"""

import os
import re
from collections.abc import Iterator

_NO_TWINS = ("/etc", "/opt/cloche", "/opt/node")
# These directories are frozen whole, so one rule serves for each.
_WHOLE = re.compile(
    r"/usr/share/zoneinfo|/usr/lib/locale/[^/]+|.*/share/git-core/templates"
    r"|.*/lib(exec)?/git(-core)?"
)


def host_twins(root: str, directory: str = "") -> Iterator[str]:
    """Their real paths."""
    for entry in list(os.scandir(root + directory)):
        path = f"{directory}/{entry.name}"
        if path in _NO_TWINS or entry.is_symlink():
            continue
        if entry.is_dir() and not _WHOLE.fullmatch(path):
            yield from host_twins(root, path)
        elif os.path.exists(path) and os.path.isdir(path) == entry.is_dir():
            yield os.path.realpath(path)


def covering(twins: tuple[str, ...], private: str) -> set[str]:
    """A few paths that hold every twin, and not the directory `private`."""
    parents = ((twin, os.path.dirname(twin)) for twin in twins)
    return {twin if private.startswith(parent) else parent for twin, parent in parents}
