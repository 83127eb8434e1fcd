"""What earlier work gave and observed, and whether that still holds in another world."""

import functools
import marshal
import time
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from cloche.core.groups import GIT, Trees
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.execution.inputs import changed_input, changes
from cloche.store.cache import Cache
from cloche.store.store import Damaged, Missing, Store

_TREES = 3


class Record(NamedTuple):
    """One earlier run of a file, a script or a listing."""

    operation_id: str
    time_s: float
    trees: Trees
    inputs: bytes
    # What it gave, or None for a run that must not be reused.
    value: bytes | None
    # A pass that had `CLOCHE_ATTEMPT` serves only a run that has it. A failure counts for both.
    is_numbered: bool = False


class Records:
    """The last few records under each key. Thread-safe."""

    def __init__(self, store: Store, cache: Cache, age_s: float = LIMITS.reuse_age_s) -> None:
        self.age_s = age_s
        self._store = store
        self._cache = cache
        self._changes = functools.lru_cache(LIMITS.reuse_comparisons)(self._compare)

    def load(self, key: str) -> list[Record]:
        """Newest first."""
        stored = self._cache.get("reuse", key)
        records = (Record(*row) for row in (marshal.loads(stored) if stored else ()))
        now = time.time()
        recent = (each for each in records if 0 <= now - each.time_s < self.age_s)
        # The worlds of an earlier release had no `.git`.
        return [each for each in recent if len(each.trees) == _TREES]

    def save(self, key: str, records: Iterable[Record], *, durable: bool = False) -> None:
        rows = [tuple(each) for each in records][: LIMITS.reuse_entries]
        self._cache.put("reuse", {key: marshal.dumps(rows)}, durable=durable)

    def find(self, key: str, trees: Trees) -> Record | None:
        return next((each for each in self.load(key) if not self.difference(each, trees)), None)

    def add(
        self, key: str, trees: Trees, inputs: bytes, value: bytes | None, maker: str = ""
    ) -> None:
        """The new record replaces those that hold in the same trees."""
        kept = [each for each in self.load(key) if self.difference(each, trees)]
        self.save(key, (Record(maker, time.time(), trees, inputs, value), *kept))

    def difference(self, record: Record, trees: Trees) -> str:
        """How the record's inputs differ in these trees. Empty when they do not."""
        if record.trees == trees:
            return ""
        try:
            changed = self._changes(record.trees, trees)
        except (Damaged, Missing):
            return "the world of its last run is no longer stored"
        if changed is None:
            return "too much has changed to compare"
        path = changed_input(record.inputs, changed)
        return "" if path is None else f"{clean(path)} changed"

    def may_hold(self, record: Record, trees: Trees) -> bool:
        """False only when its inputs are known to differ in these trees."""
        changed = self._known_changes(record, trees)
        return changed is None or changed_input(record.inputs, changed) is None

    def changed_inputs(self, record: Record, trees: Trees) -> set[str] | None:
        """The paths at which the record's inputs differ in these trees. None when not known."""
        if (changed := self._known_changes(record, trees)) is None:
            return None
        return {changed[token] for token in changed.keys() & array("I", record.inputs)}

    def _known_changes(self, record: Record, trees: Trees) -> dict[int, str] | None:
        try:
            return {} if record.trees == trees else self._changes(record.trees, trees)
        except (Damaged, Missing):
            return None

    def _compare(self, before: Trees, after: Trees) -> dict[int, str] | None:
        tree = self._store.tree
        old, new = (tree(s).over(tree(d)).beside(GIT, tree(g)) for s, d, g in (before, after))
        return changes(old, new)
