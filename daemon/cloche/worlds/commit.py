"""Copying a commit into the store from its raw objects, with submodules and Git LFS content."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Store
from cloche.store.trees import join
from cloche.worlds.confinement import roots
from cloche.worlds.git import GITLINK_MODE, Git, GitFailed
from cloche.worlds.includes import is_git_name
from cloche.worlds.layout import git_directory_of, is_git_directory
from cloche.worlds.objects import Objects, malformed
from cloche.worlds.sizes import check_size

REMEMBERED_TREES = 50_000
_BLOBS = "git-blobs-1"
_LFS_RULE = re.compile(rb"^[^#\n]*\sfilter=lfs\b", re.MULTILINE)


class Commit(NamedTuple):
    """A commit's Git ids, and the manifest of its copy."""

    object_format: str
    id: str
    tree: str
    manifest: str


@dataclass(eq=False)
class _Directory:
    """A tree of the commit: counted first, and copied only if the whole is within the limits."""

    objects: Objects | None
    path: str
    children: dict[str, "Entry | _Directory"] = field(default_factory=dict)
    uncopied: list[tuple[str, Mode, str]] = field(default_factory=list)
    files: int = 0
    size_bytes: int = 0
    has_lfs: bool = False
    # What a submodule gives depends on the checkout, and not on the tree id alone.
    has_submodule: bool = False
    digest: str = ""


# This is a Git directory, a tree id, and whether LFS applies.
_Key = tuple[str, str, bool]


