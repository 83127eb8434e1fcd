"""Deciding which entries of a directory belong to the source, to the dependencies or to neither."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from stat import S_ISDIR

from cloche.store.trees import join
from cloche.worlds import yarn
from cloche.worlds.dependencies import LOCKFILES, NODE_MODULES, TOOL_CACHES
from cloche.worlds.folders import Folder, Role
from cloche.worlds.git import GITLINK_MODE
from cloche.worlds.includes import Includes

IGNORE_FILE = ".gitignore"
# These matter even when they are ignored, so they are read but enter no tree.
_ALWAYS_READ = (IGNORE_FILE, *LOCKFILES)


def is_tool_cache(folder: Folder, name: str) -> bool:
    """Whether the entry is the cache of a tool, or lies in one that holds a tracked file."""
    if name in TOOL_CACHES and folder.name == NODE_MODULES:
        return True
    parent = folder.parent
    return folder.role is Role.IGNORED and bool(parent and is_tool_cache(parent, folder.name))


def _is_installed(folder: Folder, name: str) -> bool:
    """Whether an untracked entry is a dependency, be it ignored or not."""
    is_unplugged = name == yarn.UNPLUGGED and folder.name == yarn.FOLDER
    return folder.role is Role.INSTALLED or name == NODE_MODULES or is_unplugged


@dataclass(frozen=True)
class Rules:
    """What the caller adds to the repo's own rules."""

    includes: Includes
    global_ignore: str

    def roles(
        self, folder: Folder, found: Mapping[str, os.stat_result], scan: ExitStack
    ) -> dict[str, Role]:
        """The role of each entry that must be read or entered. The rest are left out."""
        tracked = folder.tracked
        if folder.role is Role.INSTALLED and not tracked and folder.name != NODE_MODULES:
            return dict.fromkeys(found, Role.INSTALLED)
        roles: dict[str, Role] = {}
        untracked: list[tuple[str, bool]] = []
        for name, status in found.items():
            is_directory = S_ISDIR(status.st_mode)
            if name in tracked and (not is_directory or tracked[name].startswith(GITLINK_MODE)):
                roles[name] = Role.SOURCE
            elif is_tool_cache(folder, name):
                if self._holds_tracked(folder, name):
                    roles[name] = Role.IGNORED
            elif _is_installed(folder, name):
                roles[name] = Role.INSTALLED
            elif folder.role is not Role.SOURCE or name.startswith(".env") or name == ".npmrc":
                self._add_ignored(roles, folder, name, is_directory)
            elif is_directory and self._holds_tracked(folder, name):
                # Git will say of each untracked entry in it whether a parent is ignored.
                roles[name] = Role.SOURCE
            else:
                untracked.append((name, is_directory))
        if unknown := [key for key in untracked if key not in folder.ignored]:
            paths = [join(folder.git_path, name) for name, _ in unknown]
            verdicts = folder.repository.ignored(paths, self.global_ignore, scan)
            folder.ignored.update(zip(unknown, verdicts, strict=True))
        for name, is_directory in untracked:
            if folder.ignored[name, is_directory]:
                self._add_ignored(roles, folder, name, is_directory)
            else:
                roles[name] = Role.SOURCE
        return roles

    def _add_ignored(
        self, roles: dict[str, Role], folder: Folder, name: str, is_directory: bool
    ) -> None:
        path = join(folder.path, name)
        if self._is_included(path):
            roles[name] = Role.INCLUDED
        elif name in yarn.FILES and not is_directory:
            roles[name] = Role.INSTALLED
        elif (
            name == yarn.FOLDER
            or path in self.includes.parents
            or self._holds_tracked(folder, name)
            if is_directory
            else name in _ALWAYS_READ
        ):
            roles[name] = Role.IGNORED

    def _is_included(self, path: str) -> bool:
        while path and path not in self.includes.paths:
            path = path.rpartition("/")[0]
        return path in self.includes.paths

    @staticmethod
    def _holds_tracked(folder: Folder, name: str) -> bool:
        return join(folder.git_path, name) in folder.repository.tracked
