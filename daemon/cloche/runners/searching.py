"""Finds files in a world as the JavaScript glob libraries do, one name of a pattern at a time."""

import functools
import posixpath
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

import bracex
from cachetools import LRUCache, cached
from wcmatch import fnmatch

from cloche.core.limits import LIMITS
from cloche.runners.runner import Call
from cloche.store.trees import Mode, Tree, join
from cloche.worlds import globs

# The names of a pattern that have yet to match.
_Rest = tuple[str, ...]
_ANY_DEPTH = "**"
_MAGIC = re.compile(r"[*?]|\[.+\]|[+@!]\(.*\)")
# These are the names that `node --test` finds, and `__tests__`.
_DEFAULT = "**/{test,{test,__tests__}/**/*,test-*,*[._-]test}.?([cm])[jt]s"
_DECLARATION = re.compile(r"\.d\.[cm]?ts\Z")
_TYPESCRIPT = (".ts", ".mts", ".cts")
_LOADER = re.compile(r"-r|--(require|import|(experimental-)?loader)(=.*)?")


@dataclass
class Found:
    """The answer to a search."""

    # This maps each file as the runner would spell it to its path in the world.
    files: dict[str, str] = field(default_factory=dict)
    # These patterns have no wildcard, and name nothing.
    missing: list[str] = field(default_factory=list)
    # It tells why the runner may find something else, to complete "It runs whole because".
    doubt: str = ""


def has_wildcard(pattern: str) -> bool:
    return bool(_MAGIC.search(pattern))


@functools.lru_cache(maxsize=1024)
def _matcher(names: frozenset[str], dots: bool) -> re.Pattern[str]:
    flags = fnmatch.EXTMATCH | fnmatch.FORCEUNIX | (fnmatch.DOTMATCH if dots else 0)
    expressions, _ = fnmatch.translate(sorted(names), flags=flags)
    return re.compile("|".join(expressions) or "(?!)")


def _unfolded(rests: Iterable[_Rest]) -> frozenset[_Rest]:
    """`**` may also stand for no directory at all."""
    unfolded = set()
    for rest in rests:
        unfolded.add(rest)
        while rest[0] == _ANY_DEPTH:
            rest = rest[1:] or ("*",)
            unfolded.add(rest)
    return frozenset(unfolded)


@functools.lru_cache(maxsize=4096)
def _inside(rests: frozenset[_Rest], name: str, dots: bool) -> frozenset[_Rest]:
    """What is left to match below the directory of this name."""
    if name == "node_modules":
        return frozenset()
    return _unfolded(
        rest if rest[0] == _ANY_DEPTH else rest[1:]
        for rest in rests
        if (len(rest) > 1 or rest[0] == _ANY_DEPTH)
        and _matcher(frozenset(rest[:1]), dots).match(name)
    )


# Each is a path below the directory, its mode, whether it matches, and what a link leads on to.
_Hits = tuple[tuple[str, Mode, bool, frozenset[_Rest]], ...]


def _key(tree: Tree, directory: str, rests: frozenset[_Rest], dots: bool) -> object:
    entry = tree.entry(directory)
    return entry and entry.digest, rests, dots


# Equal digests mean equal directories, so after an edit only its own parents are searched again.
@cached(
    LRUCache(LIMITS.searched_paths, getsizeof=lambda hits: len(hits) + 1), _key, threading.Lock()
)
def _hits(tree: Tree, directory: str, rests: frozenset[_Rest], dots: bool) -> _Hits:
    last = _matcher(frozenset(rest[0] for rest in rests if len(rest) == 1), dots).match
    hits = []
    for name, entry in tree.children(directory).items():
        leads_on = entry.mode in (Mode.DIRECTORY, Mode.LINK)
        inside = _inside(rests, name, dots) if leads_on else frozenset()
        matches = bool(last(name))
        if matches or (inside and entry.mode is Mode.LINK):
            hits.append((name, entry.mode, matches, inside))
        if inside and entry.mode is Mode.DIRECTORY:
            below = _hits(tree, join(directory, name), inside, dots)
            hits += [(f"{name}/{hit[0]}", *hit[1:]) for hit in below]
    return tuple(hits)


def mode_of(tree: Tree, path: str) -> Mode | None:
    """What a path leads to. None when that is nothing, or is not in the source."""
    real = tree.resolve(path)
    entry = None if real is None else tree.entry(real)
    return entry.mode if entry else None


def read_file(call: Call, path: str) -> bytes | None:
    """A file of settings, from the call's directory. None when there is none, or it is huge."""
    real = call.tree.resolve(posixpath.join(call.directory, path))
    entry = call.tree.entry(real) if real else None
    if not real or not entry or entry.mode is Mode.DIRECTORY:
        return None
    return call.tree.read(real) if entry.size_bytes <= LIMITS.runner_configuration_bytes else None


