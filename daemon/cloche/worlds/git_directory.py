"""The `.git` of a world. It is written from what Git says, and no file of the real one is copied.

It has HEAD, its branch, the index, the newest commits with their trees and tags, and the content of
the files that are tracked now. So a secret that a commit has removed stays out, as it does of the
world. It is made again only when Git's own state changes, which an edit does not do.
"""

import hashlib
import os
import re
import struct
import time
from binascii import hexlify, unhexlify
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.store.cache import Cache
from cloche.store.grafting import grafted
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.store import Store
from cloche.v1.dispatch_pb2 import GitDirectory
from cloche.worlds import confinement
from cloche.worlds.git import Git, GitFailed
from cloche.worlds.git_formats import (
    GITLINK,
    INTENT_TO_ADD,
    SKIP_WORKTREE,
    IndexEntry,
    config_file,
    index_file,
    pack_files,
)
from cloche.worlds.layout import common_directory
from cloche.worlds.objects import Objects
from cloche.worlds.repository import Repository, Stamps, read_settings

_PACKS = "git-packs-1"
_PACK_ROW = struct.Struct(">32sQ")
# A pack ends after an id whose first bits are zero. So a commit leaves most packs as they are.
_OBJECTS_IN_A_PACK = 256
_TREE_ROW_BYTES = 50
_INDEX_ROW = re.compile(
    rb"\S (\d+) (\w+) \d\t([^\0]*)\0  ctime: .*\n.*\n.*\n.*\n  size: (\d+)\tflags: (\w+)\n"
)
_TREE_ROW = re.compile(rb"(\d+) \w+ (\w+) *([\d-]*)\t([^\0]*)\0")
# It becomes a path in the store, so no name in it may lead elsewhere.
_BRANCH = re.compile(rb"(?=.{,1000}\Z)refs/heads(/(?!\.)[^\0- /\\:]{1,250})+")
_DIRECTORIES = ("objects/info", "objects/pack", "refs/heads", "refs/tags")


class _Refs(NamedTuple):
    """What a repository says of its commits, apart from HEAD."""

    # Each line has a tag's id, the id of what it annotates if anything, and its name.
    tags: bytes
    shallow: bytes


class _State(NamedTuple):
    """All that a `.git` follows from, with the objects that it names."""

    object_format: str
    # The first is empty before the first commit, and the second while HEAD is detached.
    commit: str
    branch: str
    # This is a digest of the index's entries. It is empty where they are the commit's.
    staged: bytes
    refs: _Refs
    config: bytes
    ignored: tuple[str, ...]


