"""Giving a checkout the dependencies that it has not installed itself.

Another checkout's are taken as that checkout's own runs have them. Their links to a workspace's
packages are relative by then, and so land in the borrower's world.
"""

import errno
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePath

from cloche.core.errors import Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean, shorten
from cloche.store.grafting import grafted
from cloche.store.nodes import EMPTY
from cloche.store.store import Store
from cloche.store.trees import Entry, Mode, Tree, join
from cloche.v1.dispatch_pb2 import Borrowed
from cloche.worlds import confinement, yarn
from cloche.worlds.dependencies import INSTALLED_NAMES, LOCKFILES, NODE_MODULES, content_of, plain
from cloche.worlds.globs import is_below
from cloche.worlds.installers import MODULES_RECORDS
from cloche.worlds.lenders import Lender
from cloche.worlds.packages import MANIFEST, directories_with, found_needs, workspace_at
from cloche.worlds.siblings import Siblings

_COMMANDS = {
    "pnpm-lock.yaml": "pnpm install",
    "yarn.lock": "yarn install",
    "bun.lock": "bun install",
    "bun.lockb": "bun install",
    "npm-shrinkwrap.json": "npm ci",
    "package-lock.json": "npm ci",
}
_REASONS_SHOWN = 3


class Borrower:
    """One snapshot's search for its dependencies. It reads nothing outside the caller's roots."""

    def __init__(
        self,
        store: Store,
        own: tuple[str, Tree, Tree],
        siblings: Siblings,
        read_checkout: Callable[[str], Lender],
        read_packages: Callable[[str], Tree],
        *,
        is_commit: bool,
    ) -> None:
        self._store = store
        self._root, self._source, self.installed = own
        self._siblings = siblings
        self._read_checkout = functools.cache(read_checkout)
        self._read_packages = read_packages
        self._is_commit = is_commit
        self._lenders: dict[str, Lender] = {}
        self.borrowed = Borrowed()
        # For each project that got nothing: why each checkout that has installed it would not do.
        self._unserved: dict[str, list[str]] = {}

    def borrow(self) -> None:
        for place, target in self._links(self._root, self._source, self.installed):
            self._follow(place, target)
        if not self._siblings.may_exist or self._has_record(""):
            return
        if not self._is_installed(""):
            for project in self._projects:
                self._serve(project)
            if self._is_installed(""):
                return
        self._look_above()

    def not_installed(self, place: str) -> str:
        """What to do, if the project at the caller's place declares packages and has got none."""
        if not (self._unserved if self._siblings.is_linked else any(self._unserved.values())):
            return ""
        around = [each for each in self._projects if is_below(place, each)][-1:]
        below = [each for each, why in self._unserved.items() if why and is_below(each, place)]
        world = self._source.over(self.installed)
        for project in filter(self._unserved.__contains__, around or below):
            packages = workspace_at(self._source, project)
            if all(at is not None for each in packages for *_, at in found_needs(world, each)):
                continue
            children = self._source.children(project)
            command = next((c for name, c in _COMMANDS.items() if name in children), "npm install")
            reasons = self._unserved[project][:_REASONS_SHOWN]
            message = (
                f"{PurePath(self._root, project)} has no dependencies installed, and can use no"
                f" other checkout's. Run `{command}` there to install them."
            )
            return shorten(clean(" ".join((message, *reasons))), LIMITS.not_installed_characters)
        return ""

    @functools.cached_property
    def _projects(self) -> list[str]:
        """Where one would run an installer, outermost first."""
        projects: list[str] = []
        for place in directories_with(self._source, "", frozenset({MANIFEST, *LOCKFILES})):
            is_locked = not self._source.children(place).keys().isdisjoint(LOCKFILES)
            if is_locked or not any(is_below(place, each) for each in projects):
                projects.append(place)
        return projects

    def _has_record(self, project: str) -> bool:
        paths = (join(project, record) for record in (*MODULES_RECORDS, yarn.HOOK))
        return any(self.installed.entry(path) or self._source.entry(path) for path in paths)

    def _is_installed(self, project: str) -> bool:
        """Tools leave hidden files of their own in a `node_modules` that has no package."""
        names = self.installed.children(join(project, NODE_MODULES))
        return any(not name.startswith(".") for name in names) or self._has_record(project)

    def _has_tracked_link(self, project: str) -> bool:
        entry = self._source.entry(join(project, NODE_MODULES))
        return entry is not None and entry.mode is Mode.LINK

    def _serve(self, project: str) -> None:
        if self._is_installed(project):
            return
        reasons = self._unserved[project] = []
        top = workspace_at(self._source, project)[0]
        is_locked = not self._source.children(project).keys().isdisjoint(LOCKFILES)
        if not (is_locked or top.needs or top.members):
            return
        if self._has_tracked_link(project):
            reasons.append("Its node_modules is a link that Git tracks, and so is not followed.")
            return
        for root in self._siblings:
            if not any(_exists(join(root, join(project, n))) for n in (NODE_MODULES, yarn.HOOK)):
                continue
            why = self._mismatch(root, project)
            if not why and self._take(self._lender(root), project):
                del self._unserved[project]
                return
            reasons.append(f"{root}: {why or 'it has no package'}.")

    def _mismatch(self, root: str, project: str) -> str:
        try:
            why = self._lockfile_on_disk(root, project)
            return why or self._lender(root).mismatch(self._source, project)
        except (Refusal, OSError) as error:
            return _unreadable(error)

    def _lockfile_on_disk(self, root: str, project: str) -> str:
        """Rules most checkouts out before all of their packages are read."""
        for path in (join(project, name) for name in LOCKFILES):
            if (ours := self._source.entry(path)) and ours.mode is Mode.FILE:
                if not os.path.isfile(on_disk := confinement.checked(f"{root}/{path}")):
                    return f"it has no {path}"
                if os.path.getsize(on_disk) == ours.size_bytes:
                    continue
                with confinement.reading(on_disk) as file:
                    theirs = file.read(LIMITS.installer_record_bytes)
                if plain(theirs) != content_of(self._source, path):
                    return f"its {path} differs"
        return ""

    def _lender(self, root: str) -> Lender:
        if root not in self._lenders:
            lender = self._read_checkout(root)
            links = self._links(root, lender.source, lender.installed)
            found = {join(place, NODE_MODULES): self._packages(to) for place, to in links}
            installed = self._with(lender.installed, found)
            self._lenders[root] = Lender(root, lender.source, installed, lender.tracked)
        return self._lenders[root]

    def _take(self, lender: Lender, project: str) -> bool:
        entries = {
            join(place, name): entry
            for place in lender.places(self._source, project)
            if not self._is_installed(place)
            for name, entry in lender.installed.children(place).items()
            if name in INSTALLED_NAMES
        }
        self._add(entries, lender.root)
        return bool(entries)

    def _follow(self, place: str, target: str) -> None:
        """Takes what a link leads to, which may be the same project's in another checkout."""
        root = self._siblings.around(target)
        is_twin = root and target == join(root, join(place, NODE_MODULES))
        self._take_found(place, target, root if is_twin else None)

    def _look_above(self) -> None:
        """From a worktree that lies in another checkout, Node goes on to that one's packages."""
        if not (outer := self._siblings.enclosing) or self._has_tracked_link(""):
            return
        for directory in PurePath(self._root).parents:
            path = str(directory / NODE_MODULES)
            if directory.is_relative_to(outer) and (target := _packages_directory(path)):
                self._take_found("", target, outer)

    def _take_found(self, place: str, target: str, checkout: str | None) -> None:
        """Packages that Node would find from a place. Only a commit must match their checkout."""
        path, found = join(place, NODE_MODULES), self._packages(target)
        own = self.installed.entry(path)
        if found.digest == EMPTY or (entry := self._beneath(own, found)) == own:
            return
        mismatch = self._mismatch(checkout, place) if checkout and place in self._projects else ""
        if not (mismatch and self._is_commit):
            self._add({path: entry}, checkout or target)
            self.borrowed.mismatch = self.borrowed.mismatch or clean(mismatch)
            self._unserved.pop(place, None)

    def _beneath(self, near: Entry | None, far: Entry) -> Entry:
        """Two `node_modules` as one. Each package comes whole from the nearest that has it."""
        if not near or near.mode is not Mode.DIRECTORY or far.mode is not Mode.DIRECTORY:
            return far
        own, others = (self._store.nodes.get(each.digest) for each in (near, far))
        children = {**others, **own}
        for name in own.keys() & others.keys():
            if (name.startswith("@") or name == ".bin") and others[name].mode is Mode.DIRECTORY:
                children[name] = self._beneath(own[name], others[name])
        return Entry(Mode.DIRECTORY, self._store.nodes.put(children), 0)

    def _links(self, root: str, source: Tree, installed: Tree) -> Iterator[tuple[str, str]]:
        """Each place whose `node_modules` is a link to packages that its world lacks, and theirs.

        A tracked link is source, and is never followed, so a repo cannot name the host's files.
        """
        for place in directories_with(installed, "", frozenset({NODE_MODULES})):
            entry = installed.entry(path := join(place, NODE_MODULES))
            if entry and entry.mode is Mode.LINK:
                world = source.over(installed)
                inside = world.resolve(path)
                is_lacking = inside is None or not world.entry(inside)
                if is_lacking and (target := _packages_directory(f"{root}/{path}")):
                    yield place, target

    def _packages(self, directory: str) -> Entry:
        """A checkout of the repo has read its own already, and knows where their links lead."""
        if root := self._siblings.around(directory):
            # Some other part of it may be unreadable.
            with suppress(Refusal, OSError):
                installed = self._read_checkout(root).installed
                entry = installed.entry(PurePath(directory).relative_to(root).as_posix())
                if entry and entry.mode is Mode.DIRECTORY:
                    return entry
        return Entry(Mode.DIRECTORY, self._read_packages(directory).digest, 0)

    def _add(self, entries: dict[str, Entry], lender: str) -> None:
        self.installed = self._with(self.installed, entries)
        if entries and clean(lender) not in self.borrowed.lenders:
            self.borrowed.lenders.append(clean(lender))

    def _with(self, tree: Tree, entries: dict[str, Entry]) -> Tree:
        if not entries:
            return tree
        return self._store.tree(grafted(self._store.nodes, tree.digest, entries))


def _exists(path: str) -> bool:
    return confinement.allows(path) and os.path.exists(path)


def _packages_directory(path: str) -> str | None:
    """Its real path, if it is a `node_modules`. A link must not bring any other directory in."""
    with suppress(Refusal):
        target = confinement.real(path)
        records = (record.replace(NODE_MODULES, target, 1) for record in MODULES_RECORDS)
        is_named = os.path.basename(target).startswith(NODE_MODULES)
        if os.path.isdir(target) and (is_named or any(map(_exists, records))):
            return target
    return None


def _unreadable(error: Refusal | OSError) -> str:
    """A checkout that cannot be read, or is being removed, is passed over. A full disk is not."""
    if isinstance(error, Refusal):
        return shorten(str(error), LIMITS.lender_characters).rstrip(".")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise error
    return f"it cannot be read ({error.strerror})"
