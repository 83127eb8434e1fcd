"""What a run depended on: the paths that it named, resolved against its world.

A dependency is a token, the CRC-32 of a kind of question and a path. The difference between two
worlds is the set of tokens whose answers differ. A collision can only make a file run again.
"""

import functools
import io
import os
import re
import sys
import threading
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.store.errors import Damaged, Missing
from cloche.store.trees import Entry, Mode, Tree
from cloche.toolchains.libraries.elf_headers import parse_elf
from cloche_sandbox.job import Access, Observations

_EXAMINED, _READ, _LISTED = (int(kind) for kind in (Access.EXAMINED, Access.READ, Access.LISTED))
# These two are questions that no single call asks: a path's type, and which paths hold a name.
_TYPE, _NAMED = -1, -2
_LISTS = int(Access.LISTED | Access.REMOVED)
_CONTENT = int(Access.READ | Access.EXECUTED | Access.MOVED)
_RESHAPES = int(Access.EXECUTED | Access.MOVED | Access.REMOVED | Access.LINKED)
_RENAMES = int(Access.MOVED | Access.LINKED)
# Going through one of the kernel's own links leads to a place that the path does not name.
_KERNEL_LINK = re.compile(r"/proc/.+/(cwd|root|fd/[^/]+)|/dev/(fd/[^/]+|std(in|out|err))")
_KERNEL_DIRECTORY = re.compile(r"/proc/.+|/dev/fd")
_FEW_TOKENS = 16
_WORTH_REMEMBERING, _REMEMBERED_PATHS = 300, 30_000
# This is a path, and how it was accessed.
_Named = tuple[str, int]


def _token(kind: int, path: str) -> int:
    return zlib.crc32(b"%d:%s" % (kind, os.fsencode(path)))


_EVERYTHING = _token(0, "*")
# The inputs of a run that may have depended on any part of its world, apart from its `.git`.
WHOLE_WORLD = array("I", [_EVERYTHING]).tobytes()
_IN_GIT = f"{GIT}/"
# The first only marks a run that read a file of `.git`. The second says that it named a path in a
# `.git` or had another way in, which counts as all of it where a path may not say what it reached.
_READ_GIT, _NAMED_GIT = _token(0, GIT), _token(0, _IN_GIT)
# The inputs of a run that was not observed.
UNSEEN = array("I", [_EVERYTHING, _NAMED_GIT]).tobytes()


@dataclass(frozen=True)
class Trace:
    # The tokens, packed.
    inputs: bytes
    # Files of the world that were opened.
    read: tuple[str, ...] = ()
    # Paths in the world that were looked for and are not there, cut at the first missing name.
    absent: tuple[str, ...] = ()
    # These links of the world led out of it, each to its absolute target.
    escaping: Mapping[str, str] = field(default_factory=dict)
    # These names were looked for in the sandbox's /usr/bin.
    programs: tuple[str, ...] = ()
    wanted_network: bool = False
    # It tried these ports of loopback, on which nothing in its sandbox listened.
    refused_ports: frozenset[int] = frozenset()
    # These files of a batch depend on only a part of `inputs`.
    inputs_of: Mapping[str, bytes] = field(default_factory=dict)

    def of(self, path: str) -> "Trace":
        return replace(self, inputs=self.inputs_of.get(path, self.inputs), inputs_of={})


def merged(parts: Sequence[Trace]) -> Trace:
    tokens = set[int]().union(*(array("I", part.inputs) for part in parts))
    return Trace(
        inputs=WHOLE_WORLD * (_EVERYTHING in tokens) + array("I", tokens).tobytes(),
        read=tuple({path for part in parts for path in part.read}),
        absent=tuple(dict.fromkeys(path for part in parts for path in part.absent)),
        escaping={path: to for part in parts for path, to in part.escaping.items()},
        programs=tuple(dict.fromkeys(name for part in parts for name in part.programs)),
        wanted_network=any(part.wanted_network for part in parts),
        refused_ports=frozenset[int]().union(*(part.refused_ports for part in parts)),
    )


def named_inputs(names: Iterable[str]) -> bytes:
    """The inputs of a search for the paths that hold one of these names, or end in `*.EXT`."""
    return array("I", (_token(_NAMED, name) for name in names)).tobytes()


def trace(
    observations: Observations, tree: Tree, files: list[str], *, by_type: bool = False
) -> Trace:
    """With `by_type`, a file that was only examined may change its size."""
    world = observations.world
    named = [*((f"{world}/{path}", _READ) for path in files), *observations.paths.items()]
    installed = frozenset(each for each in named if "/node_modules/" in each[0])
    if _WORTH_REMEMBERING <= len(installed) <= _REMEMBERED_PATHS:
        own = _followed((each for each in named if each not in installed), world, tree, by_type)
        found = merged([own, _remembered(installed, world, tree, by_type)])
    else:
        found = _followed(named, world, tree, by_type)
    programs = tuple(_programs(observations))
    found = replace(found, programs=programs, wanted_network=observations.wanted_network)
    return replace(found, refused_ports=observations.dialled - observations.bound)


_traces = LRUCache[tuple[frozenset[_Named], str, bool], tuple[int, Tree, Trace]](
    _REMEMBERED_PATHS, lambda known: known[0]
)
_traces_lock = threading.Lock()


def _remembered(named: frozenset[_Named], world: str, tree: Tree, by_type: bool) -> Trace:
    """After an edit, a file names the same thousands of dependencies, which lead where they did."""
    key = named, world, by_type
    with _traces_lock:
        known = _traces.get(key)
    if known and _has_same_shape(known[1], tree):
        return known[2]
    found = _followed(sorted(named), world, tree, by_type)
    with _traces_lock:
        _traces[key] = len(named), tree, found
    return found


