"""When each tree, blob and directory was last wanted. What nothing wanted is garbage."""

import time
from collections.abc import Collection

from cloche.store.index import Index

# A use is written down at most this often, so that a repeated run commits nothing for it.
SAVED_EVERY_S = 600
REMEMBERED_USES = 10_000


class Uses:
    """A name is "tree-" or "blob-" and a digest, or a directory's key. Noted inside the gate."""

    def __init__(self, index: Index) -> None:
        self._index = index
        # When it was last used, when that was last written down, and until when it must stay.
        self._recent: dict[str, tuple[float, float, float]] = {}

    def note(self, name: str, safe_s: float = 0) -> None:
        now_s = time.time()
        _, saved_s, safe_until_s = self._recent.get(name, (0, 0, 0))
        if abs(now_s - saved_s) > SAVED_EVERY_S:
            self._index.put("uses", name, repr(saved_s := now_s).encode())
        self._recent[name] = now_s, saved_s, max(safe_until_s, now_s + safe_s if safe_s else 0)
        if len(self._recent) > REMEMBERED_USES:
            promised = set(self.promised())
            for old in [*self._recent][: REMEMBERED_USES // 2]:
                if old not in promised:
                    self._recent.pop(old, None)

    def promised(self) -> list[str]:
        return [name for name, times in [*self._recent.items()] if times[2] > time.time()]

    def newest_first(self) -> list[str]:
        used_s = {name: float(value) for name, value in self._index.rows("uses")}
        used_s |= {name: times[0] for name, times in [*self._recent.items()]}
        return sorted(used_s, key=used_s.__getitem__, reverse=True)

    def forget(self, names: Collection[str]) -> None:
        self._index.remove("uses", names)
        for name in names:
            self._recent.pop(name, None)
