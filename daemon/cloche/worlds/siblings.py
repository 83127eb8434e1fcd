"""Finding the other checkouts of a repository, without starting Git."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from cloche.core.errors import Refusal
from cloche.worlds.confinement import allows, checked, real
from cloche.worlds.layout import common_directory, git_directory_of, read_pointer


class Siblings:
    """The checkouts that share one's objects. Those outside an identity's roots do not exist."""

    def __init__(self, root: str, git_directory: str, *, only_main: bool = False) -> None:
        self._root = root
        self._common = common_directory(git_directory)
        self._main = os.path.dirname(self._common)
        self._only_main = only_main
        # `git worktree add` made this one.
        self.is_linked = git_directory != self._common
        self.may_exist = self.is_linked or os.path.lexists(f"{self._common}/worktrees")

    def __iter__(self) -> Iterator[str]:
        """The one that this one lies in comes first, then the main one, then the rest by name."""
        first = [self.enclosing, self._main]
        yield from (each for each in dict.fromkeys(first) if each and self._has(each))
        if not self._only_main:
            yield from (each for each in self._linked if each not in first)

    @functools.cached_property
    def enclosing(self) -> str | None:
        outer = self.around(self._root) if self.is_linked else None
        return outer if outer == self._main or not self._only_main else None

    def around(self, path: str) -> str | None:
        """The innermost of them that holds a real path."""
        return next(filter(self._has, map(str, PurePath(path).parents)), None)

    @functools.cached_property
    def _linked(self) -> list[str]:
        roots = []
        with suppress(OSError, Refusal):
            for name in sorted(os.listdir(checked(f"{self._common}/worktrees"))):
                with suppress(OSError, Refusal, ValueError):
                    record = f"{self._common}/worktrees/{name}"
                    pointer = os.path.join(record, read_pointer(f"{record}/gitdir"))
                    roots.append(real(os.path.dirname(pointer)))
        return list(filter(self._has, roots))

    def _has(self, root: str) -> bool:
        """Git's list outlives a worktree, whose path another repo or another user may take."""
        with suppress(OSError, Refusal, ValueError):
            git_directory = root != self._root and allows(root) and git_directory_of(root)
            if git_directory and common_directory(git_directory) == self._common:
                owners = (os.stat(each).st_uid for each in (self._root, self._common))
                return os.stat(root).st_uid in owners
        return False
