"""Keeping trees and blobs for as long as some work needs them, whatever the budget."""

from collections.abc import Callable, Iterable


def names_of(trees: Iterable[str], blobs: Iterable[str] = ()) -> list[str]:
    return [*(f"tree-{each}" for each in trees), *(f"blob-{each}" for each in blobs)]


class Pins:
    """What one piece of work needs. Any thread may add to it."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self.names: list[str] = []

    def add(self, trees: Iterable[str] = (), blobs: Iterable[str] = ()) -> None:
        """Call it inside the gate in which they were stored or found."""
        for name in names_of(trees, blobs):
            self.names.append(name)
            self._note(name)
