"""Turns the paths that a caller names into places in the world, or says why they are not."""

import os
import posixpath
from pathlib import PurePath

from cloche.core.errors import Reason, Refusal
from cloche.core.text import clean, shorten
from cloche.store.trees import Mode, join
from cloche.worlds import globs
from cloche.worlds.checkouts import Snapshot

PATH_CHARACTERS = 4_096


def quoted(name: str) -> str:
    return repr(clean(shorten(name, 300)))


def outside(name: str) -> Refusal:
    return Refusal(
        Reason.FILE_OUTSIDE_WORLD,
        f"{quoted(name)} lies outside the checkout, or leads out of it through a link. "
        "Name a file inside it.",
    )


def from_root(snapshot: Snapshot, name: str) -> tuple[str, str]:
    """A directory of the world, and the name relative to it."""
    if not name or "\0" in name or len(name) > PATH_CHARACTERS:
        raise Refusal(Reason.INVALID_REQUEST, f"{quoted(name)} is not a path. Name a test file.")
    if not os.path.isabs(name):
        return snapshot.place, name.replace(os.sep, "/")
    parts = PurePath(name).parts
    # The caller may know the checkout by a path that has links in it.
    for spelling in (os.path.normpath, os.path.realpath):
        for length in range(1, len(parts) + 1):
            start = PurePath(spelling(os.path.join(*parts[:length])))
            if start.is_relative_to(snapshot.workspace):
                directory = "/".join(start.relative_to(snapshot.workspace).parts)
                return directory, "/".join(parts[length:]) or "."
    raise outside(name)


def resolved(snapshot: Snapshot, name: str) -> str:
    path = snapshot.source.resolve(join(*from_root(snapshot, name)))
    if path is None:
        raise outside(name)
    return path


def absent(snapshot: Snapshot, name: str, path: str, rev: str) -> Refusal:
    """Why `path`, which the caller named as `name`, is not in the world."""
    if rev:
        message = f"{quoted(name)} is not in {quoted(rev)}. Check the path, or leave out `--rev`."
    elif os.path.lexists(os.path.join(snapshot.workspace, path)):
        return Refusal(
            Reason.FILE_IGNORED,
            f"{quoted(name)} is in the checkout but not in the world: it is ignored, or it is "
            "an empty directory. Add it with `--include`, or stop ignoring it.",
        )
    else:
        place = clean(posixpath.join(snapshot.workspace, snapshot.place))
        message = f"{quoted(name)} does not exist. Paths are relative to {place}"
    return Refusal(Reason.FILE_MISSING, message)


def literal_file(snapshot: Snapshot, name: str, rev: str) -> str:
    path = resolved(snapshot, name)
    entry = snapshot.source.entry(path)
    if entry is None:
        raise absent(snapshot, name, path, rev)
    if entry.mode is Mode.DIRECTORY:
        message = f"{quoted(name)} is a directory. Give it in `patterns`, not in `files`."
        raise Refusal(Reason.FILE_MISSING, message)
    return path


def unmatched(snapshot: Snapshot, pattern: str, path: str, rev: str) -> Refusal:
    """Why a pattern, which resolves to `path`, gave no file."""
    if globs.is_directory(snapshot.source, path):
        problem = f"No test file was found in {quoted(pattern)}. Name its files, or use a glob."
        return Refusal(Reason.PATTERN_UNMATCHED, problem)
    refusal = absent(snapshot, pattern, path, rev)
    if refusal.reason is Reason.FILE_IGNORED or not globs.is_glob(pattern):
        return refusal
    return Refusal(
        Reason.PATTERN_UNMATCHED,
        f"{quoted(pattern)} matches no file in the world. Check the pattern, and add ignored "
        "files with `--include`.",
    )
