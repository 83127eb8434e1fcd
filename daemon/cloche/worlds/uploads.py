"""Worlds that a caller sends. It can use only what it sent itself, and all of it is checked."""

import hashlib
import os
import threading
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import LRUCache

from cloche.core.borrowed import bounded
from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.records import DIGEST
from cloche.core.text import shorten
from cloche.store.blobs import read_chunks
from cloche.store.cache import Cache
from cloche.store.nodes import EMPTY, Children, Entry, Mode
from cloche.store.store import Store
from cloche.store.transfer import Holdings, Pull, invalid
from cloche.store.trees import Tree, join
from cloche.v1 import dispatch_pb2 as pb
from cloche.v1.objects_pb2 import UploadObjectsRequest, Want
from cloche.v1.service_pb2 import UploadedWorld
from cloche.worlds.checkouts import Snapshot
from cloche.worlds.dependencies import INSTALLED_NAMES, NODE_MODULES, lockfile_digest
from cloche.worlds.git import EXECUTABLE_MODE, FILE_MODE, LINK_MODE, TREE_MODE, object_id
from cloche.worlds.sizes import check_size, listed_empty

# This starts the name of an uploaded workspace, so that it is never a path of this host.
UPLOADED = "upload:"
_GIT_MODES = FILE_MODE, EXECUTABLE_MODE, LINK_MODE, TREE_MODE
_PATH_BYTES = 3072


class _Checked(NamedTuple):
    """A directory and all that is below it."""

    entries: int
    size_bytes: int
    depth: int
    path_bytes: int
    # This is empty when Git would have no tree for it.
    git_id: bytes
    # These are the topmost directories below it that the Git tree lacks, up to one too many.
    empty: tuple[str, ...] = ()


class _Sent(Holdings):
    """What one caller has sent. Losing the cache only makes it send again."""

    def __init__(self, store: Store, cache: Cache, caller: str) -> None:
        super().__init__(store)
        self._cache = cache
        self._space = f"sent-by-{caller}"
        self._checked = LRUCache[object, _Checked](LIMITS.remembered_nodes)
        self._checked_at = store.evictions
        self.lock = threading.Lock()
        self.pulls = LRUCache[tuple[str, ...], Pull](LIMITS.uploads_at_once)

    def node(self, digest: str) -> Children | None:
        sent = digest == EMPTY or self._cache.get(self._space, digest)
        return super().node(digest) if sent else None

    def has_blob(self, digest: str) -> bool:
        return bool(self._cache.get(self._space, digest)) and super().has_blob(digest)

    def received(self, sizes: dict[str, int]) -> None:
        self._cache.put(self._space, {digest: b"%d" % size for digest, size in sizes.items()})

    def check(
        self, manifest: str, git: str = "", included: Iterable[str] = (), only_modules: bool = False
    ) -> _Checked:
        """`git` is the object format of a source, and is otherwise empty."""
        if self._checked_at != self.store.evictions:
            self._checked.clear()
            self._checked_at = self.store.evictions
        return self._directory(manifest, git, frozenset(included), only_modules, 0)

    def _directory(
        self, digest: str, git: str, included: frozenset[str], only_modules: bool, level: int
    ) -> _Checked:
        key = digest, git, included, only_modules
        if level > LIMITS.tree_depth:
            raise _too_deep()
        if known := self._checked.get(key):
            return known
        if (children := self.node(digest)) is None:
            raise self._not_sent()
        parts, rows = [_Checked(0, 0, 0, 0, b"")], []
        empty: list[str] = []
        for name, entry in children.items():
            raw, outside = os.fsencode(name), only_modules and name not in INSTALLED_NAMES
            if is_directory := entry.mode is Mode.DIRECTORY:
                inner = (path.partition("/") for path in included)
                below = frozenset(rest for first, _, rest in inner if first == name and rest)
                part = self._directory(entry.digest, git, below, outside, level + 1)
                if git and name not in included:
                    empty += (
                        (f"{name}/{each}" for each in part.empty)
                        if part.git_id or below
                        else [name]
                    )
            elif outside:
                # It would be in the sandbox, and in no tree that a receipt names.
                raise invalid(f"the dependency {name!r} is outside {NODE_MODULES}")
            else:
                part = _Checked(0, entry.size_bytes, 0, 0, self._content(name, entry, git))
            parts.append(part._replace(path_bytes=part.path_bytes + len(raw) + 1))
            if part.git_id and name not in included:
                row = b"%s %s\0%s" % (_GIT_MODES[entry.mode], raw, part.git_id)
                rows.append((raw + b"/" * is_directory, row))
        checked = _Checked(
            len(children) + sum(part.entries for part in parts),
            sum(part.size_bytes for part in parts),
            1 + max(part.depth for part in parts),
            max(part.path_bytes for part in parts),
            object_id(git, b"tree", b"".join(row for _, row in sorted(rows))) if rows else b"",
            tuple(empty[: LIMITS.listed_empty_directories + 1]),
        )
        check_size(checked.entries, checked.size_bytes, "The upload has", "")
        if checked.depth > LIMITS.tree_depth or checked.path_bytes > _PATH_BYTES:
            raise _too_deep()
        self._checked[key] = checked
        return checked

    def _content(self, name: str, entry: Entry, git: str) -> bytes:
        """Checks a file or a link, and gives its Git id."""
        size = self._cache.get(self._space, entry.digest)
        if not size or not self.store.blobs.has(entry.digest):
            raise self._not_sent()
        if int(size) != entry.size_bytes:
            raise invalid(f"{name!r} is not of the size that its directory gives")
        if entry.mode is Mode.LINK and (
            not 0 < entry.size_bytes <= _PATH_BYTES or b"\0" in self.store.read(entry.digest)
        ):
            raise invalid(f"the link {name!r} has no usable target")
        if not git:
            return b""
        if known := self._cache.get(f"git-{git}", entry.digest):
            return known
        hasher = hashlib.new(git, b"blob %d\0" % entry.size_bytes)
        with open(self.store.blobs.verified(entry.digest, False, name), "rb") as file:
            for chunk in read_chunks(file.fileno()):
                hasher.update(chunk)
        self._cache.put(f"git-{git}", {entry.digest: hasher.digest()})
        return hasher.digest()

    def _not_sent(self) -> Refusal:
        self.whole.clear()
        message = "Part of this world was not uploaded, or was evicted since. Upload it again."
        return Refusal(Reason.WORLD_NOT_ACCEPTED, message)


