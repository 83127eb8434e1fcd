"""Layers: a world as a script's steps left it, kept as more trees in the store."""

from collections.abc import Iterable

from cloche.core.groups import GIT, Trees
from cloche.store.listings import put_kept
from cloche.store.nodes import EMPTY, Children, Entry, Mode
from cloche.store.store import Store
from cloche.worlds.dependencies import NODE_MODULES, TOOL_CACHES
from cloche_sandbox.job import KeptFile, Listing

_Pair = tuple[Entry | None, Entry | None]


class LayerWriter:
    """Stores the listings of one job. Each file that it kept is stored once."""

    def __init__(self, store: Store, given: Trees) -> None:
        self._store = store
        self._given = given
        self._entries: dict[KeptFile, Entry] = {}

    def trees(self, listing: Listing) -> Trees:
        nodes, git = self._store.nodes, EMPTY
        source, installed, of_git = map(nodes.get, self._given)
        if isinstance(found := listing.get(GIT), dict):
            git = nodes.put(self._directory(found, of_git, {}, f"/{GIT}")[0])
            listing = {name: each for name, each in listing.items() if name != GIT}
        elif GIT in listing and found is None:
            git = self._given[2]
        source, installed = self._directory(listing, source, installed, "")
        return nodes.put(source), nodes.put(installed), git

    def _directory(
        self, listing: Listing, source: Children, installed: Children, path: str
    ) -> tuple[Children, Children]:
        sides: tuple[dict[str, Entry], dict[str, Entry]] = {}, {}
        for name, found in listing.items():
            pair = source.get(name), installed.get(name)
            if found is not None and not (
                path.endswith(f"/{NODE_MODULES}") and name in TOOL_CACHES
            ):
                pair = self._written(found, pair, f"{path}/{name}")
            for side, entry in zip(sides, pair, strict=True):
                if entry:
                    side[name] = entry
        return sides

    def _written(self, found: Listing | KeptFile, given: _Pair, path: str) -> _Pair:
        is_installed = f"/{NODE_MODULES}/" in f"{path}/" and not given[0]
        if isinstance(found, KeptFile):
            entry = self._file(found)
            return (None, entry) if is_installed else (entry, None)
        before = [_children(self._store, each) for each in given]
        source, installed = self._directory(found, before[0], before[1], path)
        # The dependencies' tree also has the directories that lead to a `node_modules`.
        in_source = source or given[0] or not (is_installed or given[1])
        in_installed = installed or not in_source
        return (
            _directory(self._store, source) if in_source else None,
            _directory(self._store, installed) if in_installed else None,
        )

    def _file(self, kept: KeptFile) -> Entry:
        if kept not in self._entries:
            self._entries[kept] = put_kept(self._store, kept)
        return self._entries[kept]


def moved(store: Store, layer: Trees, made_on: Trees, world: Trees) -> Trees:
    """The same writes, on another world. It costs the directories in which both differ."""
    source, installed, git = (
        _merge(store, *(Entry(Mode.DIRECTORY, digest, 0) for digest in three))
        for three in zip(made_on, layer, world, strict=True)
    )
    assert source
    assert installed
    assert git
    return source.digest, installed.digest, git.digest


def stacked(store: Store, world: Trees, layers: Iterable[Trees]) -> Trees:
    """The writes of several layers of one world. The later one wins."""
    trees = world
    for layer in layers:
        trees = moved(store, layer, world, trees)
    return trees


def is_stored(store: Store, layer: Trees, made_on: Trees) -> bool:
    """Whether every file that the steps wrote is still there."""
    return all(
        entry is None or entry.mode is Mode.DIRECTORY or store.blobs.has(entry.digest)
        for before, after in zip(made_on, layer, strict=True)
        for _, _, entry in store.tree(before).diff(store.tree(after))
    )


def _merge(
    store: Store, base: Entry | None, written: Entry | None, other: Entry | None
) -> Entry | None:
    if written == base:
        return other
    if other == base or not (written and other and written.mode is other.mode is Mode.DIRECTORY):
        return written
    sides = [_children(store, each) for each in (base, written, other)]
    merged = {
        name: entry
        for name in sides[1].keys() | sides[2].keys()
        if (entry := _merge(store, *(side.get(name) for side in sides)))
    }
    return _directory(store, merged)


def _children(store: Store, entry: Entry | None) -> Children:
    return store.nodes.get(entry.digest) if entry and entry.mode is Mode.DIRECTORY else {}


def _directory(store: Store, children: Children) -> Entry:
    return Entry(Mode.DIRECTORY, store.nodes.put(children), 0)
