"""Whether one checkout's install of a project can stand for the one that another would make."""

import posixpath
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import cachetools

from cloche.core.limits import LIMITS
from cloche.store.trees import Tree, join
from cloche.worlds.dependencies import (
    INSTALLED_NAMES,
    LOCKFILES,
    NODE_MODULES,
    content_of,
    differing_lockfiles,
    is_same,
)
from cloche.worlds.globs import is_below
from cloche.worlds.installers import PATCHES, Install, flaw_of, unapplied_patch
from cloche.worlds.packages import (
    MANIFEST,
    PNPM_WORKSPACE,
    Package,
    directories_with,
    found_needs,
    package_at,
    workspace_at,
)
from cloche.worlds.repository import Tracked

# Installers and the usual install scripts write what these say into the packages.
_INSTALL_INPUTS = (
    *(PNPM_WORKSPACE, ".pnpmfile.cjs"),
    *(PATCHES, ".yarn/patches", "prisma/schema.prisma"),
)
# These choose the layout of an install. Like lockfiles, they count unless they are one's own.
_SETTINGS = (*LOCKFILES, ".npmrc", ".yarnrc", ".yarnrc.yml")


@dataclass(frozen=True)
class Lender:
    """Another checkout, as it was just read."""

    root: str
    source: Tree
    installed: Tree
    tracked: Tracked

    def places(self, source: Tree, project: str) -> list[str]:
        """The directories of a borrower's source beside which it has part of this project's."""
        own = {package.directory for package in workspace_at(source, project)}
        locked = directories_with(source, project, frozenset(LOCKFILES))
        inner = [each for each in locked if each not in own]
        return [
            place
            for place in directories_with(self.installed, project, INSTALLED_NAMES)
            if place in own or not any(is_below(place, each) for each in inner)
            if source.children(place)
        ]

    def mismatch(self, source: Tree, project: str) -> str:
        """Why a borrower with this source would install something else. Empty when it would not."""
        for path in self._differences(source, project):
            return f"its {path} differs"
        lockfiles = tuple(name for name in LOCKFILES if source.entry(join(project, name)))
        flaw, copied = _examined(self, workspace_at(source, project), lockfiles)
        for path, copy in copied:
            if not is_same(source, self.source, path):
                return f"its {path} differs, and is installed as a copy"
            for stale in self._strays(source, path, copy):
                return f"its {stale} is no copy of what is in {path}"
        return flaw

    def _strays(self, source: Tree, path: str, copy: str) -> Iterator[str]:
        """The files of a copy that were made from another version of its source, or were built."""
        for each, entry in self.installed.walk(copy) if copy and source.children(path) else ():
            name = each.removeprefix(f"{copy}/")
            # An installer rewrites the manifest, and adds the package's own dependencies.
            if name == MANIFEST or NODE_MODULES in name.split("/"):
                continue
            original = join(path, name)
            if entry != source.entry(original) and (
                content_of(self.installed, each) != content_of(source, original)
            ):
                yield each

    def _differences(self, source: Tree, project: str) -> Iterator[str]:
        packages = (*workspace_at(source, project), *workspace_at(self.source, project))
        places = dict.fromkeys(
            (*(each.directory for each in packages), *self.places(source, project))
        )
        for place in places:
            if place != project and source.entry(place) == self.source.entry(place):
                continue
            yield from differing_lockfiles(source, self.source, place, self.tracked, _SETTINGS)
            ours, theirs = package_at(source, place), package_at(self.source, place)
            # A member is linked under its name, and so are its programs.
            is_linked_alike = (ours.name, ours.programs) == (theirs.name, theirs.programs)
            if ours.asks != theirs.asks or not (is_linked_alike or place == project):
                yield join(place, MANIFEST)
            inputs = (join(place, name) for name in _INSTALL_INPUTS)
            yield from (path for path in inputs if not is_same(source, self.source, path))


def _basis(lender: Lender, packages: tuple[Package, ...], lockfiles: tuple[str, ...]) -> object:
    names = *lockfiles, PATCHES
    paths = (lender.source.resolve(join(packages[0].directory, name)) for name in names)
    entries = tuple(path and lender.source.entry(path) for path in paths)
    return lender.installed.digest, packages, lockfiles, entries


@cachetools.cached(
    cachetools.LRUCache(LIMITS.remembered_installs), key=_basis, lock=threading.Lock()
)
def _examined(
    lender: Lender, packages: tuple[Package, ...], lockfiles: tuple[str, ...]
) -> tuple[str, list[tuple[str, str]]]:
    """The install's flaw, and the paths of the source that it did not link, each with its copy."""
    world = lender.source.over(lender.installed)
    members = {each.name: each.directory for each in packages}
    copied = []
    for package in packages:
        for name, spec, found in found_needs(world, package):
            protocol, _, path = (f"file:{spec}" if spec.startswith(".") else spec).partition(":")
            if found and NODE_MODULES not in found.split("/"):
                continue
            if protocol == "file":
                copied.append((posixpath.normpath(join(package.directory, path)), found or ""))
            elif protocol == "workspace" and found and name in members:
                copied.append((members[name], found))
    install = Install(world, packages)
    return flaw_of(install, lockfiles) or unapplied_patch(install), copied