class GitDirectories:
    """Those of one checkout, for one thread at a time."""

    def __init__(self, store: Store, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._refs: tuple[Git, Stamps, _Refs] | None = None
        self._made = LRUCache[tuple[_State, int], GitDirectory](LIMITS.git_directories)
        # Git has failed on these states, and is asked again from this time on.
        self._failed = LRUCache[_State, float](LIMITS.git_directories)

    def of_checkout(self, repository: Repository, ignored: Iterable[str]) -> GitDirectory | None:
        """Git is to take the paths in `ignored` for no part of the source."""
        head = repository.object_format, repository.commit, repository.branch
        rest = self._refs_of(repository.git), repository.config, tuple(ignored)
        return self._find(_State(*head, repository.index, *rest), repository.git, repository)

    def of_commit(
        self, git: Git, object_format: str, commit: str, rev: str, ignored: Iterable[str]
    ) -> GitDirectory | None:
        """As a new clone has it. It is on a branch if `rev` names one."""
        arguments = "rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options"
        branch = os.fsdecode(git.run(*arguments, rev, absent_code=1)).strip()
        # The world has the raw blobs, which no setting has converted.
        remotes = [each for each in read_settings(git) if each[0].startswith("remote.")]
        rest = self._refs_of(git), config_file(object_format, remotes), tuple(ignored)
        return self._find(_State(object_format, commit, branch, b"", *rest), git, None)

    def _find(self, state: _State, git: Git, repository: Repository | None) -> GitDirectory | None:
        store = self._store
        known = self._made.get(key := (state, store.losses))
        if known and store.nodes.find(known.manifest) is not None:
            return known
        if time.monotonic() < self._failed.get(state, 0):
            return None
        try:
            with ExitStack() as stack:
                objects = Objects(git, state.object_format, stack)
                made = _Writer(store, self._cache, objects, state).write(repository)
        except Refusal as refusal:
            if refusal.reason not in (Reason.WORLD_UNREADABLE, Reason.OBJECT_MISSING):
                raise
            # A failure may pass, but one that lasts must not cost each edit a run of Git.
            self._failed[state] = (
                time.monotonic() + LIMITS.git_rest_s if state in self._failed else 0
            )
            # The files are whole, and most tests need nothing else. The others get a hint.
            return None
        self._failed.pop(state, None)
        if not repository or repository.is_index_current():
            self._made[key] = made
        return made

    def _refs_of(self, git: Git) -> _Refs:
        if self._refs and self._refs[0] == git and self._refs[1].hold():
            return self._refs[2]
        common = common_directory(git.directory)
        files = (f"{common}/{name}" for name in ("packed-refs", "shallow", "reftable/tables.list"))
        tags = confinement.checked(f"{common}/refs/tags")
        # Git renames each tag into its place, which changes that directory's times.
        below = (directory for directory, _, _ in islice(os.walk(tags), LIMITS.tag_directories))
        stamps, shallow = Stamps({*files, tags, *below}), b""
        if os.path.isfile(confinement.checked(f"{common}/shallow")):
            with confinement.reading(f"{common}/shallow") as file:
                shallow = file.read(LIMITS.git_object_bytes)
        listing = "for-each-ref", "--format=%(objectname) %(object) %(refname)", "refs/tags"
        try:
            self._refs = git, stamps, _Refs(git.run(*listing), shallow)
        except GitFailed:
            # It gives up on a tag whose object is lost. That may pass, so it is not remembered.
            return _Refs(git.run(*listing, absent_code=128), shallow)
        return self._refs[2]


class _Writer:
    """Stores the `.git` of one state."""

    def __init__(self, store: Store, cache: Cache, objects: Objects, state: _State) -> None:
        self._store = store
        self._cache = cache
        self._objects = objects
        self._state = state

    def write(self, repository: Repository | None) -> GitDirectory:
        state = self._state
        if repository:
            entries, listing = self._staged(repository), self._list_commit()
            # As a rule nothing is staged, and to write a listing is quicker than to read one.
            is_clean = listing == _as_listed(entries)
            committed = entries if is_clean else _entries_of(listing)
        else:
            entries = committed = _entries_of(self._list_commit("--long"))
            is_clean = True
        parents, trees = self._history(committed)
        tags = list(self._tags(parents))
        ids = (*parents, *(git_id for git_id, _ in tags), *trees, *self._blobs(entries, committed))
        shallow = {*state.refs.shallow.split()} & parents.keys()
        shallow |= {commit for commit, own in parents.items() if not parents.keys() >= {*own}}
        texts = {
            "config": state.config,
            "index": index_file(state.object_format, entries),
            "info/exclude": b"".join(os.fsencode(f"{each}\n") for each in state.ignored),
            "packed-refs": b"".join(b"%s %s\n" % tag for tag in tags),
            "shallow": b"".join(commit + b"\n" for commit in sorted(shallow)),
            **self._head(),
        }
        files = dict.fromkeys(_DIRECTORIES, Entry(Mode.DIRECTORY, EMPTY, 0))
        files |= {path: self._put(text) for path, text in texts.items() if text}
        # Git needs no particular names, and with these a listing outlasts a commit.
        for number, pair in enumerate(map(self._pack, _in_packs(list(dict.fromkeys(ids))))):
            for suffix, entry in zip(("pack", "idx"), pair, strict=True):
                files[f"objects/pack/pack-{number}.{suffix}"] = entry
        manifest = grafted(self._store.nodes, EMPTY, files)
        return GitDirectory(manifest=manifest, commit=state.commit if is_clean else "")

    def _put(self, data: bytes) -> Entry:
        return Entry(Mode.FILE, self._store.blobs.put(data), len(data))

    def _head(self) -> dict[str, bytes]:
        branch, commit = self._state.branch, self._state.commit
        line = f"{commit}\n".encode() if commit else b""
        if not _BRANCH.fullmatch(os.fsencode(branch)):
            return {"HEAD": line or b"ref: refs/heads/main\n"}
        return {"HEAD": os.fsencode(f"ref: {branch}\n"), branch: line}

    def _list_commit(self, *options: str) -> bytes:
        commit, git = self._state.commit, self._objects.git
        return git.run("ls-tree", "-r", "-z", "--full-tree", *options, commit) if commit else b""

    def _staged(self, repository: Repository) -> list[IndexEntry]:
        """The sizes are those of the files as they were checked out, which filters can change."""
        entries = [
            IndexEntry(path, int(mode, 8), unhexlify(id_), int(size), int(flags, 16))
            for mode, id_, path, size, flags in _INDEX_ROW.findall(repository.list_index("--debug"))
        ]
        # Git has no size for a file that it has not looked at since it was staged.
        return self._sized(entries)

    def _sized(self, entries: list[IndexEntry]) -> list[IndexEntry]:
        unknown = [n for n, each in enumerate(entries) if not each.size_bytes and _has_blob(each)]
        sizes = self._objects.sizes([(entries[n].git_id.hex(), "") for n in unknown])
        for number, size_bytes in zip(unknown, sizes, strict=True):
            entries[number] = entries[number]._replace(size_bytes=size_bytes)
        return entries

    def _history(
        self, committed: Sequence[IndexEntry]
    ) -> tuple[dict[bytes, list[bytes]], list[bytes]]:
        """The newest commits, each with its parents, and their trees."""
        if not self._state.commit:
            return {}, []
        widths = Counter(entry.path.rpartition(b"/")[0] for entry in committed)
        widths.update(directory.rpartition(b"/")[0] for directory in list(widths))
        # Each commit may have another version of the widest directory.
        affordable = LIMITS.history_tree_bytes // (max([1, *widths.values()]) * _TREE_ROW_BYTES)
        arguments = (
            *("rev-list", f"--max-count={max(1, min(LIMITS.history_commits, affordable))}"),
            *("--boundary", "--parents", "--timestamp"),
            *("--objects", "--filter=blob:none", "--missing=allow-any", self._state.commit, "--"),
        )
        parents, trees = {}, []
        for line in self._objects.git.run(*arguments).split(b"\n")[:-1]:
            first, *rest = line.split(b" ")
            if len(first) == len(self._state.commit):
                trees.append(first)
            else:
                parents[rest[0].removeprefix(b"-")] = rest[1:]
        return parents, trees

    def _tags(self, commits: Container[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for line in self._state.refs.tags.split(b"\n")[:-1]:
            git_id, annotated, name = line.split(b" ")
            if (annotated or git_id) in commits:
                yield git_id, name

    def _blobs(self, staged: list[IndexEntry], committed: list[IndexEntry]) -> list[bytes]:
        """Those of the index and of HEAD, without the largest where they would pass the limits."""
        is_large = len(staged) > LIMITS.git_blobs

        def wanted(entry: IndexEntry) -> bool:
            return not (is_large and b"/" in entry.path) and _has_blob(entry)

        entries = list(filter(wanted, staged))
        # A sparse checkout may never have fetched the rest.
        if committed is not staged and not any(each.flags & SKIP_WORKTREE for each in staged):
            known = {each.git_id for each in entries}
            entries += self._sized([e for e in committed if e.git_id not in known and wanted(e)])
        chosen, room_bytes = set(), LIMITS.git_blob_bytes
        for entry in sorted(entries, key=lambda each: each.size_bytes)[: LIMITS.git_blobs]:
            if (room_bytes := room_bytes - entry.size_bytes) >= 0:
                chosen.add(entry.git_id)
        return [hexlify(each.git_id) for each in entries if each.git_id in chosen]

    def _pack(self, ids: Sequence[bytes]) -> list[Entry]:
        objects, blobs = self._objects, self._store.blobs
        # It names the repository, since knowing an id gives no right to another's content.
        digest = hashlib.sha256(b"".join(ids)).hexdigest()
        key = "\0".join((objects.common, *(confinement.roots() or ()), digest))
        rows = _PACK_ROW.iter_unpack(self._cache.get(_PACKS, key) or b"")
        pair = [Entry(Mode.FILE, raw.hex(), size_bytes) for raw, size_bytes in rows]
        if not pair or not all(blobs.has(entry.digest) for entry in pair):
            whole = objects.whole([each.decode() for each in ids])
            pair = list(map(self._put, pack_files(objects.object_format, whole)))
            rows_now = (_PACK_ROW.pack(bytes.fromhex(e.digest), e.size_bytes) for e in pair)
            self._cache.put(_PACKS, {key: b"".join(rows_now)})
        return pair


def _entries_of(listing: bytes) -> list[IndexEntry]:
    return [
        IndexEntry(path, int(mode, 8), unhexlify(git_id), int(size.strip(b"-") or 0))
        for mode, git_id, size, path in _TREE_ROW.findall(listing)
    ]


def _as_listed(entries: Iterable[IndexEntry]) -> bytes:
    """What `git ls-tree` would say of a commit of these."""
    return b"".join(
        b"%o %s %s\t%s\0" % (mode, b"commit" if mode == GITLINK else b"blob", hexlify(id_), path)
        for path, mode, id_, _, _ in entries
    )


def _has_blob(entry: IndexEntry) -> bool:
    return entry.mode != GITLINK and not entry.flags & (SKIP_WORKTREE | INTENT_TO_ADD)


def _in_packs(ids: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    start = 0
    for end, git_id in enumerate(ids, 1):
        if end == len(ids) or int(git_id[:4], 16) < 0x10000 // _OBJECTS_IN_A_PACK:
            yield ids[start:end]
            start = end
