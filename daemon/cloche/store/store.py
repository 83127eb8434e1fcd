"""The content-addressed store: bytes go in under their digest, and come out verified."""

import asyncio
import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path

from cloche.core.groups import all_manifests
from cloche.core.limits import LIMITS
from cloche.store.blobs import FOLDERS, Blobs, read_chunks
from cloche.store.cache import Cache
from cloche.store.collector import Collector
from cloche.store.directories import Directories
from cloche.store.drafts import Draft
from cloche.store.errors import Damaged, Missing
from cloche.store.gate import Gate
from cloche.store.host_trees import HostTrees
from cloche.store.index import Index
from cloche.store.nodes import EMPTY, Nodes
from cloche.store.pins import Pins, names_of
from cloche.store.roots import Root, Roots
from cloche.store.stamps import disk_bytes, stamp, trusted_stamp
from cloche.store.trees import Tree
from cloche.store.uses import Uses
from cloche.store.views import DEPENDENCIES, View, Views
from cloche.v1.dispatch_pb2 import FrozenDispatch
from cloche_sandbox.job import Change

__all__ = ["Damaged", "Missing", "Store", "frozen_names"]

_HOST_FILES = "host-files"
# The cache may take this much of a budget.
_CACHE_SHARE = 0.25


def frozen_names(dispatch: FrozenDispatch) -> list[str]:
    """What `collect` must be told to keep for a dispatch, beside what its root is made of."""
    return names_of(all_manifests(dispatch), (dispatch.toolchain_digest, dispatch.profile_digest))


def _hand_over(directory: Path, owner: tuple[int, int] | None) -> None:
    """Tests can write only to files of their own user and group, which an admin may change."""
    if sys.platform == "win32":
        return
    user, group = owner or (os.geteuid(), os.getegid())
    # It has the owner of the stored files, through a `chown -R` or a copy too.
    mark = directory / "owner"
    if mark.exists() and ((found := mark.stat()).st_uid, found.st_gid) == (user, group):
        return
    mark.unlink(missing_ok=True)
    for top in ("blobs", "executables", "directories"):
        for parent, folders, files in os.walk(directory / top):
            for name in files + folders if top == "directories" else files:
                os.lchown(f"{parent}/{name}", user, group)
    mark.touch()
    os.chown(mark, user, group)


