"""When each tree, blob and directory was last wanted. What nothing wanted is garbage."""

import contextlib
import threading
import time

from cachetools import LRUCache

from cloche.store.index import Index

# A use is written down at most this often, so that a repeated run commits nothing for it.
SAVED_EVERY_S = 600
REMEMBERED_USES = 10_000


class Uses:
    """Thread-safe. A name is "tree-" or "blob-" and a digest, or a directory's key."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        # Each holds when the name was last used, and when that was last written down.
        self._recent = LRUCache[str, tuple[float, float]](REMEMBERED_USES)
        self._safe_until_s: dict[str, float] = {}

    def note(self, name: str, safe_s: float = 0) -> None:
        self._index.sweep.keep(name)
        now_s = time.time()
        with self._lock:
            saved_s = self._recent.get(name, (0, 0))[1]
            if abs(now_s - saved_s) > SAVED_EVERY_S:
                self._index.put("uses", name, repr(saved_s := now_s).encode())
            self._recent[name] = now_s, saved_s
            if safe_s:
                self._safe_until_s[name] = max(self._safe_until_s.get(name, 0), now_s + safe_s)

    def promised(self) -> list[str]:
        with self._lock:
            promises, now_s = self._safe_until_s.items(), time.time()
            self._safe_until_s = {name: until_s for name, until_s in promises if until_s > now_s}
            return list(self._safe_until_s)

    def newest_first(self) -> list[str]:
        used_s: dict[str, float] = {}
        for name, value in self._index.rows("uses"):
            with contextlib.suppress(ValueError):  # The row is damaged.
                used_s[name] = float(value)
        with self._lock:
            used_s |= {name: times[0] for name, times in self._recent.items()}
        return sorted(used_s, key=used_s.__getitem__, reverse=True)

    def forget_condemned(self) -> None:
        is_gone = self._index.sweep.is_condemned
        self._index.purge("uses", lambda name, _: is_gone(name))
        with self._lock:
            for name in [*filter(is_gone, self._recent)]:
                del self._recent[name]
