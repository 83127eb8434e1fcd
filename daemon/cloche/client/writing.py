"""Writes files whose paths and bytes test code chose, and refuses those that could do harm."""

import hashlib
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

from cloche.core.snapshots import is_snapshot
from cloche.v1.result_pb2 import KeptFile
from cloche.worlds.git import Git
from cloche.worlds.layout import git_directory_of

# Some file systems take these other spellings for the same names.
_GIT = re.compile(r"(\.git|git~\d+)[. ]*", re.IGNORECASE)
_INSTALLED = re.compile(r"(node_modules|node_m~\d+)[. ]*", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_NOT_IN_A_NAME = re.compile(r"[\0\\:]" if sys.platform == "win32" else r"\0")


class NotWritten(Exception):
    """One file is refused. The message completes "It was not written, because"."""


def write_output(directory: Path, kept: KeptFile) -> None:
    _replace(_target(directory, kept), kept.content)


def write_snapshot(checkout: Path, kept: KeptFile) -> None:
    target = _target(checkout, kept)
    if any(map(_INSTALLED.fullmatch, _names(kept.path))):
        raise NotWritten("it is in node_modules")
    before = target.read_bytes() if target.exists() else None
    if before == (None if kept.removed else kept.content):
        return
    if (hashlib.sha256(before).hexdigest() if before is not None else "") != kept.frozen_digest:
        raise NotWritten("it has changed since the run began. Run again")
    if before is None and _is_ignored(checkout, kept.path):
        raise NotWritten("Git ignores it, so no later run would see it")
    if not is_snapshot(kept.path):
        _replace(target, _with_inline_snapshots(kept, before))
    elif kept.removed:
        target.unlink()
    else:
        _replace(target, kept.content)


def _with_inline_snapshots(kept: KeptFile, before: bytes | None) -> bytes:
    from cloche.client.inline_snapshots import with_snapshots

    merged = before and not kept.removed and with_snapshots(kept.path, before, kept.content)
    if not merged or merged == before:
        raise NotWritten("more than its inline snapshots changed, or it cannot be parsed")
    return merged


def _names(path: str) -> list[str]:
    return _INVISIBLE.sub("", path).split("/")


def _target(directory: Path, kept: KeptFile) -> Path:
    """The file's place, which is inside the directory and is reached through no link."""
    if kept.refusal:
        raise NotWritten(kept.refusal)
    names = _names(kept.path)
    if {"", ".", ".."}.intersection(names) or _NOT_IN_A_NAME.search(kept.path):
        raise NotWritten("its path leaves the directory")
    if any(map(_GIT.fullmatch, names)):
        raise NotWritten("it is in .git")
    place = directory
    for depth, name in enumerate(kept.path.split("/"), 1):
        place /= name
        with suppress(FileNotFoundError):
            found = place.lstat()
            # A junction is Windows's other kind of link.
            if stat.S_ISLNK(found.st_mode) or getattr(found, "st_reparse_tag", False):
                raise NotWritten(f"{place.relative_to(directory)} is a link")
            if not (stat.S_ISREG if depth == len(names) else stat.S_ISDIR)(found.st_mode):
                raise NotWritten(f"{place.relative_to(directory)} is in its way")
    return place


def _is_ignored(checkout: Path, path: str) -> bool:
    git = Git(git_directory_of(str(checkout)) or str(checkout), str(checkout))
    return bool(git.run("check-ignore", "--no-index", "--", f"./{path}", absent_code=1))


def _replace(target: Path, content: bytes) -> None:
    """A new file takes the old one's place, so that a hard link to that is not written through."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".cloche-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(content)
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.lstat().st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
