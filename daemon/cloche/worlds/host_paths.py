"""Keeps what a checkout holds out of the programs that Cloche starts on the host."""

import os
from collections.abc import Iterable, Iterator, Mapping

from cloche.core.signing import KEY_VARIABLES

# An empty or relative entry of these names whatever directory a program is started in.
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def ancestry(directory: str) -> Iterator[str]:
    """An absolute path, and then each directory above it."""
    yield directory
    while (parent := os.path.dirname(directory)) != directory:
        yield (directory := parent)


def checkouts_around(directory: str) -> list[str]:
    """The real roots of the checkouts that hold `directory`, nearest first."""
    try:
        places = ancestry(os.path.realpath(directory))
    except FileNotFoundError:
        return []  # The working directory has been deleted.
    roots = [place for place in places if os.path.lexists(os.path.join(place, ".git"))]
    named = 0 if directory == os.curdir else 1
    return roots[:named] + _of_projects(roots[named:])


def is_in_a_project(path: str) -> bool:
    return bool(_of_projects(checkouts_around(path)))


def _of_projects(roots: list[str]) -> list[str]:
    """A repository of dotfiles holds the user's own programs, and is not what is being tested."""
    personal = set(ancestry(os.path.realpath(os.path.expanduser("~"))))
    return [root for root in roots if root not in personal]


class Untrusted:
    """The checkouts around some directories, and the installed packages of any project."""

    def __init__(self, *directories: str) -> None:
        self._roots = {root for directory in directories for root in checkouts_around(directory)}

    def holds(self, path: str) -> bool:
        """Whether a checkout can decide what is at `path`, by a file or by a link on the way."""
        # A package manager puts the `node_modules/.bin` of each directory above a script on PATH.
        if not os.path.isabs(path) or f"{os.sep}node_modules{os.sep}.bin" in path:
            return True
        real = map(os.path.realpath, ancestry(path))
        return any(not self._roots.isdisjoint(ancestry(each)) for each in real)

    def search_path(self) -> str:
        """This process's PATH without them. It is never empty, which would mean "here"."""
        return os.pathsep.join(self._without(os.get_exec_path())) or os.defpath

    def which(self, name: str) -> str | None:
        """The absolute path of the first such program on PATH that no checkout holds."""
        return next(self._without(executables(name)), None)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Without any path into them, since programs load code from what many variables name.

        The signing key is left out too.
        """
        kept = {}
        for name, value in variables.items():
            if name in KEY_VARIABLES:
                continue
            entries = [
                entry
                for entry in value.split(os.pathsep)
                if not ((name in _SEARCH_PATHS or os.path.isabs(entry)) and self.holds(entry))
            ]
            if name.startswith("CLOCHE_"):
                kept[name] = value  # The user chose these for Cloche itself.
            elif entries:
                kept[name] = os.pathsep.join(entries)
        return kept

    def _without(self, paths: Iterable[str]) -> Iterator[str]:
        return (path for path in paths if not self.holds(path))


def executables(name: str) -> Iterator[str]:
    """Each program of this name on PATH, spelt as PATH spells it."""
    suffixes = (".exe", ".cmd", "") if os.name == "nt" else ("",)
    paths = (os.path.join(place, name + end) for place in os.get_exec_path() for end in suffixes)
    return filter(is_executable, paths)


def is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
