"""Lets work go on during a collection, by sparing whatever that work touches.

A name is "tree-" or "blob-" and a digest, or a directory's key. A condemned name is spared, with
all that it leads to, if it is used before the sentence is final. After that it counts as absent
until it is stored again.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Sweep:
    """Thread-safe. Between collections it condemns nothing, and costs next to nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._condemned: set[str] = set()
        # These are yet to be marked. It is None unless a collection is still deciding.
        self._wanted: set[str] | None = None

    def use(self, name: str) -> bool:
        """False if it is being removed."""
        if name in self._condemned:
            with self._lock:
                if self._wanted is None:
                    return name not in self._condemned
                self._wanted.add(name)
        return True

    def want(self, name: str) -> None:
        """For what is about to be stored, which may lead to older things."""
        with self._lock:
            if self._wanted is None:
                self._condemned.discard(name)
            else:
                self._wanted.add(name)

    def keep(self, name: str) -> None:
        """Like `want`, but it does not bring back what is being removed."""
        with self._lock:
            if self._wanted is not None:
                self._wanted.add(name)

    def is_condemned(self, name: str) -> bool:
        return name in self._condemned

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with self._lock:
            self._wanted = set()
        try:
            yield
        finally:
            with self._lock:
                self._condemned, self._wanted = set(), None

    def condemn(self, names: set[str]) -> None:
        self._condemned = names

    def finish(
        self, mark: Callable[[Iterable[str]], set[str]], on_final: Callable[[], None]
    ) -> None:
        """Spares all that `mark` reaches from what is wanted, until nothing more is wanted."""
        while True:
            with self._lock:
                if not (wanted := self._wanted):
                    self._wanted = None
                    return on_final()
                self._wanted = set()
            self._condemned -= mark(wanted)
