"""A world as a sandbox gets it: directories that exist already, and a few changes on top."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.store.blobs import Blobs
from cloche.store.directories import Directories, Directory
from cloche.store.drafts import Draft
from cloche.store.errors import Damaged, Missing
from cloche.store.index import Index
from cloche.store.nodes import EMPTY
from cloche.store.stamps import stamp
from cloche.store.trees import Entry, Mode, Tree
from cloche_sandbox.job import Change

DEPENDENCIES = "dependencies"
BASES_TRIED = 16
CACHED_VIEWS = 64
REMEMBERED_PATHS = 20_000


@dataclass(frozen=True)
class View:
    """The layers and changes that give a sandbox its world. The layers stay while it lives."""

    # This is the source over the dependencies, with the `.git`.
    tree: Tree
    layers: tuple[str, ...]
    changes: tuple[Change, ...]
    bases: tuple[tuple[Directory, Tree], ...] = field(default=(), compare=False, repr=False)


class Views:
    """Thread-safe. Makes views, and builds a layer only when none is near enough."""

    def __init__(
        self, index: Index, blobs: Blobs, directories: Directories, tree: Callable[[str], Tree]
    ) -> None:
        self._index = index
        self._blobs = blobs
        self._directories = directories
        self._tree = tree
        self._cached = functools.lru_cache(CACHED_VIEWS)(self._make)
        # For some layers, this has the file at each path and its stamp when it was verified.
        self._sound_copies: Callable[[tuple[str, ...]], dict[str, tuple[str, bytes]]]
        self._sound_copies = functools.lru_cache(BASES_TRIED)(lambda _: {})

    def view(self, world: Tree, dependencies: Tree, git: Tree) -> View:
        view = self._cached(world, dependencies, git, self._index.evictions)
        for layer, _ in view.bases:
            if not os.path.isdir(layer.path):
                self._directories.retire(layer)
                self.forget()
                return self._cached(world, dependencies, git, self._index.evictions)
        return view

    def forget(self) -> None:
        """After this, only views that are in use hold directories."""
        self._cached.cache_clear()

    def verify(self, view: View, paths: Iterable[str]) -> None:
        changed = {change.path: change.source for change in view.changes}
        sound = self._sound_copies(view.layers)
        for path in paths:
            if (known := sound.get(path)) and path not in changed and _stamp(known[0]) == known[1]:
                continue
            entry = view.tree.entry(path)
            if entry is None or entry.mode is Mode.DIRECTORY:
                continue
            executable = entry.mode is Mode.EXECUTABLE
            if path in changed:
                # A link's target is in the change itself.
                if entry.mode is not Mode.LINK:
                    self._blobs.verified(entry.digest, executable, path)
                continue
            layer = next(each for each, held in view.bases if held.entry(path))
            copy = f"{layer.path}/{path}"
            before = _stamp(copy)
            if not before or not self._directories.holds(layer, path, entry):
                self._directories.retire(layer)
                # The blob is as a rule the same inode, and then this evicts it.
                self._blobs.verified(entry.digest, executable, path)
                raise Damaged(entry.digest, path)
            if len(sound) < REMEMBERED_PATHS:
                sound[path] = copy, before

    def _make(self, world: Tree, dependencies: Tree, git: Tree, _evictions: int) -> View:
        bases = [self.base("world", world)]
        layered = bases[0][1]
        if dependencies.digest != EMPTY:
            bases.append(self.base(DEPENDENCIES, dependencies))
            layered = layered.over(bases[1][1])
        tree = world.over(dependencies)
        changes = self.changes(layered, tree)
        if git.digest != EMPTY:
            # It shares no layer, or each sandbox after a commit would have to copy the index.
            key, alone = f"git-{git.digest}", self._tree(EMPTY).beside(GIT, git)
            found = self._directories.sound(key, alone.entries, always=False)
            bases.append((found or self._directories.build(key, alone.entries()), alone))
            tree = tree.beside(GIT, git)
        view = View(tree, tuple(layer.path for layer, _ in bases), changes, tuple(bases))
        for layer in view.layers:
            self._directories.hold(view, layer)
        return view

    def changes(self, before: Tree, after: Tree) -> tuple[Change, ...]:
        return tuple(
            self._change(after, path, entry)
            for path, _, entry in before.diff(after)
            # What was below a directory that is gone needs no change of its own.
            if entry or _is_directory(after, path.rpartition("/")[0])
        )

    def _change(self, tree: Tree, path: str, entry: Entry | None) -> Change:
        if entry is None:
            return Change(path, "remove")
        if entry.mode is Mode.DIRECTORY:
            return Change(path, "directory")
        if entry.mode is Mode.LINK:
            return Change(path, "link", os.fsdecode(tree.read(path)))
        executable = entry.mode is Mode.EXECUTABLE
        source = self._blobs.verified(entry.digest, executable, path)
        return Change(path, "executable" if executable else "file", source)

    def base(self, role: str, tree: Tree, draft: Draft | None = None) -> tuple[Directory, Tree]:
        """A layer that has this tree or a near one, and the tree that it has."""
        key = f"{role}-{tree.digest}"
        if layer := self._directories.sound(key, tree.entries, always=False):
            return layer, tree
        others = (each for each in self._directories.recent() if each.key.startswith(role))
        for other in islice(others, BASES_TRIED):
            try:
                base = self._tree(other.key.removeprefix(f"{role}-"))
                if _is_near(base, other.entries, tree) and self._directories.sound(
                    other.key, base.entries, always=False
                ):
                    return other, base
            except (Damaged, Missing):
                self._directories.retire(other)
        return self._directories.build(key, tree.entries(), draft=draft), tree


def _stamp(path: str) -> bytes:
    try:
        return stamp(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return b""


def _is_directory(tree: Tree, path: str) -> bool:
    entry = tree.entry(path)
    return entry is not None and entry.mode is Mode.DIRECTORY


def _is_near(base: Tree, base_entries: int, tree: Tree) -> bool:
    # Small trees are all a few changes apart, but one that is mostly replaced is no base.
    most = min(LIMITS.view_changes, base_entries // 2)
    wanted = [entry for _, _, entry in islice(base.diff(tree), most + 1)]
    size_bytes = sum(entry.size_bytes for entry in wanted if entry)
    return len(wanted) <= most and size_bytes <= LIMITS.view_change_bytes