class Commits:
    """Reads the commits of one repository. A second commit costs the trees that differ."""

    def __init__(self, store: Store, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._copied = LRUCache[_Key, _Directory](REMEMBERED_TREES)
        self._evictions = store.evictions

    def read(self, git: Git, rev: str) -> Commit:
        if self._evictions != self._store.evictions:
            self._copied.clear()
            self._evictions = self._store.evictions
        commit = _resolve(git, rev)
        with ExitStack() as stack:
            copy = _Copy(self._store, self._cache, self._copied, stack, git.work_tree)
            objects = Objects(git, "sha1" if len(commit) == 40 else "sha256", stack)
            tree = objects.tree_of(commit, "")
            manifest = copy.store(copy.count(objects, tree, "", False))
        for key, directory in copy.seen.items():
            if not directory.has_submodule:
                self._copied[key] = _Directory(
                    None,
                    "",
                    files=directory.files,
                    size_bytes=directory.size_bytes,
                    digest=directory.digest,
                )
        return Commit(objects.object_format, commit, tree, manifest)


def _resolve(git: Git, rev: str) -> str:
    name = rev
    # It takes two steps, as a suffix would become part of a search such as ":/message".
    for suffix in ("", "^{commit}"):
        arguments = "rev-parse", "--verify", "--quiet", "--end-of-options", name + suffix
        try:
            name = "" if "\0" in name else git.run(*arguments, absent_code=1).decode().strip()
        except GitFailed:
            # Git dies on some names, such as an upstream that is not set. Is the repo readable?
            git.run("rev-parse", "--git-dir")
            name = ""
        if not name.isalnum():
            message = f"{rev!r} names no commit in this repository. Check it, or fetch it first."
            raise Refusal(Reason.REVISION_UNKNOWN, clean(message))
    return name


@dataclass
class _Copy:
    _store: Store
    _cache: Cache
    _copied: Mapping[_Key, _Directory]
    _stack: ExitStack
    _work_tree: str | None
    seen: dict[_Key, _Directory] = field(default_factory=dict)

    def count(self, objects: Objects, tree: str, path: str, has_lfs: bool) -> _Directory:
        key = objects.git.directory, tree, has_lfs
        if known := self._copied.get(key) or self.seen.get(key):
            return known
        if path.count("/") >= LIMITS.tree_depth:
            raise malformed(path, f"is more than {LIMITS.tree_depth} directories deep")
        directory = _Directory(objects, path, has_lfs=has_lfs)
        rows = list(self._rows(objects, tree, path))
        for name, mode, git_id in rows:
            if name == ".gitattributes" and mode is Mode.FILE:
                rules = objects.content(git_id, join(path, name))
                directory.has_lfs |= bool(_LFS_RULE.search(rules))
            elif name == ".gitmodules" and mode is Mode.FILE:
                objects.gitmodules = objects.gitmodules or git_id
        for name, mode, git_id in rows:
            below = join(path, name)
            child: Entry | _Directory | None
            if mode is None:
                child, directory.has_submodule = self._submodule(objects, git_id, below), True
            elif mode is Mode.DIRECTORY:
                child = self.count(objects, git_id, below, directory.has_lfs)
                directory.has_submodule |= child.has_submodule
            elif not (child := self._cached(directory, mode, git_id)):
                directory.uncopied.append((name, mode, git_id))
                continue
            directory.children[name] = child
            directory.files += max(child.files, 1) if isinstance(child, _Directory) else 1
            directory.size_bytes += child.size_bytes
            check_size(directory.files, directory.size_bytes, "The commit has", below)
        wanted = [(git_id, join(path, name)) for name, _, git_id in directory.uncopied]
        directory.files += len(wanted)
        directory.size_bytes += objects.total_size(wanted, directory.has_lfs)
        check_size(directory.files, directory.size_bytes, "The commit has", path)
        self.seen[key] = directory
        return directory

    def store(self, directory: _Directory) -> str:
        if directory.digest or directory.objects is None:
            return directory.digest or EMPTY
        children = {
            name: child if isinstance(child, Entry) else Entry(Mode.DIRECTORY, self.store(child), 0)
            for name, child in directory.children.items()
        }
        wanted = [(join(directory.path, name), mode, id_) for name, mode, id_ in directory.uncopied]
        entries = directory.objects.copy(self._store.blobs, wanted, directory.has_lfs)
        facts = {}
        for (name, mode, git_id), entry in zip(directory.uncopied, entries, strict=True):
            children[name] = entry
            facts[_blob_key(directory, mode, git_id)] = (
                f"{entry.digest} {entry.size_bytes}".encode()
            )
        if facts:
            self._cache.put(_BLOBS, facts)
        directory.digest = self._store.nodes.put(children)
        return directory.digest

    def _rows(
        self, objects: Objects, tree: str, path: str
    ) -> Iterator[tuple[str, Mode | None, str]]:
        """Name, kind and id of each entry. A submodule has no kind."""
        names = set()
        for mode, name, git_id in objects.rows(tree, path):
            if name in names or name in (".", "..") or "/" in name or os.sep in name:
                raise malformed(join(path, name), "is not a name that a checkout can hold")
            names.add(name)
            if is_git_name(name):
                continue
            kind = {0o04: Mode.DIRECTORY, 0o12: Mode.LINK}.get(int(mode, 8) >> 12)
            regular = Mode.EXECUTABLE if int(mode, 8) & 0o100 else Mode.FILE
            yield name, None if mode == GITLINK_MODE else kind or regular, git_id

    def _cached(self, directory: _Directory, mode: Mode, git_id: str) -> Entry | None:
        fact = self._cache.get(_BLOBS, _blob_key(directory, mode, git_id)) or b""
        if (match := re.fullmatch(rb"([0-9a-f]{64}) (\d+)", fact)) and self._store.blobs.has(
            digest := match[1].decode()
        ):
            return Entry(mode, digest, int(match[2]))
        return None

    def _submodule(self, parent: Objects, commit: str, path: str) -> _Directory:
        git_directory = self._work_tree and git_directory_of(f"{self._work_tree}/{path}")
        git_directory = git_directory or next(filter(is_git_directory, parent.modules(path)), None)
        if not git_directory:
            # It was never initialised, so a checkout has an empty directory here too.
            return _Directory(None, path)
        objects = Objects(Git(git_directory), parent.object_format, self._stack, path)
        return self.count(objects, objects.tree_of(commit, path), path, False)


def _blob_key(directory: _Directory, mode: Mode, git_id: str) -> str:
    assert directory.objects
    # It names the repository, since knowing an id gives no right to another's content.
    repository = "\0".join((directory.objects.common, *(roots() or ())))
    return f"{repository}\0{git_id}\0{mode is Mode.LINK:d}{directory.has_lfs:d}"