class Store:
    """Thread-safe. One process uses a directory at a time.

    Whatever is put is garbage until `keep` or `view` names it, so do both within `gate.entered()`.
    A collection goes on beside all other work, and waits only for what was inside the gate.
    """

    def __init__(
        self,
        directory: Path,
        cache: Cache,
        owner: tuple[int, int] | None,
        *,
        has_layers: bool = True,
    ) -> None:
        # A client's store serves no sandbox.
        self.has_layers = has_layers
        self.temporary = directory / "temporary"
        self._directory = directory
        self._owner = owner
        self._folders = [f"{directory}/{name}" for name in (*FOLDERS, "directories", "temporary")]
        self._healing = threading.Lock()
        self._collected = directory / "collected"
        shutil.rmtree(self.temporary, ignore_errors=True)
        directory.parent.mkdir(parents=True, exist_ok=True)
        self._make_folders()
        self._cache = cache
        self._index = Index(directory / "index.sqlite")
        self.blobs = Blobs(directory, self._index, owner)
        self.nodes = Nodes(self._index)
        self._directories = Directories(directory / "directories", self._index, self.blobs, owner)
        self._views = Views(self._index, self.blobs, self._directories, self.tree)
        self.roots = Roots(self.blobs, self._directories)
        self.host_trees = HostTrees(cache, self._index, self.blobs, self.nodes)
        self.gate = Gate(self._heal)
        self._uses = Uses(self._index)
        self._pins: set[Pins] = set()

    def close(self) -> None:
        self._index.close()

    @property
    def evictions(self) -> int:
        """While this stands still, whatever was put is still there, as far as the store knows."""
        return self._index.evictions

    @property
    def losses(self) -> int:
        """While this stands still, each tree that the store has is whole, as far as it knows."""
        return self._index.losses

    @property
    def added_bytes(self) -> int:
        """What files have taken since this process began, whatever has been removed."""
        return self.blobs.added_bytes + self._directories.added_bytes

    @property
    def collected_s(self) -> float:
        try:
            return self._collected.stat().st_mtime
        except FileNotFoundError:
            return 0

    def database_bytes(self) -> int:
        return self._index.size_bytes() + self._cache.size_bytes()

    def size_bytes(self) -> int:
        """What the store and the cache take on the disk. It looks at every blob."""
        self._heal()
        return self._size_bytes(self._collector())

    def keep(self, trees: Iterable[str] = (), blobs: Iterable[str] = (), safe_s: float = 0) -> None:
        """These were used just now. For `safe_s` they stay, whatever the budget."""
        for name in names_of(trees, blobs):
            self._uses.note(name, safe_s)

    @contextlib.asynccontextmanager
    async def pinned(self) -> AsyncIterator[Pins]:
        """What is added stays until the task next awaits after this, so it can commit first."""
        self._pins.add(pins := Pins(self._uses.note))
        try:
            yield pins
        finally:
            asyncio.get_running_loop().call_soon(self._pins.discard, pins)

    @contextlib.asynccontextmanager
    async def scratch(self) -> AsyncIterator[str]:
        """A directory for the files that come out of a sandbox."""
        directory = tempfile.TemporaryDirectory(dir=self.temporary, ignore_cleanup_errors=True)
        try:
            yield directory.name
        finally:
            await asyncio.shield(asyncio.to_thread(directory.cleanup))

    def hold(self, holder: object, directory: str) -> None:
        """A root stays for as long as `holder` lives, as a view's layers do."""
        self._directories.hold(holder, directory)

    def collect(
        self, budget_bytes: int, needed: Callable[[], Iterable[str]] = tuple
    ) -> tuple[int, int]:
        """The sizes before and after. One call at a time, from outside the gate."""

        def roots() -> list[str]:
            # Pins come first, since work drops them only once `needed` names the same.
            return [*(name for pins in [*self._pins] for name in pins.names), *needed()]

        self._heal()
        with self._index.sweep.collecting():
            self._views.forget()
            # On a full disk this fails, which is when a collection is wanted most.
            with contextlib.suppress(OSError):
                self.sync()
            collector = self._collector()
            before_bytes = self._size_bytes(collector)
            free_bytes = shutil.disk_usage(self._directory).free
            budget_bytes = min(budget_bytes, before_bytes + free_bytes - LIMITS.disk_reserve_bytes)
            self._index.shrink()
            self._cache.shrink(int(budget_bytes * _CACHE_SHARE))
            fixed_bytes = self._cache.size_bytes() + self._folder_bytes()
            collector.collect(budget_bytes - fixed_bytes, roots, self.gate)
        self.sync()
        self._index.shrink()
        self._collected.touch()
        return before_bytes, self.size_bytes()

    def _collector(self) -> Collector:
        return Collector(self._index, self.blobs, self.nodes, self._directories, self._uses)

    def _size_bytes(self, collector: Collector) -> int:
        return collector.file_bytes + self.database_bytes() + self._folder_bytes()

    def _folder_bytes(self) -> int:
        return sum(disk_bytes(os.stat(each)) for each in (str(self._directory), *self._folders))

    def _make_folders(self) -> None:
        # The parent is not made again: a daemon whose state directory is gone must end.
        for folder in (self._directory, *map(Path, self._folders)):
            if not folder.is_dir():
                folder.unlink(missing_ok=True)
                folder.mkdir()
        _hand_over(self._directory, self._owner)
        if not self._collected.exists():
            self._collected.touch()

    def _heal(self) -> None:
        """Makes again what was deleted of the store's own layout, and of the cache."""
        self._cache.heal()
        with self._healing:
            if not (self._index.is_in_place() and all(map(os.path.isdir, self._folders))):
                self._make_folders()
                self._index.reopen()
                self.nodes.forget(lambda _: True)
                self._index.losses += 1

    def tree(self, digest: str) -> Tree:
        if self.nodes.find(digest) is None:
            raise Missing(digest)
        return Tree(digest, self.nodes, self.blobs)

    def put_file(self, path: str | os.PathLike[str]) -> str:
        """Copy in a host file, unless it is unchanged and its blob is present."""
        key = os.fspath(path)
        known = self._cache.get(_HOST_FILES, key)
        if known and known[32:] == stamp(os.stat(path)) and self.blobs.find(known[:32].hex(), True):
            return known[:32].hex()
        with open(path, "rb") as file:
            now_ns = time.time_ns()
            before = trusted_stamp(os.fstat(file.fileno()), now_ns)
            digest = self.blobs.put_chunks(read_chunks(file.fileno()), executable=True)
        if before:
            self._cache.put(_HOST_FILES, {key: bytes.fromhex(digest) + before})
        return digest

    def put_bytes(self, data: bytes) -> str:
        return self.blobs.put(data)

    def read(self, digest: str) -> bytes:
        return self.blobs.read(digest)

    def sync(self) -> None:
        """Make everything that was put so far durable."""
        self.blobs.sync()

    def root(
        self, files: Mapping[str, str], prepare: Callable[[Path], None], trees: Sequence[str] = ()
    ) -> Root:
        """A directory of executable files, from path to digest, over trees that come topmost first.

        Each call verifies the files. `roots.verify` is for what a run has read of the trees.
        """
        with self.gate.passed():
            self.keep(trees)
            root = self.roots.get(files, tuple(map(self.tree, trees or [EMPTY])), prepare)
            self._uses.note(root.directory.key)
        return root

    def draft(self) -> contextlib.AbstractContextManager[Draft]:
        """Takes new dependencies at their paths, so that `lay_out` has little left to do."""
        return self._directories.draft(DEPENDENCIES)

    def lay_out(self, dependencies: str, draft: Draft) -> None:
        """Finishes a draft, and if it has anything new, makes the layer of that tree."""
        draft.finish()
        if draft.files:
            self._uses.note(self._views.base(DEPENDENCIES, self.tree(dependencies), draft)[0].key)

    def view(self, world: Tree, dependencies: Tree, git: Tree | None = None) -> View:
        with self.gate.passed():
            git = git or self.tree(EMPTY)
            view = self._views.view(world, dependencies, git)
            for layer, _ in view.bases:
                self._uses.note(layer.key)
            self.keep((world.digest, dependencies.digest, git.digest))
            return view

    def changes(self, before: Tree, after: Tree) -> tuple[Change, ...]:
        """What turns a sandbox's world of one tree into that of another."""
        with self.gate.passed():
            return self._views.changes(before, after)

    def verify(self, view: View, paths: Iterable[str]) -> None:
        """Check the bytes that a run on `view` would read at these resolved paths."""
        self._views.verify(view, paths)