@dataclass
class Search:
    """One runner's search for its files, from the directory of its call."""

    call: Call
    # Wildcards match names that start with a dot, and directories are no matches. Node 20 does so.
    walks: bool = False
    found: Found = field(default_factory=Found)

    def _doubt(self, reason: str) -> None:
        self.found.doubt = self.found.doubt or reason

    def _base(self, directory: str) -> str | None:
        base = self.call.tree.resolve(posixpath.join(self.call.directory, directory))
        if base is None or "node_modules" in base.split("/"):
            self._doubt(f"{directory} is not in the project's source")
            return None
        return base

    def add_file(self, written: str) -> None:
        """Takes a path as it is written."""
        directory, name = posixpath.split(posixpath.normpath(written))
        if (base := self._base(directory)) is None:
            return
        mode = mode_of(self.call.tree, join(base, name))
        if mode is Mode.DIRECTORY:
            self._doubt(f"{written} is a directory")
        elif mode is None and self.call.tree.entry(join(base, name)):
            self._doubt(f"{written} is a link to what is not in the project's source")
        elif mode is None:
            self.found.missing.append(written)
        else:
            self.found.files[posixpath.normpath(written)] = join(base, name)

    def add_below(self, directory: str, rests: Iterable[_Rest]) -> None:
        if (base := self._base(directory)) is None:
            return
        tree, prefix = self.call.tree, posixpath.normpath(directory)
        for path, mode, matches, inside in _hits(tree, base, _unfolded(rests), self.walks):
            written, real = path if prefix == "." else f"{prefix}/{path}", join(base, path)
            leads_to = mode_of(tree, real) if mode is Mode.LINK else mode
            if mode is Mode.LINK and inside and self._hides_files(real, leads_to, inside):
                # Each library, and each version of it, follows links in its own way.
                self._doubt(f"its search meets the link {written}")
            if matches and leads_to not in (Mode.DIRECTORY, None):
                self.found.files[written] = real
            elif matches and not (self.walks and leads_to):
                self._doubt(f"its pattern matches {written}, which is no file")

    def _hides_files(self, link: str, leads_to: Mode | None, inside: frozenset[_Rest]) -> bool:
        if leads_to is None:
            return self.walks or any(rest[0] != _ANY_DEPTH and len(rest) == 1 for rest in inside)
        tree = self.call.tree
        target = tree.resolve(link) or ""
        return leads_to is Mode.DIRECTORY and bool(_hits(tree, target, inside, self.walks))

    def add_globs(self, patterns: Iterable[str]) -> None:
        by_base: dict[str, list[_Rest]] = {}
        for written in patterns:
            for pattern in self._expanded(written):
                names = pattern.split("/")
                first = next((at for at, name in enumerate(names) if has_wildcard(name)), None)
                if first is None:
                    self.add_file(pattern)
                elif {"", ".", "..", "node_modules"} & set(names[first:]) or pattern[0] == "/":
                    self._doubt(f"Cloche does not follow the pattern {written}")
                else:
                    if names[-1] == _ANY_DEPTH:
                        self._doubt(f"its pattern {written} matches a directory")
                    by_base.setdefault("/".join(names[:first]), []).append(tuple(names[first:]))
        for base, rests in by_base.items():
            self.add_below(base, rests)

    def _expanded(self, pattern: str) -> list[str]:
        # Matching backtracks, and each further wildcard multiplies its worst case.
        wildcards = len(re.findall(r"\*+|\+\(", pattern))
        if len(pattern) <= globs.GLOB_CHARACTERS and wildcards <= globs.WILDCARDS:
            try:
                return [] if not pattern else bracex.expand(pattern.replace("\\", "/"))
            except bracex.ExpansionLimitException:
                pass
        self._doubt("one of its patterns is too complex")
        return []


def strips_types(version: tuple[int, int], options: Iterable[str]) -> bool:
    """Whether Node runs TypeScript, given the names of its options."""
    strips = version >= (23, 6) or (22, 18) <= version < (23, 0)
    for name in options:
        if re.fullmatch(
            r"--(no-)?(experimental-)?strip-types|--experimental-transform-types", name
        ):
            strips = not name.startswith("--no-")
    return strips


def default_files(call: Call) -> tuple[tuple[str, ...], bool]:
    """The files of a call with no arguments, and whether TypeScript files had to be left out.

    That is how a project with no script is run.
    """
    search = Search(call)
    search.add_globs([_DEFAULT])
    files = sorted(path for path in search.found.files.values() if not _DECLARATION.search(path))
    options = (*call.node_arguments, *call.variables.get("NODE_OPTIONS", "").split())
    typed = strips_types(call.node_version, options) or any(map(_LOADER.fullmatch, options))
    runnable = tuple(path for path in files if typed or not path.endswith(_TYPESCRIPT))
    return runnable, len(runnable) < len(files)


def main_module(call: Call, written: str) -> Found:
    """The file that `node FILE` runs."""
    for suffix in ("", ".js", "/index.js"):
        search = Search(call)
        search.add_file(written + suffix)
        if search.found.files:
            return search.found
    return Found(doubt=f"{written} is no file of the project's source")
