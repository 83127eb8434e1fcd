"""Follows the paths that a run named through a tree, as the kernel did."""

import io
import os
import re

from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.execution.inputs import EXAMINED, IN_GIT, LISTED, NAMED_GIT, READ, READ_GIT
from cloche.store.trees import Entry, Mode, Tree
from cloche.toolchains.libraries.elf_headers import parse_elf
from cloche_sandbox.job import Access

_LISTS = int(Access.LISTED | Access.REMOVED)
_CONTENT = int(Access.READ | Access.EXECUTED | Access.MOVED)
_RESHAPES = int(Access.EXECUTED | Access.MOVED | Access.REMOVED | Access.LINKED)
_RENAMES = int(Access.MOVED | Access.LINKED)
# Going through one of the kernel's own links leads to a place that the path does not name.
_KERNEL_LINK = re.compile(r"/proc/.+/(cwd|root|fd/[^/]+)|/dev/(fd/[^/]+|std(in|out|err))")
_KERNEL_DIRECTORY = re.compile(r"/proc/.+|/dev/fd")


class Walk:
    """Notes each entry of the world on the way of each path.

    The test may have changed its copy of the world as it ran. What it created holds nothing of the
    world, so a missing name is passed as a plain directory. Where it made a link, or moved one or a
    directory, a path no longer says what it reached, and the run depends on everything.
    """

    def __init__(self, tree: Tree, world: str) -> None:
        self._tree = tree
        self._prefix = f"{world}/"
        # A run names thousands of paths, which mostly begin alike.
        self._directories = {"": ""}
        self._listings = {"": tree.children("")}
        self._looks: dict[str, tuple[str | None, Entry | None]] = {}
        self.asked: dict[str, int] = {}
        self.read: set[str] = set()
        self.absent: dict[str, None] = {}
        self.escaping: dict[str, str] = {}
        self.everything = False
        self.of_git: set[int] = set()

    def visit(self, path: str, access: int) -> None:
        parent, _, name = path.rstrip("/").rpartition("/")
        directory = self._directory(parent)
        place = self._step(directory, name, [LIMITS.link_hops])
        inside, entry = self._look(place)
        if "/.git/" in path or (access & _RENAMES and GIT in (name, *place.split("/"))):
            self.of_git.add(NAMED_GIT)
        if access & _RESHAPES:
            self.everything |= self._reshapes(access, self._look(f"{directory}/{name}")[1])
        if inside is None or entry is None:
            return
        if entry.mode == Mode.DIRECTORY:
            # Removing a directory tells whether it is empty.
            if access & _LISTS:
                self.asked[inside] |= LISTED
        elif access & _CONTENT:
            self.asked[inside] |= READ
            self.read.add(inside)
            if inside.startswith(IN_GIT):
                self.of_git.add(READ_GIT)
            if access & _RESHAPES and access & Access.EXECUTED:
                # The kernel opens the interpreter itself, unobserved.
                self.everything |= not _has_system_interpreter(self._tree.read(inside))

    @staticmethod
    def _reshapes(access: int, named: Entry | None) -> bool:
        mode = named.mode if named else None
        return bool(
            access & Access.LINKED
            or (access & Access.MOVED and mode in (Mode.DIRECTORY, Mode.LINK))
            or (access & Access.REMOVED and mode == Mode.LINK)
        )

    def _directory(self, path: str) -> str:
        if (place := self._directories.get(path)) is None:
            parent, _, name = path.rpartition("/")
            start, rest = self._directories.get(parent), name
            if start != parent:
                # The links on the way count towards one limit.
                start, rest = "", path
            place = self._follow(start or "", f"{rest}/.", [LIMITS.link_hops])
            self._directories[path] = place
        return place

    def _follow(self, place: str, path: str, hops: list[int]) -> str:
        for name in path.split("/"):
            place = self._step(place, name, hops)
        return place

    def _step(self, directory: str, name: str, hops: list[int]) -> str:
        """Where one more name leads. Places are absolute, with "" for the root."""
        if directory.startswith(("/proc/", "/dev/")) and (
            _KERNEL_LINK.fullmatch(directory)
            or (name == ".." and _KERNEL_DIRECTORY.fullmatch(directory))
        ):
            self.everything = True
            self.of_git.add(NAMED_GIT)
        if name in ("", "."):
            return directory
        if name == "..":
            return directory.rpartition("/")[0]
        place = f"{directory}/{name}"
        inside, entry = self._look(place)
        if inside is None or entry is None or entry.mode != Mode.LINK or not hops[0]:
            return place
        hops[0] -= 1
        target = os.fsdecode(self._tree.read(inside))
        place = self._follow("" if target.startswith("/") else directory, target, hops)
        if not f"{place}/".startswith(self._prefix):
            self.escaping[inside] = place
        return place

    def _look(self, place: str) -> tuple[str | None, Entry | None]:
        if found := self._looks.get(place):
            return found
        if not f"{place}/".startswith(self._prefix):
            return None, None
        inside = place[len(self._prefix) :]
        entry = self._entry(inside)
        self.asked.setdefault(inside, EXAMINED)
        if entry is None and self._entry(inside.rpartition("/")[0]):
            self.absent[inside] = None
        found = self._looks[place] = inside, entry
        return found

    def _entry(self, inside: str) -> Entry | None:
        if not inside:
            return self._tree.entry("")
        directory, _, name = inside.rpartition("/")
        if (listing := self._listings.get(directory)) is None:
            listing = self._listings[directory] = self._tree.children(directory)
        return listing.get(name)


def _has_system_interpreter(program: bytes) -> bool:
    if elf := parse_elf(io.BytesIO(program)):
        return bool(re.fullmatch(r"(/lib\w*/[\w.-]+)?", elf.interpreter))
    return bool(re.match(rb"#![ \t]*(/usr)?/bin/[\w-]+\s", program))
