"""What a run depended on, as tokens, and which of those differ between two worlds.

A token is the CRC-32 of a kind of question and a path. The difference between two worlds is the
set of tokens whose answers differ. A collision can only make a file run again.
"""

import functools
import os
import sys
import zlib
from array import array
from collections.abc import Iterable, Mapping

from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.store.trees import Mode, Tree
from cloche_sandbox.job import Access

EXAMINED, READ, LISTED = (int(kind) for kind in (Access.EXAMINED, Access.READ, Access.LISTED))
# These two are questions that no single call asks: a path's type, and which paths hold a name.
TYPE, NAMED = -1, -2
_FEW_TOKENS = 16


def token(kind: int, path: str) -> int:
    return zlib.crc32(b"%d:%s" % (kind, os.fsencode(path)))


EVERYTHING = token(0, "*")
# The inputs of a run that may have depended on any part of its world, apart from its `.git`.
WHOLE_WORLD = array("I", [EVERYTHING]).tobytes()
IN_GIT = f"{GIT}/"
# The first only marks a run that read a file of `.git`. The second says that it named a path in a
# `.git` or had another way in, which counts as all of it where a path may not say what it reached.
READ_GIT, NAMED_GIT = token(0, GIT), token(0, IN_GIT)
# The inputs of a run that was not observed.
UNSEEN = array("I", [EVERYTHING, NAMED_GIT]).tobytes()


def named_inputs(names: Iterable[str]) -> bytes:
    """The inputs of a search for the paths that hold one of these names, or end in `*.EXT`."""
    return array("I", (token(NAMED, name) for name in names)).tobytes()


def changes(before: Tree, after: Tree) -> dict[int, str] | None:
    """The tokens whose answers differ, each with a path to blame. None when there are too many."""
    tokens: dict[int, str] = {}
    # A new install has thousands of paths that share these, so each becomes a token only once.
    listed: dict[str, str] = {}
    named: dict[str, str] = {}
    read, examined, typed = (token(kind, "") for kind in (READ, EXAMINED, TYPE))
    for count, (path, old, new) in enumerate(before.diff(after)):
        if count == LIMITS.reuse_changed_paths:
            return None
        tokens.setdefault(NAMED_GIT if path.startswith(IN_GIT) else EVERYTHING, path)
        tokens[zlib.crc32(raw := os.fsencode(path), read)] = path
        if old is None or new is None or old.mode != new.mode:
            directory, _, name = path.rpartition("/")
            listed[directory] = named[name] = named[f"*.{path.rpartition('.')[2]}"] = path
            tokens[zlib.crc32(raw, examined)] = tokens[zlib.crc32(raw, typed)] = path
        elif old.mode == Mode.LINK:
            tokens[zlib.crc32(raw, examined)] = tokens[zlib.crc32(raw, typed)] = path
        elif old.size_bytes != new.size_bytes:
            tokens[zlib.crc32(raw, examined)] = path
    for directory, path in listed.items():
        tokens[token(LISTED, directory)] = path
        named.update(dict.fromkeys(directory.split("/") if directory else (), path))
    tokens.update((token(NAMED, name), path) for name, path in named.items())
    return tokens


def changed_input(inputs: bytes, changed: Mapping[int, str]) -> str | None:
    """A changed path that a run with these inputs depended on."""
    if len(changed) <= _FEW_TOKENS:
        found = {each for each in changed if has(inputs, each)}
    else:
        found = changed.keys() & array("I", inputs)
    if NAMED_GIT in found and not has(inputs, EVERYTHING):
        found.remove(NAMED_GIT)
    return min((changed[each] for each in found), default=None)


def has(inputs: bytes, wanted: int) -> bool:
    packed = wanted.to_bytes(4, sys.byteorder)
    # A search of the bytes is quick, but it can match across two tokens.
    at = inputs.find(packed)
    while at > 0 and at % 4:
        at = inputs.find(packed, at + 1)
    return at >= 0


def saw_git(inputs: bytes) -> bool:
    """Whether work with these inputs may have read a file of the world's `.git`."""
    return has(inputs, READ_GIT) or (has(inputs, NAMED_GIT) and has(inputs, EVERYTHING))


def has_read(inputs: bytes, paths: tuple[str, ...]) -> bool:
    """Whether work with these inputs may have opened one of these files."""
    return changed_input(inputs, _tokens_of_content(paths)) is not None


@functools.lru_cache(8)
def _tokens_of_content(paths: tuple[str, ...]) -> dict[int, str]:
    return {token(READ, path): path for path in paths} | {EVERYTHING: "."}


def saw_any(inputs: bytes, directories: tuple[str, ...]) -> bool:
    """Whether work with these inputs could tell that one of these directories exists.

    The root stands for any directory.
    """
    return "." in directories or changed_input(inputs, _tokens_of_presence(directories)) is not None


@functools.lru_cache(8)
def _tokens_of_presence(paths: tuple[str, ...]) -> dict[int, str]:
    tokens = {token(kind, path): path for path in paths for kind in (EXAMINED, TYPE)}
    tokens |= {token(LISTED, path.rpartition("/")[0]): path for path in paths}
    return tokens | {EVERYTHING: "."} if paths else {}


def tokens_of_writes(paths: Iterable[str]) -> dict[int, str]:
    """The tokens whose answers may differ once these paths have been written or removed."""
    tokens = {token(kind, path): path for path in paths for kind in (READ, EXAMINED, TYPE)}
    return tokens | {token(LISTED, path.rpartition("/")[0]): path for path in tokens.values()}
