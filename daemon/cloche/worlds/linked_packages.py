"""The picture of a `node_modules` that is in no checkout of the repo."""

from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.store.trees import Tree
from cloche.worlds.dependencies import NODE_MODULES
from cloche.worlds.folders import Folder, Role
from cloche.worlds.includes import Includes
from cloche.worlds.roles import Rules
from cloche.worlds.sentry import Place
from cloche.worlds.watcher import Watcher
from cloche.worlds.working_tree import WorkingTree


class LinkedPackages(WorkingTree):
    """All that it holds is installed, so Git is never asked."""

    def __init__(self, root: str, store: Store, cache: Cache, watcher: Watcher[Place]) -> None:
        super().__init__(root, root, store, cache, watcher)
        self.top.name, self.top.role = NODE_MODULES, Role.INSTALLED

    def read(self) -> Tree:
        self.refresh(Rules(Includes(), ""))
        # A refresh trusts nothing unless both of its trees are in the store.
        self.top.source.store(self._store.nodes)
        return self._store.tree(self.top.installed.store(self._store.nodes).digest)

    def _follow_repository(self, folder: Folder, doubt: object, directory: str) -> None:
        pass