def _has_same_shape(before: Tree, after: Tree) -> bool:
    """Whether they differ only in the content of a few files that cannot be executed."""
    try:
        return all(
            old and new and old.mode == new.mode == Mode.FILE and count < LIMITS.view_changes
            for count, (_, old, new) in enumerate(before.diff(after))
        )
    except (Damaged, Missing):
        return False


def _followed(named: Iterable[_Named], world: str, tree: Tree, by_type: bool) -> Trace:
    examined = _TYPE if by_type else _EXAMINED
    walk = _Walk(tree, world)
    for path, access in named:
        walk.visit(path, access)
    tokens = array("I", [_EVERYTHING] if walk.everything else [])
    tokens.extend(walk.of_git)
    for path, kinds in walk.asked.items():
        tokens.append(_token(_READ if kinds & _READ else examined, path))
        if kinds & _LISTED:
            tokens.append(_token(_LISTED, path))
    return Trace(tokens.tobytes(), tuple(walk.read), tuple(walk.absent), walk.escaping)


def _programs(observations: Observations) -> Iterator[str]:
    for path in observations.paths:
        # Some backends show the root beneath a path of their own.
        if "/usr/bin/" in path and not path.startswith(f"{observations.world}/"):
            yield path.rpartition("/usr/bin/")[2]


def changes(before: Tree, after: Tree) -> dict[int, str] | None:
    """The tokens whose answers differ, each with a path to blame. None when there are too many."""
    tokens: dict[int, str] = {}
    for count, (path, old, new) in enumerate(before.diff(after)):
        if count == LIMITS.reuse_changed_paths:
            return None
        tokens.setdefault(_NAMED_GIT if path.startswith(_IN_GIT) else _EVERYTHING, path)
        tokens[_token(_READ, path)] = path
        if old is None or new is None or old.mode != new.mode:
            tokens[_token(_LISTED, path.rpartition("/")[0])] = path
            tokens[_token(_EXAMINED, path)] = tokens[_token(_TYPE, path)] = path
            for name in (*path.split("/"), f"*.{path.rpartition('.')[2]}"):
                tokens[_token(_NAMED, name)] = path
        elif old.mode == Mode.LINK:
            tokens[_token(_EXAMINED, path)] = tokens[_token(_TYPE, path)] = path
        elif old.size_bytes != new.size_bytes:
            tokens[_token(_EXAMINED, path)] = path
    return tokens


def changed_input(inputs: bytes, changed: dict[int, str]) -> str | None:
    """A changed path that a run with these inputs depended on."""
    tokens = [*changed]
    if len(tokens) <= _FEW_TOKENS:
        # A search of the bytes is far quicker, though it can match across two tokens.
        tokens = [token for token in tokens if token.to_bytes(4, sys.byteorder) in inputs]
    found = changed.keys() & array("I", inputs) if tokens else ()
    if _NAMED_GIT in found and not _has(inputs, _EVERYTHING):
        found = {*found} - {_NAMED_GIT}
    return min((changed[token] for token in found), default=None)


def _has(inputs: bytes, token: int) -> bool:
    return token.to_bytes(4, sys.byteorder) in inputs and token in array("I", inputs)


def saw_git(inputs: bytes) -> bool:
    """Whether work with these inputs may have read a file of the world's `.git`."""
    return _has(inputs, _READ_GIT) or (_has(inputs, _NAMED_GIT) and _has(inputs, _EVERYTHING))


def has_read(inputs: bytes, paths: tuple[str, ...]) -> bool:
    """Whether work with these inputs may have opened one of these files."""
    return changed_input(inputs, _tokens_of_content(paths)) is not None


@functools.lru_cache(8)
def _tokens_of_content(paths: tuple[str, ...]) -> dict[int, str]:
    return {_token(_READ, path): path for path in paths} | {_EVERYTHING: "."}


def saw_any(inputs: bytes, directories: tuple[str, ...]) -> bool:
    """Whether work with these inputs could tell that one of these directories exists.

    The root stands for any directory.
    """
    return "." in directories or changed_input(inputs, _tokens_of_presence(directories)) is not None


@functools.lru_cache(8)
def _tokens_of_presence(paths: tuple[str, ...]) -> dict[int, str]:
    tokens = {_token(kind, path): path for path in paths for kind in (_EXAMINED, _TYPE)}
    tokens |= {_token(_LISTED, path.rpartition("/")[0]): path for path in paths}
    return tokens | {_EVERYTHING: "."} if paths else {}


def tokens_of_writes(paths: Iterable[str]) -> dict[int, str]:
    """The tokens whose answers may differ once these paths have been written or removed."""
    tokens = {_token(kind, path): path for path in paths for kind in (_READ, _EXAMINED, _TYPE)}
    return tokens | {_token(_LISTED, path.rpartition("/")[0]): path for path in tokens.values()}


class _Walk:
    """Follows paths as the kernel did, and notes each entry of the world on the way.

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
            self.of_git.add(_NAMED_GIT)
        if access & _RESHAPES:
            self.everything |= self._reshapes(access, self._look(f"{directory}/{name}")[1])
        if inside is None or entry is None:
            return
        if entry.mode == Mode.DIRECTORY:
            # Removing a directory tells whether it is empty.
            if access & _LISTS:
                self.asked[inside] |= _LISTED
        elif access & _CONTENT:
            self.asked[inside] |= _READ
            self.read.add(inside)
            if inside.startswith(_IN_GIT):
                self.of_git.add(_READ_GIT)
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
            self.of_git.add(_NAMED_GIT)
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
        self.asked.setdefault(inside, _EXAMINED)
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
