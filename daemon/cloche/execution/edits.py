"""Which files a caller has been editing, as the worlds of its runs tell."""

import threading
from collections.abc import Hashable
from itertools import islice

from cachetools import TTLCache

from cloche.core.groups import GIT
from cloche.core.limits import LIMITS
from cloche.store.errors import Damaged, Missing
from cloche.store.trees import Mode, Tree


class Edits:
    """The last world at each place, and the files that changed on the way to it. Thread-safe."""

    def __init__(self) -> None:
        self._places: TTLCache[Hashable, tuple[Tree, tuple[str, ...]]]
        self._places = TTLCache(LIMITS.edited_places, LIMITS.reuse_age_s)
        self._lock = threading.Lock()

    def note(self, place: Hashable, tree: Tree) -> tuple[str, ...]:
        """The files that were edited lately, newest first. A switch of branch is no edit."""
        with self._lock:
            before, earlier = self._places.get(place, (tree, ()))
        try:
            own = (each for each in before.diff(tree) if not each[0].startswith(f"{GIT}/"))
            changes = list(islice(own, LIMITS.view_changes + 1))
        except (Damaged, Missing):
            changes = []
        edited = [path for path, _, new in changes if new and new.mode != Mode.DIRECTORY]
        paths = tuple(dict.fromkeys((*edited, *earlier)))[: max(LIMITS.edited_files, len(edited))]
        if len(changes) > LIMITS.view_changes:
            paths = ()
        with self._lock:
            self._places[place] = tree, paths
        return paths
