"""The directories that sandboxes start from: a few named files, over a tree of thousands."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cloche.core.version import VERSION
from cloche.store.blobs import Blobs
from cloche.store.directories import Contents, Directories, Directory
from cloche.store.errors import Damaged
from cloche.store.nodes import EMPTY, Entry, Mode
from cloche.store.trees import Tree


@dataclass(frozen=True)
class Root:
    """A real directory. Its named files were verified just now, and its tree at its first use."""

    directory: Directory
    files: Mapping[str, str]
    tree: Tree

    @property
    def path(self) -> Path:
        return Path(self.directory.path)

    def has(self, place: str) -> bool:
        return place in self.files or self.tree.entry(place) is not None


class Roots:
    """Thread-safe. Builds each root once, and retires one that is found damaged."""

    def __init__(self, blobs: Blobs, directories: Directories) -> None:
        self._blobs = blobs
        self._directories = directories
        self._merged = functools.lru_cache(16)(lambda trees: functools.reduce(Tree.over, trees))
        self._met = functools.lru_cache(1024)(_met)

    def get(
        self, files: Mapping[str, str], trees: tuple[Tree, ...], prepare: Callable[[Path], None]
    ) -> Root:
        tree: Tree = self._merged(trees)
        # Another version may prepare a root in another way.
        listing = json.dumps([VERSION, sorted(files.items()), tree.digest])
        key = f"root-{hashlib.sha256(listing.encode()).hexdigest()}"
        named = {path: Entry(Mode.EXECUTABLE, digest, 0) for path, digest in files.items()}

        def contents() -> Contents:
            parents = {str(each) for path in files for each in PurePosixPath(path).parents[:-1]}
            folders = dict.fromkeys(parents, Entry(Mode.DIRECTORY, EMPTY, 0))
            return sorted((dict(tree.entries()) | folders | named).items())

        directories = self._directories
        found = directories.sound(key, contents, always=False)
        if found and not all(directories.holds(found, *each) for each in named.items()):
            directories.retire(found)
            found = None
        return Root(found or directories.build(key, contents(), prepare, share=True), files, tree)

    def verify(self, root: Root, paths: Iterable[str]) -> None:
        """Checks the tree's files at these paths, and for a link what it leads to."""
        for path in paths:
            for place, entry in self._met(root.tree, path):
                if place in root.files:
                    continue
                if not self._directories.holds(root.directory, place, entry):
                    self._directories.retire(root.directory)
                    if entry.mode is not Mode.DIRECTORY:
                        # This evicts the blob, if the damage is not the root's alone.
                        self._blobs.verified(entry.digest, entry.mode is Mode.EXECUTABLE, place)
                    raise Damaged(entry.digest, place)


def _met(tree: Tree, path: str) -> list[tuple[str, Entry]]:
    places = {path, tree.resolve(path) or path}
    return [(place, entry) for place in places if (entry := tree.entry(place))]