class Uploads:
    """Blocking and thread-safe. Call it inside the store's gate."""

    def __init__(self, store: Store, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._callers: dict[str, _Sent] = {}

    def receive(self, caller: str, request: UploadObjectsRequest) -> list[Want]:
        manifests, sent = tuple(request.manifests), self._sent(caller)
        if len(manifests) > 3 or not all(map(DIGEST.fullmatch, manifests)):
            raise Refusal(Reason.INVALID_REQUEST, "`manifests` must be at most three digests.")
        with sent.lock:
            pull = sent.pulls.pop(manifests, None)
            if not pull or not request.pieces:
                pull = Pull(sent, manifests)
            self._store.keep(manifests, safe_s=LIMITS.accepted_grace_s)
            pull.receive(request.pieces)
            if wanted := pull.wanted():
                sent.pulls[manifests] = pull
        return wanted

    def snapshot(self, caller: str, upload: UploadedWorld) -> Snapshot:
        git, sent = upload.object_format, self._sent(caller)
        paths = [*upload.included, *upload.left_out, upload.workspace, upload.place]
        if (
            git not in ("sha1", "sha256")
            or not upload.workspace
            or sum(map(len, paths)) > LIMITS.upload_path_characters
            or (upload.place and {"", ".", ".."} & set(upload.place.split("/")))
        ):
            message = "`upload` needs an `object_format`, a `workspace` and a plain `place`."
            raise Refusal(Reason.INVALID_REQUEST, message)
        with sent.lock:
            checked = sent.check(upload.source, git, upload.included)
            sent.check(upload.dependencies, only_modules=True)
            sent.check(upload.git or EMPTY)
        source, installed = self._store.tree(upload.source), self._store.tree(upload.dependencies)
        _check_places(source, installed, "")
        # No commit is named, since the daemon has seen none.
        world = pb.World(
            object_format=git,
            git_tree=(checked.git_id or object_id(git, b"tree", b"")).hex(),
            manifest=source.digest,
            included=sorted(set(upload.included)),
            empty_directories=listed_empty(checked.empty),
        )
        lockfile = lockfile_digest(source)
        dependencies = pb.Dependencies(
            manifest=installed.digest, lockfile_digest=lockfile, borrowed=bounded(upload.borrowed)
        )
        left_out = tuple(upload.left_out[: LIMITS.left_out_paths])
        stored = world, dependencies, source, installed, left_out
        # Its `.git` may say anything, so a run that reads it proves no commit.
        directory = pb.GitDirectory(manifest=upload.git) if upload.git else None
        name = UPLOADED + upload.workspace
        lack = shorten(upload.not_installed, LIMITS.not_installed_characters)
        return Snapshot(name, upload.place, *stored, git=directory, not_installed=lack)

    def _sent(self, caller: str) -> _Sent:
        return self._callers.setdefault(caller, _Sent(self._store, self._cache, caller))


def _check_places(source: Tree, installed: Tree, directory: str) -> None:
    """A directory with no file would be in the sandbox, and in no digest that a gate compares."""
    for name in installed.children(directory).keys() - INSTALLED_NAMES:
        path = join(directory, name)
        if not source.entry(path) and not any(installed.walk(path)):
            raise invalid(f"the dependencies have {path!r}, which is empty and not in the source")
        _check_places(source, installed, path)


def _too_deep() -> Refusal:
    return invalid(f"a path has over {LIMITS.tree_depth} names or {_PATH_BYTES} bytes")
